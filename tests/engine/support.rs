//! Shorthand that the tests share.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use ringlimit::{At, Policy, RateLimiter};

pub const LOG: &str = "sliding-window-log";
pub const FIXED: &str = "fixed-window-counter";
pub const BUCKET: &str = "token-bucket";
pub const STRATEGIES: [&str; 3] = [LOG, FIXED, BUCKET];

/// The latest time that a caller may give.
pub const LAST_SECOND: u64 = 10_000_000_000_000;

pub fn policy(strategy: &str, limits: &str) -> Policy {
    Policy::parse(strategy, limits).unwrap()
}

pub fn limiter(strategy: &str, limits: &str) -> RateLimiter {
    RateLimiter::with_policy(policy(strategy, limits))
}

pub fn capped(strategy: &str, limits: &str, max_keys: usize) -> RateLimiter {
    let settings = RateLimiter::builder(policy(strategy, limits));
    settings.max_keys(max_keys).build().unwrap()
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits until the live clock lets a key be evicted that has spent these limits now.
pub fn wait_for_expiry(limits: &str) {
    let (control, started) = (limiter(LOG, limits), Instant::now());
    assert!(control.check("a").is_allowed());
    while control.sweep() == 0 {
        assert!(started.elapsed() < secs(30), "the key never expired");
        thread::sleep(millis(5));
    }
}

/// How many of `requests` at one time pass.
pub fn passes(at: At<'_>, key: &str, requests: usize) -> usize {
    (0..requests).filter(|_| at.check(key).is_allowed()).count()
}

/// Starts `work` on several threads at once, each with its index, and adds up the results.
pub fn race(threads: usize, work: impl Fn(usize) -> usize + Sync) -> usize {
    let (start, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let racers: Vec<_> = (0..threads).map(spawn).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    })
}
