//! Steps of the wall clock. This program has its own `clock_gettime`, which the standard library
//! then calls, so that it can step the clock without touching the system's.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use ringlimit::{Policy, RateLimiter};

const DAY: i64 = 86_400;
const HALF_AN_HOUR: i64 = 1_800;

static OFFSET_SECONDS: AtomicI64 = AtomicI64::new(0);

/// # Safety
///
/// `time` is valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    // SAFETY: as the caller promises.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += OFFSET_SECONDS.load(Relaxed);
        }
        result as i32
    }
}

fn second_of_day() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 % DAY
}

/// Steps the wall clock, and gives limiters the time that they need to notice.
fn step(seconds: i64) {
    OFFSET_SECONDS.fetch_add(seconds, Relaxed);
    sleep(Duration::from_millis(20));
}

fn limiter(strategy: &str, limits: &str) -> RateLimiter {
    RateLimiter::with_policy(Policy::parse(strategy, limits).unwrap())
}

fn passes(limiter: &RateLimiter, key: &str) -> usize {
    (0..2_000)
        .filter(|_| limiter.check(key).is_allowed())
        .count()
}

/// The wait until a key's quota is whole, less the wait until the next midnight, in seconds.
fn renews_after_midnight(limiter: &RateLimiter, key: &str) -> i64 {
    let seconds = limiter.peek(key).reset_after().as_secs() as i64 - (DAY - second_of_day());
    // To the nearest minute, as the two readings are not at one instant.
    (seconds + 30).div_euclid(60) * 60
}

/// One test, since the clock is the whole process's.
#[test]
fn fixed_windows_follow_steps_and_gain_no_quota_and_other_strategies_ignore_them() {
    step(DAY / 2 - second_of_day());
    let daily = limiter("fixed-window-counter", "1000/1d");
    let steady = ["sliding-window-log", "token-bucket"].map(|name| limiter(name, "3/20m"));
    assert_eq!(passes(&daily, "a"), 1_000);
    assert!(steady.iter().all(|limiter| passes(limiter, "a") == 3));

    let replay = limiter("sliding-window-log", "1/1s");
    assert!(replay.allow("counted from 0", 0));

    for seconds in [
        HALF_AN_HOUR,
        -2 * HALF_AN_HOUR,
        DAY / 2 - 600 + HALF_AN_HOUR,
    ] {
        step(seconds);
        assert_eq!(
            (passes(&daily, "a"), renews_after_midnight(&daily, "a")),
            (0, 0)
        );
        assert_eq!(replay.sweep(), 0);
        for limiter in &steady {
            assert_eq!(passes(limiter, "a"), 0);
            assert!(limiter.peek("a").reset_after().as_secs().abs_diff(1_200) < 60);
        }
    }

    // From 23:50 to 00:20 and back. Yesterday's key has been evicted meanwhile.
    assert_eq!(passes(&daily, "evicted"), 1_000);
    step(HALF_AN_HOUR);
    assert_eq!(
        (passes(&daily, "a"), daily.sweep() <= 1, daily.len()),
        (1_000, true, 1)
    );
    step(-HALF_AN_HOUR);
    assert_eq!((passes(&daily, "a"), passes(&daily, "evicted")), (0, 1_000));
    step(HALF_AN_HOUR);
    assert_eq!((passes(&daily, "a"), passes(&daily, "evicted")), (0, 0));

    // A short window does not wait for the clock to come back to where it was.
    let brief = limiter("fixed-window-counter", "1/100ms");
    assert!(brief.check("a").is_allowed());
    step(-HALF_AN_HOUR);
    sleep(Duration::from_millis(200));
    assert!(brief.check("a").is_allowed());
}
