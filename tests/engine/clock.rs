//! The live clock. A slow machine only delays these tests; it cannot fail them.

use std::thread::sleep;
use std::time::{Instant, SystemTime};

use ringlimit::RateLimiter;

use crate::support::*;

#[test]
fn sleeping_for_retry_after_is_always_enough() {
    // The short window reads the precise clock, and the long one the coarse clock.
    let cases = [("1/3ms", 60), ("1/450ms", 3)];
    let retries = race(STRATEGIES.len() * cases.len(), |index| {
        let (limits, rounds) = cases[index % cases.len()];
        let limiter = limiter(STRATEGIES[index / cases.len()], limits);
        for _ in 0..rounds {
            let wait = std::iter::repeat_with(|| limiter.check("a")).find_map(|d| d.retry_after());
            sleep(wait.unwrap());
            assert!(limiter.check("a").is_allowed(), "{limiter:?}");
        }
        rounds
    });
    assert_eq!(retries, 189);
}

#[test]
fn a_fast_bucket_never_exceeds_its_rate() {
    for (per_milli, burst) in [(1, 1), (20, 1), (20, 50)] {
        let bucket = policy(BUCKET, &format!("{per_milli}/ms")).with_burst(burst);
        let limiter = RateLimiter::with_policy(bucket.unwrap());
        let started = Instant::now();
        let admitted = race(2, |_| {
            (0..20_000)
                .filter(|_| limiter.check("a").is_allowed())
                .count()
        });
        let refilled = started.elapsed().as_micros() * per_milli / 1_000;
        assert!(admitted as u128 <= u128::from(burst) + refilled + 1);
    }
}

#[test]
fn a_fast_bucket_is_not_held_to_one_token_a_millisecond() {
    let limiter = RateLimiter::with_policy(policy(BUCKET, "50000/s").with_burst(1).unwrap());
    let admitted_in_a_millisecond = || {
        let started = Instant::now();
        let decisions = std::iter::repeat_with(|| limiter.check("a"));
        let in_time = decisions.take_while(|_| started.elapsed() < millis(1));
        in_time.filter(|decision| decision.is_allowed()).count()
    };
    assert!((0..5_000).any(|_| admitted_in_a_millisecond() >= 10));
}

#[test]
fn live_and_caller_timed_calls_share_unix_time() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let limiter = limiter(LOG, "2/1h");
    assert!(limiter.check("a").is_allowed());
    assert_eq!(passes(limiter.at(now + secs(3_000)), "a", 5), 1);
    assert_eq!(passes(limiter.at(now + secs(4_000)), "a", 5), 1);
}

#[test]
fn fixed_windows_count_from_the_unix_epoch() {
    let window = 1_000_000_000;
    let reset_after = limiter(FIXED, "1,1000000000").check("a").reset_after();
    let end = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + reset_after).as_secs();
    assert!((end + 60) % window < 120, "the window ends at {end}");
}

#[test]
fn an_update_and_a_sweep_know_the_present() {
    let [updated, swept] = [(); 2].map(|()| limiter(LOG, "1/20ms"));
    assert!(updated.check("a").is_allowed() && swept.check("a").is_allowed());
    sleep(millis(1_030));
    updated.update(policy(LOG, "1/1h"));
    assert!(updated.check("a").is_allowed());
    assert_eq!(swept.sweep(), 1);
}
