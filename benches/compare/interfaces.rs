//! The other ways to ask: in batches, by resource name, and a whole list at once.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;

use ringlimit::Registry;

use crate::contenders::{self as limiters, Algorithm, Contender, GENEROUS, Setup, admit, each};
use crate::keys::{Spread, short_id};
use crate::table::{self, Target};
use crate::timing::{self, Calls, Mostly};

/// How far two timings of the same code differ.
const NOISE: f64 = 0.1;

pub fn report() {
    table::begin_ratios("Batches, resources and `solution`");
    check_many();
    by_name(Spread::Uniform(1));
    by_name(Spread::Uniform(10_000));
    solution(1_000_000, 1_000_000, 2.0);
    solution(1_000_000, 10_000, 3.0);
    solution(1_000_000, 1, 1.0);
    solution(100, 10, 1.0);
}

/// Times contenders on one thread and allowed requests, with every key known.
pub fn race_allowed(field: &[Contender<'_, String>], spread: Spread) -> Vec<f64> {
    let keys: Vec<String> = (0..spread.keys()).map(short_id).collect();
    for contender in field {
        timing::fill(contender, &keys, 2);
    }
    timing::race(
        field,
        &spread.requests(short_id),
        Calls::Threads(1),
        Mostly::Allowed,
    )
}

fn check_many() {
    let rate = "100/1m".parse().expect("a valid rate");
    let batched = |algorithm: Algorithm| -> Contender<'_, String> {
        let limiter = algorithm.limiter(rate);
        Box::new(move |keys| {
            limiter
                .check_many(keys)
                .iter()
                .filter(|d| black_box(d).is_allowed())
                .count()
        })
    };
    let mut field = Vec::from(Algorithm::ALL.map(batched));
    field.push(limiters::governor(rate, Setup::AsShipped));
    let times = race_allowed(&field, Spread::Uniform(1_000_000));
    for (algorithm, &time) in Algorithm::ALL.into_iter().zip(&times) {
        let what = format!("`check_many`, 1M keys, {}", algorithm.name());
        table::speedup(
            &what,
            time,
            ("a loop over governor", times[3]),
            Target::AtLeast(6.0),
        );
    }
}

fn by_name(spread: Spread) {
    let (registry, policy) = (Registry::new(), Algorithm::TokenBucket.policy(GENEROUS));
    for id in (0..20).map(|n| format!("api-{n}")) {
        registry
            .add_policy(&id, policy.clone())
            .expect("a valid id");
    }
    let field = [
        limiters::ours(Algorithm::TokenBucket.limiter(GENEROUS)),
        each(
            |key| matches!(black_box(&registry.check(black_box("api-7"), key)), Ok(d) if d.is_allowed()),
        ),
        limiters::ours(registry.resource("api-8").expect("it was added")),
    ];
    let times = race_allowed(&field, spread);
    let (spread, direct) = (spread.name(), ("`RateLimiter::check`", times[0]));
    table::cost(
        &format!("`Registry::check`, {spread}"),
        times[1],
        direct,
        Target::AtMost(1.5),
    );
    table::cost(
        &format!("A resolved handle, {spread}"),
        times[2],
        direct,
        Target::AtMost(1.0 + NOISE),
    );
}

/// 10 per 60 s, with the requests spread over an hour.
fn solution(count: usize, users: usize, least: f64) {
    let mut rng = fastrand::Rng::with_seed(4);
    let requests: Vec<(String, u64)> = (0..count)
        .map(|index| (short_id(rng.usize(..users)), (index * 3_600 / count) as u64))
        .collect();
    let ours = || ringlimit::solution(10, 60, black_box(&requests)).expect("a valid policy");
    let plain = || -> Vec<bool> {
        let mut logs = HashMap::<&str, VecDeque<u64>>::new();
        (black_box(&requests).iter())
            .map(|(user, now)| {
                admit(logs.entry(user).or_default(), *now, 10, |then| {
                    then + 60 <= *now
                })
            })
            .collect()
    };
    assert_eq!(ours(), plain());

    let repeats = 1_000_000 / count;
    let field: [&dyn Fn() -> Vec<bool>; 2] = [&ours, &plain];
    let times = timing::alternate(2, 7, |index| {
        timing::once(|| (0..repeats).for_each(|_| drop(black_box(field[index]())))) / repeats as f64
    });
    let what = format!("`solution`, {count} requests, {users} users");
    table::speedup(
        &what,
        times[0],
        ("a `HashMap` of deques", times[1]),
        Target::AtLeast(least),
    );
}
