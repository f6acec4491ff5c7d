//! Lockouts.

use std::time::Duration;

use ringlimit::{Denial, Error, Policy, RateLimiter, check_all};

use crate::support::*;

fn locking(strategy: &str, limits: &str, seconds: u64) -> Policy {
    policy(strategy, limits)
        .with_lockout(secs(seconds))
        .unwrap()
}

/// Two in ten seconds, with "a" locked out from time 1 to 101.
fn locked(strategy: &str) -> RateLimiter {
    let limiter = RateLimiter::with_policy(locking(strategy, "2/10s", 100));
    assert_eq!(
        [0, 0, 1].map(|time| limiter.allow("a", time)),
        [true, true, false]
    );
    limiter
}

#[test]
fn a_sixth_failed_login_locks_the_key_for_the_whole_time() {
    let limiter = RateLimiter::with_policy(locking(LOG, "5/15m", 900));
    assert!(
        [0, 200, 400, 600, 889]
            .iter()
            .all(|&time| limiter.allow("a", time))
    );
    for time in [890, 901, 1_789] {
        assert_eq!(
            limiter.at(secs(time)).check("a").retry_after(),
            Some(secs(1_790 - time))
        );
    }
    assert_eq!(limiter.at(secs(1_790)).check("a").remaining(), 4);
}

#[test]
fn it_outlasts_the_usage_and_a_sweep_and_can_start_again() {
    for strategy in STRATEGIES {
        let limiter = locked(strategy);
        let at = limiter.at(secs(50));
        assert_eq!(at.sweep(), 0);
        for decision in [
            at.peek("a"),
            at.check("a"),
            at.check_many(&["a"])[0],
            at.reserve("a", 1).unwrap_err(),
        ] {
            let standing = (
                decision.remaining(),
                decision.retry_after(),
                decision.reset_after(),
            );
            assert_eq!(standing, (0, Some(secs(51)), secs(51)), "{strategy}");
        }
        assert!(at.check_n("a", 0).is_allowed() && at.check("b").is_allowed());
        assert_eq!(at.check_n("a", 3).denial(), Some(Denial::NeverFits));
        let times = [101, 101, 101, 200, 201];
        assert_eq!(
            times.map(|time| limiter.allow("a", time)),
            [true, true, false, false, true]
        );
        assert_eq!(limiter.at(secs(300)).sweep(), 2);
    }
}

#[test]
fn only_a_request_over_the_limit_starts_one() {
    for strategy in STRATEGIES {
        let limiter = RateLimiter::with_policy(locking(strategy, "2/10s", 100));
        let at = limiter.at(secs(0));
        assert!(at.check_n("a", 2).is_allowed());
        assert!(!at.peek("a").is_allowed() && !at.check_n("a", 3).is_allowed());
        assert!(limiter.allow("a", 10), "{strategy}");
    }
}

#[test]
fn the_wait_is_for_the_usage_if_that_lasts_longer() {
    let limiter = RateLimiter::with_policy(locking(LOG, "1/1h", 10));
    assert!(limiter.allow("a", 0));
    assert_eq!(
        limiter.at(secs(1)).check("a").retry_after(),
        Some(secs(3_599))
    );
}

#[test]
fn a_group_starts_one_at_the_limit_that_it_breaks() {
    for strategy in STRATEGIES {
        let [tight, loose] = ["1/10s", "9/10s"]
            .map(|limits| RateLimiter::with_policy(locking(strategy, limits, 100)));
        let ask = |time| {
            check_all(&[&tight, &loose].map(|l| l.at(secs(time)).charge("a", 1))).retry_after()
        };
        assert_eq!(
            [0, 1, 50, 101].map(ask),
            [None, Some(secs(100)), Some(secs(51)), None]
        );
        assert_eq!(loose.at(secs(101)).peek("a").remaining(), 8);
    }
}

