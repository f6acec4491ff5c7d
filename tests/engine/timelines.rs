//! Times that callers give. Each key has its own, and no key's can hurt another.

use std::collections::{HashMap, VecDeque};
use std::time::SystemTime;

use ringlimit::{Denial, RateLimiter};

use crate::support::*;

const T: u64 = 1_700_000_000;

/// Holds `allow` at 3/10s to a deque for each user, whose requests are in order of time.
#[track_caller]
fn assert_as_deques(requests: impl Iterator<Item = (u64, u64)>) {
    let (limiter, mut logs) = (limiter(LOG, "3/10s"), HashMap::<_, VecDeque<u64>>::new());
    let mut denials = 0;
    for (user, time) in requests {
        let log = logs.entry(user).or_default();
        log.retain(|then| then + 10 > time);
        let fits = log.len() < 3;
        log.extend(fits.then_some(time));
        assert_eq!(limiter.allow(user, time), fits, "user {user} at {time}");
        denials += usize::from(!fits);
    }
    assert!(denials > 1_000);
}

/// Eight requests a few seconds apart, from some time in the day that starts at `day`.
fn visit(user: u64, day: u64) -> impl Iterator<Item = (u64, u64)> {
    let mut rng = fastrand::Rng::with_seed(user);
    let mut time = day + rng.u64(..86_400);
    (0..8).map(move |_| {
        time += rng.u64(..5);
        (user, time)
    })
}

#[test]
fn a_file_sorted_by_user_is_decided_as_by_a_deque_for_each() {
    assert_as_deques((0..10_000).flat_map(|user| visit(user, T)));
}

#[test]
fn yesterdays_log_after_todays_is_decided_as_by_a_deque_for_each() {
    let log_of = |users: std::ops::Range<u64>, day| {
        let mut log: Vec<_> = users.flat_map(|user| visit(user, day)).collect();
        log.sort_by_key(|&(_, time)| time);
        log
    };
    let (today, yesterday) = (log_of(0..5_000, T), log_of(5_000..10_000, T - 86_400));
    assert_as_deques(today.into_iter().chain(yesterday));
}

#[test]
fn later_times_of_other_keys_give_a_key_no_quota() {
    // Far from the real clock, and near it.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (strategy, start) in STRATEGIES
        .into_iter()
        .flat_map(|s| [(s, T), (s, now / 10 * 10 - 30)])
    {
        let limiter = limiter(strategy, "3/10s");
        assert_eq!(passes(limiter.at(secs(start)), "alice", 3), 3);
        assert!((0..2_000).all(|key| limiter.allow(key, start + 100)));
        assert_eq!(limiter.sweep(), 0);
        assert_eq!(passes(limiter.at(secs(start + 1)), "alice", 3), 0);
    }
}

#[test]
fn milliseconds_given_as_seconds_affect_nobody_else() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "3/1h");
        assert!((0..2_000).all(|key| limiter.at(secs(T)).check_n(key, 3).is_allowed()));
        assert!((2_000..4_000).all(|key| limiter.allow(key, T * 1_000)));
        assert!((0..2_000).all(|key| !limiter.allow(key, T + 1)));
        for key in 4_000..6_000 {
            let decision = limiter.at(secs(T + 1)).check(key);
            assert!(decision.remaining() == 2 && decision.reset_after() <= secs(3_600));
        }
    }
}

#[test]
fn a_wrong_time_at_the_cap_costs_one_key() {
    let limiter = capped(LOG, "1/10s", 100);
    assert!((0..100).all(|key| limiter.allow(key, T)));
    assert!(limiter.allow("stray", T * 1_000));
    let is_held = |key| limiter.at(secs(T + 1)).check(key).denial() == Some(Denial::OverLimit);
    assert_eq!((0..100).filter(|&key| is_held(key)).count(), 99);

    // The same if the limiter is far over its cap.
    limiter.set_max_keys(10, Default::default()).unwrap();
    assert!(!limiter.allow("another", T * 1_000));
    assert_eq!(limiter.len(), 99);
}

#[test]
fn a_live_key_that_is_given_a_far_time_is_no_longer_evicted_by_the_real_clock() {
    let limiter: RateLimiter = limiter(LOG, "2/1ms");
    assert!(limiter.check("live").is_allowed() && limiter.check("mixed").is_allowed());
    assert!(limiter.allow("mixed", 0));
    wait_for_expiry("1/1ms");
    assert_eq!(limiter.sweep(), 1);
    assert!(!limiter.allow("mixed", 0));
}

#[test]
fn a_late_caller_time_shares_the_moment_of_a_live_request() {
    let earlier = SystemTime::UNIX_EPOCH.elapsed().unwrap() - secs(1);
    for strategy in [LOG, BUCKET] {
        for key in 0..200 {
            let limiter = limiter(strategy, "2/1h");
            assert!(limiter.check(key).is_allowed() && limiter.at(earlier).check(key).is_allowed());
            assert!(limiter.check(key).would_deny());
        }
    }
}
