//! Logs that admit on many keys: filling from one entry, as every real log does, and then steady.

use ringlimit::Rate;

use crate::contenders::{self as limiters, Algorithm, Contender, Setup};
use crate::keys::{self, Spread, Subject};
use crate::ratios::geometric_mean;
use crate::system::trim_heap;
use crate::table::{self, Target};
use crate::timing;

const ROUNDS: usize = 3;

/// The keys, the policy, and the requests for each key before the timing starts and during it.
const WORKLOADS: [(&str, Spread, &str, usize, usize); 5] = [
    ("filling", Spread::Uniform(5_000), "5000/1m", 0, 400),
    ("filling", Spread::Uniform(200_000), "100/10s", 0, 14),
    ("filling", Spread::Uniform(1_000_000), "100/1m", 0, 3),
    ("filling", Spread::Zipf(500_000), "100/1m", 2, 4),
    ("steady", Spread::Uniform(200_000), "200/1s", 24, 8),
];

pub fn report() {
    table::begin(
        "Logs that admit on many keys, on one thread",
        "Logs | Keys | Policy | Admitted | Our log | deques | Ratio",
    );
    let ratios = [
        measure("integer", keys::integer),
        measure("short id", keys::short_id),
    ];
    let mean = geometric_mean(ratios.into_iter().flatten());
    println!(
        "\nGeometric mean: {}.",
        Target::AtLeast(2.2).judge(mean, "x")
    );
}

/// Each contender starts empty and sees every key once, in each round.
fn measure<K: Subject>(key_type: &str, key: fn(usize) -> K) -> [f64; WORKLOADS.len()] {
    WORKLOADS.map(|(phase, spread, policy, before, during)| {
        let rate: Rate = policy.parse().expect("a valid rate");
        let all_keys = Vec::from_iter((0..spread.keys()).map(key));
        let requests = spread.draw(spread.keys() * (before + during), key);
        let (warm_up, timed) = requests.split_at(spread.keys() * before);
        let mut admitted = [0; 2];
        let figures = timing::figures(2, ROUNDS, |index| {
            trim_heap();
            let contender: Contender<'_, K> = match index {
                0 => limiters::ours(Algorithm::SlidingLog.limiter(rate)),
                _ => limiters::deques(rate, Setup::AsShipped),
            };
            assert_eq!(contender(&all_keys), all_keys.len(), "a new key was denied");
            contender(warm_up);
            timing::once(|| admitted[index] = contender(timed)) / timed.len() as f64
        });
        assert_eq!(admitted[0], admitted[1], "the two logs disagree");
        let (ours, theirs) = (figures[0], figures[1]);
        let ratio = theirs.median / ours.median;
        println!(
            "| {phase} | {}, {key_type} | {policy} | {:.0}% | {ours} | {theirs} | {} |",
            spread.name(),
            100.0 * admitted[0] as f64 / timed.len() as f64,
            Target::AtLeast(1.5).judge(ratio, "x"),
        );
        ratio
    })
}
