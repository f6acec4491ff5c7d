//! What each operation costs beside a plain check.

use std::time::Duration;

use ringlimit::{Rate, check_all};

use crate::contenders::{self as limiters, Algorithm, GENEROUS, each, passes};
use crate::interfaces::race_allowed;
use crate::keys::{Spread, short_id};
use crate::table::{self, Target};
use crate::timing;

pub fn report() {
    table::begin(
        "Operations, in ns",
        "Keys | Strategy | `check` | `peek` | Shadow `check` | With overrides | `reserve` and `refund` \
         | `reset` and `check` | `update` | 3 checks | `check_all` of 3",
    );
    for spread in [Spread::Uniform(1), Spread::Uniform(1_000_000)] {
        for algorithm in Algorithm::ALL {
            measure(algorithm, spread);
        }
    }
}

/// Under it keys stay live for the whole run, so that none is evicted and added again.
pub fn lasting(algorithm: Algorithm, limit: u32) -> ringlimit::Policy {
    let window = Duration::from_secs(600);
    match algorithm {
        Algorithm::TokenBucket => algorithm
            .policy(Rate { limit: 10, window })
            .with_burst(limit)
            .expect("in range"),
        _ => algorithm.policy(Rate { limit, window }),
    }
}

fn measure(algorithm: Algorithm, spread: Spread) {
    let policy_of = |limit| lasting(algorithm, limit);
    let (policy, other) = (policy_of(GENEROUS.limit), policy_of(GENEROUS.limit + 1));
    let [
        first,
        second,
        third,
        shadow,
        overridden,
        refunded,
        reset,
        updated,
    ] = std::array::from_fn(|_| ringlimit::RateLimiter::with_policy(policy.clone()));
    shadow.update(policy.clone().with_shadow(true));
    for index in (0..spread.keys()).step_by(100) {
        overridden.set_override(short_id(index), other.clone());
    }
    let _ = updated.check_many(&(0..spread.keys()).map(short_id).collect::<Vec<_>>());
    let alternatives = [policy, other];

    let field = [
        limiters::ours(first.clone()),
        each(|key| passes(first.peek(key))),
        limiters::ours(shadow),
        limiters::ours(overridden),
        each(|key| {
            refunded
                .reserve(key, 2)
                .is_ok_and(|held| refunded.refund(held, 1).is_ok())
        }),
        each(|key| {
            reset.reset(key);
            passes(reset.check(key))
        }),
        each(|key| passes(first.check(key)) & passes(second.check(key)) & passes(third.check(key))),
        each(|key| {
            check_all(&[&first, &second, &third].map(|limit| limit.charge(key, 1))).is_allowed()
        }),
    ];
    let times = race_allowed(&field, spread);
    let mut policies = alternatives.iter().cycle().skip(1).cloned();
    let mut update = |_| {
        policies
            .next()
            .map_or(0.0, |policy| timing::once(|| updated.update(policy)))
    };
    let update = timing::alternate(1, 101, &mut update)[0];

    let [
        check,
        peek,
        shadow,
        overridden,
        refund,
        reset,
        separate,
        joint,
    ] = times[..]
    else {
        unreachable!("there is a time for each contender");
    };
    println!(
        "| {} | {} | {check:.0} | {peek:.0}: {} | {shadow:.0} | {overridden:.0} | {refund:.0} \
         | {reset:.0} | {update:.0} | {separate:.0} | {joint:.0}: {} |",
        spread.name(),
        algorithm.name(),
        Target::None.judge(peek / check, "x"),
        Target::AtMost(1.5).judge(joint / separate, "x"),
    );
}
