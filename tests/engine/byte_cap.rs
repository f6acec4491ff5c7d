//! Logs that would outgrow `max_bytes`.

use std::collections::VecDeque;

use ringlimit::RateLimiter;

use crate::simulation::for_seeds;
use crate::support::*;

/// A limiter at its cap, in which "a" has the smallest ring.
fn full(limits: &str) -> RateLimiter {
    let limiter = limiter(LOG, limits);
    assert!((0..2).all(|time| limiter.at(millis(time)).check("a").is_allowed()));
    limiter.set_max_bytes(limiter.stats().live_bytes).unwrap();
    limiter
}

#[test]
fn a_ring_that_may_not_grow_never_admits_more_and_gives_quota_back_a_little_late() {
    const WINDOW: u64 = 60_000;
    let late_denials = for_seeds(20, |mut rng| {
        let (limiter, mut now, mut late_denials) = (full("100/1m"), 1, 0);
        let (bytes, mut admitted) = (limiter.stats().live_bytes, VecDeque::from([0, 1]));
        let mean_pause = rng.u64(100..1_500);
        for _ in 0..2_000 {
            now += rng.u64(..2 * mean_pause);
            let cost = rng.usize(1..4);
            let within = |span: u64| admitted.iter().filter(|&&at| at + span > now).count();
            if limiter
                .at(millis(now))
                .check_n("a", cost as u32)
                .is_allowed()
            {
                assert!(within(WINDOW) + cost <= 100, "over the limit at {now}");
                admitted.extend(vec![now; cost]);
                admitted.retain(|at| at + 2 * WINDOW > now);
            } else {
                assert!(
                    within(WINDOW + WINDOW / 4 + 1) + cost > 100,
                    "too late at {now}"
                );
                late_denials += u64::from(within(WINDOW) + cost <= 100);
            }
        }
        assert_eq!(limiter.stats().live_bytes, bytes);
        late_denials
    });
    assert_ne!(late_denials, 0, "no entries were merged");
}

#[test]
fn a_log_with_no_ring_still_admits_exactly_its_limit() {
    let limiter = limiter(LOG, "10/1m");
    assert!(limiter.allow("a", 0));
    limiter.set_max_bytes(1).unwrap();
    assert_eq!(
        (1..30).filter(|&second| limiter.allow("a", second)).count(),
        9
    );
    assert_eq!(limiter.stats().live_bytes, 85);
    assert_eq!(
        [68, 69].map(|second| limiter.allow("a", second)),
        [false, true]
    );
}

#[test]
fn a_refund_finds_its_charge_after_the_entries_have_merged() {
    let limiter = full("100/1m");
    let reservation = limiter.at(secs(1)).reserve("a", 50).unwrap();
    assert!((2..40).all(|second| limiter.allow("a", second)));
    assert_eq!(limiter.at(secs(40)).refund(reservation, 50), Ok(50));
    assert_eq!(limiter.at(secs(40)).peek("a").remaining(), 60);
}

#[test]
fn a_log_is_exact_again_once_there_are_bytes() {
    let limiter = full("100/100s");
    assert!((1..50).all(|second| limiter.allow("a", second)));
    limiter.set_max_bytes(1 << 20).unwrap();
    assert!((200..600).all(|second| limiter.allow("a", second)));
    assert_eq!(
        limiter.at(secs(599)).check("a").retry_after(),
        Some(secs(1))
    );
}
