//! The live clock. A slow machine only delays these tests; it cannot fail them.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use ringlimit::{Decision, Policy, Rate, RateLimiter};

use crate::support::*;

/// How closely the live clock is documented to agree with an outside one.
const TOLERANCE: Duration = Duration::from_micros(10);

/// Asks in a loop until `count` requests have passed. Gives the times before and after each.
fn admits<T>(limiter: &RateLimiter, count: usize, clock: impl Fn() -> T) -> Vec<(T, T)> {
    let ask = || {
        let before = clock();
        limiter.check("a").is_allowed().then(|| (before, clock()))
    };
    std::iter::repeat_with(ask).flatten().take(count).collect()
}

#[test]
fn no_true_window_holds_more_than_the_limit() {
    for (limits, limit, window, windows) in [
        ("100/1s", 100, 1_000, 2),
        ("10/100ms", 10, 100, 4),
        ("3/2ms", 3, 2, 100),
    ] {
        let times = admits(&limiter(LOG, limits), limit * windows, Instant::now);
        for ((before, _), (_, after)) in times.iter().zip(&times[limit..]) {
            assert!(*after - *before + TOLERANCE >= millis(window), "{limits}");
        }
    }
}

#[test]
fn no_token_comes_early() {
    for (limit, window) in [(100, 1_000), (10, 100), (7, 300), (1, 3)] {
        let limiter = limiter(BUCKET, &format!("{limit}/{window}ms"));
        let times = admits(&limiter, limit + 12, Instant::now);
        for (refilled, (_, after)) in (1..).zip(&times[limit..]) {
            let due = millis(window) * refilled / limit as u32;
            assert!(*after - times[0].0 + TOLERANCE >= due, "{limiter:?}");
        }
    }
}

#[test]
fn a_fixed_window_renews_on_the_wall_clock() {
    for (window, count) in [(1_000, 10), (20, 50)] {
        let wall = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let times = admits(&limiter(FIXED, &format!("5/{window}ms")), count, wall);
        let block = |time: Duration| time.as_millis() / window;
        for ((before, _), (_, after)) in times.iter().zip(&times[5..]) {
            assert!(block(*after) > block(*before - TOLERANCE), "{times:?}");
        }
    }
}

#[test]
fn sleeping_a_whole_window_after_an_admit_is_always_enough() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/2ms");
        for _ in 0..60 {
            assert!(limiter.check("a").is_allowed(), "{strategy}");
            let admitted = Instant::now();
            while admitted.elapsed() < millis(2) + TOLERANCE {}
        }
    }
}

#[test]
fn a_policy_too_large_for_a_fine_tick_rounds_towards_denying() {
    let window = millis(1 << 28);
    for strategy in [LOG, BUCKET] {
        let policy = Policy::new(
            strategy.parse().unwrap(),
            Rate {
                limit: u32::MAX,
                window,
            },
        );
        let limiter = RateLimiter::with_policy(policy.unwrap());
        for key in 0..50 {
            let before = Instant::now();
            assert!(limiter.check_n(key, u32::MAX).is_allowed());
            let wait = limiter.check_n(key, u32::MAX).retry_after().unwrap();
            assert!(
                wait + before.elapsed() >= window && wait <= window + millis(1),
                "{wait:?}"
            );
        }
    }
}

#[test]
fn a_flood_of_denials_gets_the_answers_that_the_log_itself_gives() {
    let limiter = limiter(LOG, "3/1h");
    for _ in 0..3 {
        assert!(limiter.check("a").is_allowed());
        sleep(millis(5));
    }
    let waits = |d: Decision| (d.retry_after().unwrap(), d.reset_after());
    let (first, later) = (waits(limiter.check("a")), waits(limiter.check("a")));
    assert!(later.0 <= first.0 && first.1 - first.0 >= millis(9));
    assert!((later.1 - later.0).abs_diff(first.1 - first.0) <= millis(1));

    // A refund and a raised limit each end the deadline.
    let reserved = self::limiter(LOG, "2/1h");
    assert!(reserved.check("a").is_allowed());
    sleep(millis(2));
    let reservation = reserved.reserve("a", 1).unwrap();
    assert!(reserved.check("a").would_deny() && reserved.refund(reservation, 1) == Ok(1));
    limiter.update(policy(LOG, "4/1h"));
    assert!(reserved.check("a").is_allowed() && limiter.check("a").is_allowed());
}

#[test]
fn sleeping_for_retry_after_is_always_enough() {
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
    wait_for_expiry("1/20ms");
    updated.update(policy(LOG, "1/1h"));
    assert!(updated.check("a").is_allowed());
    assert_eq!(swept.sweep(), 1);
}
