//! Limits that a request brings.

use ringlimit::{Decision, Denial, Error, ManualClock, Plan, Policy, RateLimiter, check_all};

use crate::support::*;

fn on_a_manual_clock(policy: Policy) -> (ManualClock, RateLimiter) {
    let clock = ManualClock::new();
    let limiter = RateLimiter::builder(policy).clock(clock.clone());
    (clock, limiter.build().unwrap())
}

fn plan(limiter: &RateLimiter, limits: &str) -> Plan {
    let strategy = limiter.policy().strategy().name().to_owned();
    limiter.plan(policy(&strategy, limits)).unwrap()
}

fn passing(check: impl Fn() -> Decision) -> usize {
    (0..300).filter(|_| check().is_allowed()).count()
}

#[test]
fn plans_share_one_count_and_store_nothing() {
    // Nothing expires or refills in this window while the test runs.
    for strategy in STRATEGIES {
        let free = limiter(strategy, "10,10000000");
        let pro = plan(&free, "100,10000000");
        let (as_free, as_pro) = (|| free.check(7), || pro.check(7));
        assert_eq!([passing(as_free), passing(as_pro)], [10, 90], "{strategy}");
        assert_eq!([passing(as_free), passing(as_pro)], [0, 0]);
        assert_eq!([as_free().limit(), as_pro().limit()], [10, 100]);
        assert_eq!(free.stats().allowed, 100);

        let before = free.stats().live_bytes;
        assert!(pro.check_n(8, 50).is_allowed());
        assert_eq!(free.stats().live_bytes - before, 64, "a slot and no more");
    }
}

#[test]
fn a_log_that_is_full_under_one_plan_gives_each_its_own_wait() {
    let free = limiter(LOG, "2/1h");
    let pro = plan(&free, "3/1h");
    for _ in 0..2 {
        assert!(free.check("a").is_allowed());
        std::thread::sleep(millis(20));
    }
    assert!(!free.check("a").is_allowed() && pro.check("a").is_allowed());
    let [pro_wait, free_wait] = [pro.check("a"), free.check("a")].map(|d| d.retry_after().unwrap());
    assert!(free_wait > pro_wait, "{free_wait:?}, {pro_wait:?}");
}

#[test]
fn an_override_comes_before_a_plan() {
    for strategy in STRATEGIES {
        let (_, free) = on_a_manual_clock(policy(strategy, "10/1h"));
        let pro = plan(&free, "100/1h");
        assert!(pro.check("known").is_allowed());
        for key in ["known", "new"] {
            free.set_override(key, policy(strategy, "5/1h"));
        }
        assert_eq!(
            ["known", "new"].map(|key| passing(|| pro.check(key))),
            [4, 5]
        );
        free.clear_override("known");
        assert_eq!(passing(|| pro.check("known")), 95, "{strategy}");
    }
}

#[test]
fn a_plan_needs_its_limiters_strategy_and_window() {
    let free = limiter(LOG, "10/1h");
    for other in [policy(LOG, "100/1d"), policy(BUCKET, "100/1h")] {
        let error = free.plan(other).unwrap_err();
        assert!(matches!(error, Error::PlanMismatch { .. }), "{error}");
    }
    let pro = plan(&free, "100/1h");
    for (limits, limit) in [("20/1h", 100), ("20/1d", 20), ("30/1h", 100)] {
        free.update(policy(LOG, limits));
        assert_eq!(pro.check("a").limit(), limit);
    }
    free.replace(policy(LOG, "1/1h"));
    assert_eq!(pro.check("a").remaining(), 99);
}

#[test]
fn a_slow_plan_is_not_refilled_by_an_eviction_or_an_update() {
    let (clock, fast) = on_a_manual_clock(policy(BUCKET, "1000/1000s"));
    let slow = plan(&fast, "10/1000s");
    assert!(slow.check_n("a", 10).is_allowed());
    clock.advance(secs(250));
    assert_eq!(fast.sweep(), 0);
    fast.update(policy(BUCKET, "2000/1000s"));
    assert_eq!(slow.peek("a").remaining(), 2);
    clock.advance(secs(752));
    assert_eq!(fast.sweep(), 1);
}

#[test]
fn a_reservation_settles_at_the_rate_of_its_plan() {
    let (clock, free) = on_a_manual_clock(policy(BUCKET, "10/100s"));
    let pro = plan(&free, "100/100s");
    let reservation = pro.reserve("a", 50).unwrap();
    clock.advance(secs(30));
    free.settle(reservation, 60).unwrap();
    assert_eq!(pro.peek("a").remaining(), 70);
}

#[test]
fn a_plan_has_its_own_lockout_and_that_holds_under_the_others() {
    for strategy in STRATEGIES {
        let (clock, free) = on_a_manual_clock(policy(strategy, "5/10s"));
        let strict = policy(strategy, "1/10s").with_lockout(secs(60)).unwrap();
        let strict = free.plan(strict).unwrap();
        assert_eq!(passing(|| strict.check("a")), 1);
        assert_eq!(passing(|| free.check("b")), 5);
        free.update(policy(strategy, "6/10s"));
        clock.advance(secs(20));
        assert_eq!(free.check("a").retry_after(), Some(secs(40)), "{strategy}");
        assert!(free.check("b").is_allowed());
    }
}

#[test]
fn a_group_charges_each_limiter_by_its_plan() {
    let (minute, day) = (limiter(LOG, "1/1m"), limiter(LOG, "1/1d"));
    let plans = [plan(&minute, "9/1m"), plan(&day, "3/1d")];
    let ask = || check_all(&plans.each_ref().map(|plan| plan.charge("a", 1))).is_allowed();
    assert_eq!([ask(), ask(), ask(), ask()], [true, true, true, false]);
    assert_eq!(plans[0].peek("a").remaining(), 6);
}

#[test]
fn a_plan_of_zero_denies_everything_and_changes_nothing_for_the_others() {
    let (clock, free) = on_a_manual_clock(policy(BUCKET, "10/10s"));
    let blocked = plan(&free, "0/10s");
    assert!(free.check_n("a", 10).is_allowed());
    assert_eq!(blocked.check("a").denial(), Some(Denial::NeverFits));
    clock.advance(secs(11));
    assert_eq!(free.sweep(), 1);
}
