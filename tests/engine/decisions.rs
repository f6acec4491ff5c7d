//! The rules of decision, on worked examples.

use ringlimit::{Denial, Policy, RateLimiter};

use crate::support::*;

#[test]
fn a_rolling_window_admits_again_once_the_oldest_request_has_left() {
    let limiter = RateLimiter::new(3, 10).unwrap();
    let allowed = [1, 2, 3, 4, 12].map(|time| limiter.allow("u1", time));
    assert_eq!(allowed, [true, true, true, false, true]);
}

#[test]
fn idling_earns_no_extra_request() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "5/1s");
        assert_eq!(passes(limiter.at(secs(0)), "a", 6), 5, "{strategy}");
        assert_eq!(passes(limiter.at(secs(2)), "a", 7), 5, "{strategy}");
    }
}

#[test]
fn requests_with_equal_timestamps_each_count() {
    let limiter = limiter(LOG, "5/10s");
    assert_eq!(passes(limiter.at(secs(0)), "a", 100), 5);
    assert_eq!(passes(limiter.at(millis(9_999)), "a", 1), 0);
    assert!(limiter.allow("a", 10));
}

#[test]
fn a_cost_above_the_limit_never_fits_and_charges_nothing() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "10/60s");
        let at = limiter.at(secs(0));
        assert!(at.check_n("a", 5).is_allowed());
        for cost in [11, 100, u32::MAX] {
            let decision = at.check_n("a", cost);
            assert_eq!(decision.denial(), Some(Denial::NeverFits));
            assert_eq!(decision.retry_after(), None);
        }
        assert!(at.check_n("a", 5).is_allowed());
    }
}

#[test]
fn free_requests_denials_and_peeks_store_nothing() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "2/60s");
        assert!(limiter.check_n("a", 0).is_allowed());
        assert!(!limiter.check_n("b", 3).is_allowed());
        assert_eq!(limiter.peek("c").remaining(), 2);
        assert!(limiter.is_empty());
    }
}

#[test]
fn a_limit_of_zero_denies_all_but_free_requests() {
    let with_burst = policy(BUCKET, "0/1s").with_burst(5).unwrap();
    let plain = STRATEGIES.map(|strategy| policy(strategy, "0/1s"));
    for policy in plain.into_iter().chain([with_burst]) {
        let limiter = RateLimiter::with_policy(policy);
        assert_eq!(limiter.check("a").denial(), Some(Denial::NeverFits));
        assert!(limiter.check_n("a", 0).is_allowed());
    }
}

#[test]
fn the_wait_runs_from_the_oldest_entry() {
    let limiter = limiter(LOG, "2/60s");
    assert!(limiter.allow("a", 0) && limiter.allow("a", 10));
    let third = limiter.at(secs(20)).check("a");
    assert_eq!(third.retry_after(), Some(secs(40)));
    assert_eq!(third.reset_after(), secs(50));
    assert!(!limiter.allow("a", 59) && limiter.allow("a", 60));
}

#[test]
fn a_clock_that_steps_back_neither_denies_nor_creates_quota() {
    let allow = |limiter: &RateLimiter, time| limiter.at(millis(time)).check("a").is_allowed();
    let log = limiter(LOG, "5/60s");
    let allowed = [100_000, 98_400, 100_100, 98_500, 100_200, 100_300].map(|t| allow(&log, t));
    assert_eq!(allowed, [true, true, true, true, true, false]);

    let fixed = limiter(FIXED, "2/10s");
    let allowed = [10_000, 10_000, 9_900, 10_100].map(|t| allow(&fixed, t));
    assert_eq!(allowed, [true, true, false, false]);
}

#[test]
fn a_bucket_starts_with_its_burst_and_refills_without_drift() {
    let limiter = RateLimiter::with_policy(policy(BUCKET, "3/7s").with_burst(10).unwrap());
    assert_eq!(passes(limiter.at(secs(0)), "a", 20), 10);
    let refilled = (1..=70_000).filter(|second| limiter.allow("a", *second));
    assert_eq!(refilled.count(), 30_000);
}

#[test]
fn the_largest_policies_count_single_units_at_the_last_time() {
    let largest = [
        Policy::sliding_window(u32::MAX, millis(1 << 28)),
        Policy::sliding_window(1_152_921, secs(1_000_000_000)),
        Policy::token_bucket(u32::MAX, millis(1 << 28)),
        Policy::fixed_window(u32::MAX, secs(1_000_000_000)),
    ];
    for policy in largest.map(Result::unwrap) {
        let limiter = RateLimiter::with_policy(policy.clone());
        assert!(limiter.allow("a", 0));
        let at = limiter.at(secs(LAST_SECOND));
        assert_eq!(at.check_n("a", policy.limit() - 1).remaining(), 1);
        assert_eq!(passes(at, "a", 3), 1, "{policy}");
    }
}

#[test]
fn times_are_floored_to_milliseconds() {
    let limiter = limiter(LOG, "1/2ms");
    let at_micros = |micros| limiter.at(std::time::Duration::from_micros(micros));
    let allowed = [1_999, 2_999, 3_000].map(|time| at_micros(time).check("a").is_allowed());
    assert_eq!(allowed, [true, false, true]);
}

#[test]
fn a_long_batch_decides_like_single_requests() {
    for strategy in STRATEGIES {
        let keys: Vec<u32> = (0..5_000).map(|index| index * index % 997).collect();
        let [batched, single] = [(); 2].map(|()| limiter(strategy, "7/1m"));
        let expected: Vec<_> = keys.iter().map(|k| single.at(secs(1)).check(k)).collect();
        assert_eq!(batched.at(secs(1)).check_many(&keys), expected);
    }
}

#[test]
fn reset_forgets_one_key_only() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/1h");
        assert!(limiter.allow("a", 0) && limiter.allow("b", 0));
        assert!(limiter.reset("a"));
        assert!(!limiter.reset("a"));
        assert!(limiter.allow("a", 0) && !limiter.allow("b", 0));
    }
}

#[test]
fn a_shadow_policy_passes_everything_and_tells_what_it_would_deny() {
    for strategy in STRATEGIES {
        let limiter = RateLimiter::with_policy(policy(strategy, "1/10s").with_shadow(true));
        let decisions = [0, 1, 9, 10].map(|time| limiter.at(secs(time)).check("a"));
        assert!((decisions.iter()).all(|d| d.is_allowed() && d.retry_after().is_none()));
        let verdicts = decisions.map(|decision| decision.would_deny());
        assert_eq!(verdicts, [false, true, true, false]);
    }
}
