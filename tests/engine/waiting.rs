//! Waiting with no runtime. The queue's rules are tested on Tokio's paused clock, in `operations`.

use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn blocked_threads_pass_at_the_rate() {
    let (limiter, started) = (limiter(LOG, "1/20ms"), Instant::now());
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert!(limiter.wait_blocking("a", 1, Duration::MAX).is_allowed()));
        }
    });
    assert!(started.elapsed() >= millis(100));
    assert_eq!((limiter.stats().allowed, limiter.stats().denied), (6, 0));
}

#[test]
fn a_refund_wakes_a_blocked_thread_whenever_it_comes() {
    let limiter = limiter(LOG, "1/1h");
    for round in 0..300 {
        let held = limiter.reserve(round, 1).unwrap();
        assert!(!limiter.wait_blocking(round, 1, secs(60)).is_allowed());
        thread::scope(|scope| {
            let waiter = scope.spawn(|| limiter.wait_blocking(round, 1, Duration::MAX));
            thread::sleep(Duration::from_micros(round));
            assert_eq!(limiter.refund(held, 1), Ok(1));
            assert!(waiter.join().unwrap().is_allowed());
        });
    }
}
