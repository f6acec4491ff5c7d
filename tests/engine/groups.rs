//! Several limits on one request.

use ringlimit::{Denial, RateLimiter, check_all};

use crate::support::*;

fn named(name: &str, limits: &str) -> RateLimiter {
    let settings = RateLimiter::builder(policy(LOG, limits));
    settings.name(name).build().unwrap()
}

#[test]
fn denied_requests_drain_no_other_limit_in_either_order() {
    for strategy in STRATEGIES {
        for is_reversed in [false, true] {
            let (group, routes) = (limiter(strategy, "10/60s"), limiter(strategy, "3/60s"));
            routes.set_override("wide", policy(strategy, "99/60s"));
            let passed = |route: &str, requests| {
                let (group, routes) = (group.at(secs(0)), routes.at(secs(0)));
                let mut charges = [group.charge("all", 1), routes.charge(route, 1)];
                charges.rotate_left(is_reversed.into());
                (0..requests)
                    .filter(|_| check_all(&charges).is_allowed())
                    .count()
            };
            assert_eq!((passed("narrow", 5), passed("wide", 20)), (3, 7));
        }
    }
}

#[test]
fn a_denial_names_each_broken_limit_and_gives_the_longest_wait() {
    let limits = [named("s", "1/s"), named("h", "9/h"), named("d", "1/d")];
    let charges = |cost| limits.each_ref().map(|l| l.at(secs(0)).charge("a", cost));
    assert!(check_all(&charges(1)).is_allowed());
    let denied = check_all(&charges(1));
    assert!(denied.violations().map(|v| v.name).eq(["s", "d"]));
    assert_eq!(denied.retry_after(), Some(secs(86_400)));
    assert_eq!(denied.decisions()[1].remaining(), 8);
    assert_eq!(check_all(&charges(2)).retry_after(), None);
}

#[test]
fn a_shadow_limit_reports_beside_an_enforced_one_and_never_denies() {
    let trial = RateLimiter::with_policy(policy(LOG, "1/1h").with_shadow(true));
    let enforced = limiter(LOG, "2/1h");
    let outcomes = [(); 3].map(|()| {
        let group = check_all(&[trial.charge("a", 1), enforced.charge("a", 1)]);
        (group.is_allowed(), group.decisions()[0].would_deny())
    });
    assert_eq!(outcomes, [(true, false), (true, true), (false, true)]);
}

#[test]
fn charges_of_one_key_add_up_without_wrapping() {
    let limiter = limiter(FIXED, "4294967295/1h");
    let at = limiter.at(secs(0));
    let group = check_all(&[at.charge("a", u32::MAX), at.charge("a", 2)]);
    assert_eq!(group.decisions()[0].denial(), Some(Denial::NeverFits));
    assert!(check_all(&[at.charge("a", u32::MAX - 2), at.charge("a", 2)]).is_allowed());
    assert_eq!(at.peek("a").remaining(), 0);
}

#[test]
fn no_limits_allow_the_request() {
    assert!(check_all(&[]).is_allowed());
}

/// Both new keys see the last free place, so the second fails only after others were charged.
#[test]
fn a_late_failure_rolls_every_charge_back() {
    for strategy in STRATEGIES {
        let (first, last) = (limiter(strategy, "5/1h"), capped(strategy, "5/1h", 1));
        let (first, last) = (first.at(secs(0)), last.at(secs(0)));
        assert!(first.check("a").is_allowed());
        let charges = [
            first.charge("a", 2),
            last.charge("b", 1),
            last.charge("c", 1),
        ];
        assert!(!check_all(&charges).is_allowed());
        assert_eq!(first.peek("a").remaining(), 4);
        assert!((["b", "c"].iter()).all(|key| last.peek(key).reset_after().is_zero()));
    }
}

#[test]
fn a_rollback_on_the_live_clock_returns_all_of_a_buckets_charge() {
    let bucket = policy(BUCKET, "1000/s").with_burst(1_000_000).unwrap();
    let first = RateLimiter::with_policy(bucket);
    assert!(first.check_n("a", 900_000).is_allowed());
    let before = first.peek("a").remaining();
    let started = std::time::Instant::now();
    for _ in 0..2_000 {
        let last = capped(LOG, "5/1h", 1);
        let charges = [
            first.charge("a", 1),
            last.charge("b", 1),
            last.charge("c", 1),
        ];
        assert!(!check_all(&charges).is_allowed());
    }
    let refilled = started.elapsed().as_millis() as u32;
    let after = first.peek("a").remaining();
    assert!(
        after + 2 >= (before + refilled).min(1_000_000),
        "{before} tokens and {refilled} refilled became {after}"
    );
}
