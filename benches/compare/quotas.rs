//! What settling, lockouts, waiting, tuples, permits and listing cost beside a plain check.

use std::time::Duration;

use ringlimit::{InFlight, RateLimiter};

use crate::contenders::{self as limiters, Algorithm, GENEROUS, each, passes};
use crate::interfaces::race_allowed;
use crate::keys::Spread;
use crate::operations::lasting;
use crate::table::{self, Target};
use crate::timing;

pub fn report() {
    table::begin(
        "Quotas, in ns",
        "Keys | Strategy | `check` | `reserve`, `settle` for less | For more | With a lockout \
         | `wait_blocking` | A tuple | A permit | Listing a key",
    );
    for spread in [Spread::Uniform(1), Spread::Uniform(1_000_000)] {
        for algorithm in Algorithm::ALL {
            measure(algorithm, spread);
        }
    }
}

fn measure(algorithm: Algorithm, spread: Spread) {
    let policy = lasting(algorithm, GENEROUS.limit);
    let new = || RateLimiter::with_policy(policy.clone());
    let settling = |cost| {
        let limiter = new();
        each(move |key: &String| {
            (limiter.reserve(key, 2)).is_ok_and(|held| limiter.settle(held, cost).is_ok())
        })
    };
    let locking = policy.clone().with_lockout(Duration::from_secs(60));
    let (plain, waited, tuples, slots) = (new(), new(), new(), InFlight::new(1));
    let field = [
        limiters::ours(plain.clone()),
        settling(1),
        settling(3),
        limiters::ours(RateLimiter::with_policy(locking.expect("in range"))),
        each(|key| passes(waited.wait_blocking(key, 1, Duration::MAX))),
        each(|key: &String| passes(tuples.check(key.split_at(5)))),
        each(|key| slots.try_acquire(key).is_some()),
    ];
    let times = race_allowed(&field, spread);
    let list = |_| timing::once(|| assert_eq!(plain.usage().count(), spread.keys()));
    let listing = timing::alternate(1, 3, list)[0] / spread.keys() as f64;

    let check = times[0];
    let most = [Some(3.0), Some(3.0), None, None, Some(1.3), Some(2.0)];
    print!("| {} | {} | {check:.0} ", spread.name(), algorithm.name());
    for (time, most) in times[1..].iter().zip(most) {
        let ratio = most
            .map_or(Target::None, Target::AtMost)
            .judge(time / check, "x");
        print!("| {time:.0}: {ratio} ");
    }
    println!("| {listing:.0} |");
}
