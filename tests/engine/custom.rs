//! Strategies from outside the crate, through the `weighted_window` example.

use ringlimit::{Denial, Error, Policy, RateLimiter, Registry, Strategy, Verdict};

use crate::simulation::for_seeds;
use crate::support::*;
use crate::weighted_window::{self, WeightedWindow};

/// A lifetime quota with neither of the optional methods.
struct Lifetime;

impl Strategy for Lifetime {
    type State = u32;

    fn decide(&self, policy: &Policy, used: Option<&u32>, _: u64, cost: u32) -> Verdict<u32> {
        let used = used.copied().unwrap_or(0);
        let remaining = policy.limit() - used;
        match remaining.checked_sub(cost) {
            Some(remaining) => Verdict::Allow {
                remaining,
                state: used + cost,
            },
            None => Verdict::Never { remaining },
        }
    }

    fn expires_at(&self, _: &Policy, _: &u32) -> u64 {
        u64::MAX
    }
}

fn resource(strategy: &str, limits: &str) -> RateLimiter {
    let registry = Registry::new();
    (registry.register_strategy("weighted-window", WeightedWindow)).unwrap();
    registry.register_strategy("lifetime", Lifetime).unwrap();
    registry.add_resource("api", strategy, limits).unwrap();
    registry.resource("api").unwrap()
}

fn weighted(limits: &str) -> RateLimiter {
    resource("weighted-window", limits)
}

fn update_limits(limiter: &RateLimiter, limits: &str) {
    let strategy = limiter.policy().strategy().clone();
    limiter.update(Policy::new(strategy, limits.parse().unwrap()).unwrap());
}

#[test]
fn the_example_runs() {
    assert_eq!(weighted_window::main(), Ok(()));
}

#[test]
fn the_previous_window_fades_evenly() {
    let limiter = weighted("10/1m");
    let passed = [0, 60, 75, 90, 180].map(|time| passes(limiter.at(secs(time)), "a", 20));
    assert_eq!(passed, [10, 0, 2, 3, 10]);
    let too_costly = limiter.at(secs(180)).check_n("a", 11);
    assert_eq!(too_costly.denial(), Some(Denial::NeverFits));
}

#[test]
fn the_weighted_window_follows_its_formula_and_gives_the_shortest_wait() {
    let denials = for_seeds(60, |mut rng| {
        let (limit, window) = (rng.u64(1..30), rng.u64(1..50));
        let limiter = weighted(&format!("{limit}/{window}ms"));
        let (mut per_window, mut now, mut denials) = ([0; 400], window, 0);
        for _ in 0..300 {
            now += rng.u64(..=window.div_ceil(3));
            let cost = rng.u64(1..=limit);
            let fits = |time: u64| {
                let index = (time / window) as usize;
                let fading = per_window[index - 1] * (window - time % window);
                fading + (per_window[index] + cost) * window <= limit * window
            };
            let wait = (0..).find(|wait| fits(now + wait)).filter(|&wait| wait > 0);
            let decision = limiter.at(millis(now)).check_n("a", cost as u32);
            assert_eq!(decision.retry_after(), wait.map(millis));
            match wait {
                Some(_) => denials += 1,
                None => per_window[(now / window) as usize] += cost,
            }
        }
        denials
    });
    assert!(denials > 1_000);
}

#[test]
fn the_engine_makes_a_custom_strategy_exact_under_threads() {
    let limiter = weighted("3000/1h");
    assert_eq!(race(4, |_| passes(limiter.at(secs(0)), "a", 1_000)), 3_000);
}

#[test]
fn the_engine_evicts_custom_state_when_it_expires() {
    let limiter = weighted("1/10s");
    assert!((0..100).all(|key| limiter.allow(key, 5)));
    assert_eq!(limiter.at(secs(20)).sweep(), 0);
    assert_eq!(limiter.at(secs(21)).sweep(), 100);
}

#[test]
fn peeks_free_requests_and_late_times_follow_the_common_rules() {
    let limiter = weighted("2/10s");
    let at = limiter.at(secs(100));
    assert_eq!(at.peek("a").remaining(), 2);
    assert!(at.check_n("a", 0).is_allowed() && limiter.is_empty());
    assert!(at.check("a").is_allowed());
    assert_eq!(passes(limiter.at(secs(0)), "a", 5), 1);
}

#[test]
fn a_strategy_that_implements_them_gets_updates_and_refunds() {
    let limiter = weighted("5/1m");
    let at = limiter.at(secs(0));
    let reservation = at.reserve("a", 5).unwrap();
    update_limits(&limiter, "8/1m");
    assert_eq!(at.refund(reservation, 2), Ok(2));
    assert_eq!(passes(at, "a", 9), 5);
}

#[test]
fn a_reservation_ends_when_its_strategy_starts_the_key_afresh() {
    let limiter = weighted("5/1m");
    let at = limiter.at(secs(30));
    let reservation = at.reserve("a", 5).unwrap();
    update_limits(&limiter, "5/2m");
    assert_eq!(passes(at, "a", 9), 5);
    assert_eq!(at.refund(reservation, 5), Ok(0));
}

#[test]
fn without_them_a_refund_is_an_error_and_an_update_starts_afresh() {
    let limiter = resource("lifetime", "3/1s");
    let result = limiter.refund(limiter.reserve("a", 2).unwrap(), 2);
    assert_eq!(result, Err(Error::RefundNotSupported("lifetime".into())));
    update_limits(&limiter, "3/1s");
    assert_eq!(limiter.peek("a").remaining(), 1);
    update_limits(&limiter, "4/1s");
    assert_eq!(limiter.peek("a").remaining(), 4);
}

#[test]
fn a_name_that_is_taken_or_malformed_is_refused() {
    let registry = Registry::new();
    registry.register_strategy("mine", Lifetime).unwrap();
    for name in ["mine", "MINE", BUCKET] {
        let result = registry.register_strategy(name, Lifetime);
        assert_eq!(result, Err(Error::DuplicateStrategy(name.into())));
    }
    for name in ["", "two words"] {
        let result = registry.register_strategy(name, Lifetime);
        assert_eq!(result, Err(Error::InvalidStrategyName(name.into())));
    }
    let unknown = registry.add_resource("api", "other", "1,1").unwrap_err();
    assert!(unknown.to_string().contains("mine"));
}
