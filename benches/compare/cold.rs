//! Short rounds of calls, with other work sweeping the caches between them, as in a real server.

use std::hint::black_box;

use crate::contenders::{self as limiters, Algorithm, Setup};
use crate::keys::{self, Spread, Subject};
use crate::table;
use crate::timing::{self, Mostly};

const SPREAD: Spread = Spread::Uniform(5_000);
const ROUNDS: usize = 150;
const CALLS: usize = 200;

/// Twice the last cache of the machines that this is run on.
const SWEPT_BYTES: usize = 64 << 20;

pub fn report() {
    table::begin(
        &format!("Cold calls on 5k keys, in rounds of {CALLS}"),
        "Keys | fixed window | token bucket | sliding log | governor | deques | Floor \
         | Bucket over governor | Log over deques",
    );
    measure("integer", keys::integer);
    measure("short id", keys::short_id);
}

fn measure<K: Subject>(key_type: &str, key: fn(usize) -> K) {
    // Under this policy no key is idle for long enough to be evicted.
    let rate = "1000/1d".parse().expect("a valid rate");
    let mut field =
        Vec::from(Algorithm::ALL.map(|algorithm| limiters::ours(algorithm.limiter(rate))));
    field.push(limiters::governor(rate, Setup::AsShipped));
    field.push(limiters::deques(rate, Setup::AsShipped));
    let all_keys = Vec::from_iter((0..SPREAD.keys()).map(key));
    for contender in &field {
        timing::fill(contender, &all_keys, 20);
    }
    let floor = limiters::floor(SPREAD.keys(), true);
    let (mut other_work, mut rng) = (vec![0_u8; SWEPT_BYTES], fastrand::Rng::with_seed(6));
    let figures = timing::figures(field.len() + 1, ROUNDS, |index| {
        other_work
            .iter_mut()
            .step_by(64)
            .for_each(|byte| *byte ^= 1);
        black_box(&mut other_work);
        // The keys are made after the sweep, as a server has just read them.
        let indexes = Vec::from_iter((0..CALLS).map(|_| rng.usize(..SPREAD.keys())));
        let requests = Vec::from_iter(indexes.iter().map(|&index| key(index)));
        let round = || {
            field
                .get(index)
                .map_or_else(|| floor(&indexes), |c| c(&requests))
        };
        timing::once(|| Mostly::Allowed.assert(round(), CALLS)) / CALLS as f64
    });
    let columns = Vec::from_iter(figures.iter().map(ToString::to_string)).join(" | ");
    let over = |peer: usize, ours: usize| figures[peer].median / figures[ours].median;
    println!(
        "| {key_type} | {columns} | {:.2}x | {:.2}x |",
        over(3, 1),
        over(4, 2)
    );
}
