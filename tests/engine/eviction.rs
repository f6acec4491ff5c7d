//! Idle keys, wrong timestamps and the key cap.

use ringlimit::{Denial, RateLimiter, WhenFull};

use crate::support::*;

const MILLIS_GIVEN_AS_SECONDS: u64 = 1_800_000_000_000;

#[test]
fn idle_keys_go_by_themselves_as_new_ones_come() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/1s");
        for key in 0..30_000_u64 {
            assert!(limiter.allow(key, key / 100));
            assert!(limiter.len() < 3_000, "{strategy}");
        }
    }
}

#[test]
fn a_sweep_takes_keys_a_second_after_they_expire_and_no_others() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/10s");
        assert!((0..1_000).all(|key| limiter.allow(key, 0)));
        assert!((0..400).all(|key| limiter.allow(key, 10)));
        assert_eq!(limiter.at(millis(10_999)).sweep(), 0);
        assert_eq!(limiter.at(secs(11)).sweep(), 600);
        assert!((0..400).all(|key| !limiter.allow(key, 11)));
    }
}

#[test]
fn a_late_request_for_an_evicted_key_gains_no_quota() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/10s");
        assert!(limiter.allow("a", 0));
        assert_eq!(limiter.at(secs(11)).sweep(), 1);
        let allowed = [5, 5, 15].map(|time| limiter.allow("a", time));
        assert_eq!(allowed, [true, false, false], "{strategy}");
    }
}

#[test]
fn one_far_future_timestamp_neither_resets_nor_freezes_other_keys() {
    let (limiter, keys) = (limiter(LOG, "2/10s"), 0..100_000);
    let spend = |key, time| limiter.at(secs(time)).check_n(key, 2).is_allowed();
    assert!(keys.clone().all(|key| spend(key, 1_000)));
    assert!(limiter.allow("stray", MILLIS_GIVEN_AS_SECONDS));
    assert_eq!(limiter.sweep(), 0);
    assert!(keys.clone().all(|key| !limiter.allow(key, 1_001)));
    assert!(keys.clone().all(|key| spend(key, 1_010)));
}

#[test]
fn one_far_future_timestamp_evicts_nothing_at_the_cap() {
    let limiter = capped(LOG, "1/10s", 100);
    assert!((0..100).all(|key| limiter.allow(key, 1_000)));
    assert!((0..5).all(|_| !limiter.allow("stray", MILLIS_GIVEN_AS_SECONDS)));
    assert!((0..100).all(|key| !limiter.allow(key, 1_001)));
}

#[test]
fn a_flood_of_new_keys_stays_under_the_cap_and_frees_no_victim() {
    let limiter = capped(LOG, "1/1h", 1_000);
    assert!(limiter.allow("victim", 0));
    let admitted = (0..1_000_000).filter(|key| limiter.allow(key, key / 1_000));
    assert_eq!((admitted.count(), limiter.len()), (999, 1_000));
    let denial = |key: &str| limiter.at(secs(1_000)).check(key).denial();
    assert_eq!(denial("victim"), Some(Denial::OverLimit));
    assert_eq!(denial("newcomer"), Some(Denial::KeyCapReached));
}

#[test]
fn expired_keys_make_room_at_the_cap() {
    for strategy in STRATEGIES {
        for cap in [1, 7, 500] {
            let limiter = capped(strategy, "1/10s", cap);
            for round in 0..4 {
                let admitted =
                    (0..2 * cap).filter(|n| limiter.allow(2 * cap * round + n, 20 * round as u64));
                assert_eq!(admitted.count(), cap, "{strategy}, round {round}");
            }
        }
    }
}

#[test]
fn a_shortened_window_makes_room_at_the_cap() {
    let limiter = capped(LOG, "1/1d", 50);
    assert!((0..50).all(|key| limiter.allow(key, 0)));
    limiter.at(secs(1)).update(policy(LOG, "1/10s")).unwrap();
    assert!((50..100).all(|key| limiter.allow(key, 20)));
}

#[test]
fn a_peek_at_the_cap_agrees_with_the_request_that_follows() {
    let limiter = capped(LOG, "5/10s", 1);
    assert!(limiter.allow("a", 0) && limiter.allow("a", 9));
    for (time, denial) in [(12, Some(Denial::KeyCapReached)), (30, None)] {
        assert_eq!(limiter.at(secs(time)).peek("b").denial(), denial);
        assert_eq!(limiter.at(secs(time)).check("b").denial(), denial);
    }
}

#[test]
fn the_operator_can_pass_new_keys_untracked_at_the_cap() {
    let settings = RateLimiter::builder(policy(LOG, "1/1h")).max_keys(1);
    let limiter = settings
        .when_full(WhenFull::AllowUntracked)
        .build()
        .unwrap();
    assert_eq!(passes(limiter.at(secs(0)), "known", 3), 1);
    assert_eq!(passes(limiter.at(secs(0)), "new", 3), 3);
    assert!(limiter.at(secs(0)).check("new").is_degraded());
    assert_eq!((limiter.len(), limiter.stats().refused_at_cap), (1, 4));
}

#[test]
fn the_cap_changes_in_place_and_live_keys_stay() {
    let limiter = capped(LOG, "1/10s", 2);
    assert_eq!((0..9).filter(|key| limiter.allow(key, 0)).count(), 2);
    limiter.set_max_keys(5, WhenFull::Deny).unwrap();
    assert_eq!((0..9).filter(|key| limiter.allow(key, 0)).count(), 3);
    limiter.set_max_keys(1, WhenFull::Deny).unwrap();
    assert_eq!((0..9).filter(|key| limiter.allow(key, 1)).count(), 0);
    assert_eq!((10..19).filter(|key| limiter.allow(key, 20)).count(), 1);
}