#[test]
fn a_reset_or_a_policy_without_one_ends_it_and_other_changes_do_not() {
    for strategy in STRATEGIES {
        let passes_after = |change: &dyn Fn(&RateLimiter)| {
            let limiter = locked(strategy);
            change(&limiter);
            limiter.allow("a", 50)
        };
        assert!(passes_after(&|limiter| assert!(limiter.reset("a"))));
        assert!(passes_after(&|limiter| limiter.replace(limiter.policy())));
        assert!(passes_after(
            &|limiter| limiter.update(policy(strategy, "2/10s"))
        ));
        assert!(!passes_after(
            &|limiter| limiter.update(locking(strategy, "9/1s", 1))
        ));
        assert!(!passes_after(
            &|limiter| limiter.set_override("a", locking(strategy, "9/1s", 1))
        ));
    }
}

#[test]
fn it_holds_on_the_live_clock_through_updates_and_growth() {
    for strategy in STRATEGIES {
        let limiter = RateLimiter::with_policy(locking(strategy, "3/50ms", 3_600));
        while limiter.check("a").is_allowed() {}
        wait_for_expiry("1/50ms");
        for limit in ["4/50ms", "5/50ms", "6/50ms"] {
            limiter.update(locking(strategy, limit, 3_600));
        }
        assert!((0..20_000).all(|key| limiter.check(key).is_allowed()));
        limiter.sweep();
        assert!(
            limiter.check("a").retry_after() > Some(secs(3_500)),
            "{strategy}"
        );
    }
}

#[test]
fn a_lockout_out_of_range_is_an_error() {
    for span in [Duration::ZERO, Duration::from_micros(1_500), Duration::MAX] {
        assert_eq!(
            policy(LOG, "1/s").with_lockout(span),
            Err(Error::InvalidLockout(span))
        );
    }
    assert_eq!(
        locking(LOG, "5/15m", 900).to_string(),
        "5/15m sliding-window-log, lockout 15m"
    );
}

#[test]
fn reservations_that_overlap_start_none_and_settled_ones_do() {
    for strategy in STRATEGIES {
        let limiter = RateLimiter::with_policy(locking(strategy, "3/15m", 3_600));
        let at = limiter.at(secs(0));
        let three = || [(); 3].map(|()| at.reserve("a", 1).unwrap());
        let open = three();
        assert!(at.reserve("a", 1).unwrap_err().retry_after() <= Some(secs(900)));
        assert!(at.check("a").retry_after() <= Some(secs(900)));
        assert!(check_all(&[at.charge("a", 1)]).retry_after() <= Some(secs(900)));
        assert_eq!(open.map(|held| at.refund(held, 1).unwrap()), [1; 3]);

        let [first, second, third] = three();
        at.settle(first, 1).unwrap();
        drop(second);
        assert!(at.check("a").retry_after() <= Some(secs(900)), "{strategy}");
        // With two units settled, this would be denied whatever became of the third.
        assert_eq!(at.check_n("a", 2).retry_after(), Some(secs(3_600)));
        assert_eq!(at.refund(third, 1), Ok(1));
        assert!(!limiter.allow("a", 3_599));
    }
}

#[test]
fn a_reservation_that_is_still_open_after_its_window_holds_none_off() {
    for strategy in [LOG, FIXED] {
        let limiter = RateLimiter::with_policy(locking(strategy, "3/15m", 3_600));
        let _open = limiter.at(secs(0)).reserve("a", 1).unwrap();
        let at = limiter.at(secs(900));
        (0..3).for_each(|_| drop(at.reserve("a", 1).unwrap()));
        assert_eq!(at.check("a").retry_after(), Some(secs(3_600)), "{strategy}");
    }
}

#[test]
fn an_open_reservation_starts_none_after_an_update_has_added_the_lockout() {
    let limiter = limiter(LOG, "1/15m");
    let open = limiter.reserve("a", 1).unwrap();
    limiter.update(locking(LOG, "1/15m", 3_600));
    assert!(limiter.check("a").retry_after() <= Some(secs(900)));
    drop(open);
    assert!(limiter.check("a").retry_after() > Some(secs(3_000)));
}
