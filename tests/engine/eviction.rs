//! Idle keys, the key cap and the byte budget.

use std::ops::Range;
use std::thread::sleep;

use ringlimit::{Denial, Error, RateLimiter, WhenFull};

use crate::support::*;

#[test]
fn idle_keys_go_by_themselves_as_new_ones_come() {
    let limiters = STRATEGIES.map(|strategy| limiter(strategy, "1/1ms"));
    let add = |keys: Range<u32>| {
        for limiter in &limiters {
            assert!(keys.clone().all(|key| limiter.check(key).is_allowed()));
        }
    };
    add(0..20_000);
    wait_for_expiry("1/1ms");
    add(20_000..50_000);
    assert!(
        limiters.iter().all(|limiter| limiter.len() <= 32_000),
        "{limiters:?}"
    );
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

#[test]
fn a_live_request_finds_room_under_a_cap_that_is_far_exceeded() {
    let limiter = limiter(LOG, "1/1ms");
    assert!((0..50).all(|key| limiter.check(key).is_allowed()));
    limiter.set_max_keys(1, WhenFull::Deny).unwrap();
    sleep(millis(2));
    assert!(limiter.check("new").is_allowed());
    assert_eq!(limiter.len(), 1);
}

#[test]
fn past_the_byte_budget_new_keys_are_refused_and_known_keys_get_their_limit() {
    let settings = RateLimiter::builder(policy(LOG, "100/1h")).max_bytes(100_000);
    let limiter = settings.build().unwrap();
    let fill = |key: u32, start: u64| {
        (start..start + 101)
            .filter(|&time| limiter.allow(key, time))
            .count()
    };
    assert!(limiter.allow(u32::MAX, 0));
    let held = (0..1_000).filter(|&key| fill(key, 0) == 100).count();
    assert!((90..120).contains(&held), "{held} full logs");
    let refusal = limiter.at(secs(200)).check("new");
    assert_eq!(refusal.denial(), Some(Denial::KeyCapReached));
    assert_eq!(fill(u32::MAX, 200), 99);

    assert!((1_000..1_050).all(|key| limiter.at(secs(9_000)).peek(key).is_allowed()));
    assert!(
        (1_000..1_050)
            .filter(|&key| limiter.allow(key, 9_000))
            .count()
            >= 48
    );
    limiter.at(secs(20_000)).sweep();
    assert_eq!(limiter.stats().live_bytes, 0);
}

#[test]
fn long_keys_count_for_more_bytes_and_the_budget_changes_in_place() {
    let held = |length: usize| {
        let limiter = limiter(FIXED, "1/1h");
        limiter.set_max_bytes(85_000).unwrap();
        assert_eq!(limiter.set_max_bytes(0), Err(Error::ZeroMaxBytes));
        (0..2_000)
            .filter(|key| limiter.allow(format!("{key:>length$}"), 0))
            .count()
    };
    assert_eq!([16, 40, 64, 4_000].map(held), [1_000, 500, 400, 1_000]);
    let settings = RateLimiter::builder(policy(LOG, "1/1h")).max_bytes(0);
    assert_eq!(settings.build().err(), Some(Error::ZeroMaxBytes));
}
