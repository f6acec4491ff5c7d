//! Reservations, refunds and settling.

use std::collections::VecDeque;
use std::iter;

use ringlimit::{Error, RateLimiter};

use crate::support::*;

#[test]
fn a_refund_gives_back_part_and_a_dropped_reservation_keeps_its_charge() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "5000/1m");
        let at = limiter.at(secs(0));
        let reservation = at.reserve("a", 4_000).unwrap();
        assert!(at.reserve("a", 1_001).unwrap_err().retry_after().is_some());
        assert_eq!(at.refund(reservation, 3_100), Ok(3_100));
        assert!(at.reserve("a", 100).is_ok());
        assert_eq!(at.peek("a").remaining(), 4_000, "{strategy}");
    }
}

#[test]
fn nothing_comes_back_once_the_charge_is_gone() {
    let endings: [fn(&RateLimiter) -> u64; 5] = [
        |_expired| 10,
        |evicted| 20 * evicted.at(secs(20)).sweep() as u64,
        |reset| u64::from(reset.reset("a")),
        |replaced| {
            replaced.replace(replaced.policy());
            0
        },
        |exempted| {
            exempted.exempt("a");
            exempted.clear_override("a");
            0
        },
    ];
    for strategy in STRATEGIES {
        // A bucket's charge does not expire.
        for end_the_charge in &endings[usize::from(strategy == BUCKET)..] {
            let limiter = limiter(strategy, "5/10s");
            let reservation = limiter.at(secs(0)).reserve("a", 5).unwrap();
            let at = limiter.at(secs(end_the_charge(&limiter)));
            let _newer = at.reserve("a", 5).unwrap();
            assert_eq!(at.refund(reservation, 5), Ok(0), "{strategy}");
            assert_eq!(at.peek("a").remaining(), 0);
        }
    }
}

#[test]
fn a_bucket_is_credited_until_it_is_full() {
    let limiter = limiter(BUCKET, "10/10s");
    let [first, second] = [6, 4].map(|cost| limiter.at(secs(0)).reserve("a", cost).unwrap());
    let at = limiter.at(secs(7));
    assert!(at.check_n("a", 5).is_allowed());
    assert_eq!(at.refund(first, 6), Ok(6));
    assert_eq!(at.refund(second, 4), Ok(2));
    assert_eq!(at.peek("a").remaining(), 10);
}

#[test]
fn a_busy_user_of_a_bucket_gets_its_rate() {
    let (limiter, mut running, mut used) = (limiter(BUCKET, "60000/1m"), VecDeque::new(), 0);
    for now in (0..3_600_000).step_by(100) {
        let at = limiter.at(millis(now));
        while let Some((_, call)) = running.pop_front_if(|(ends_at, _)| *ends_at <= now) {
            at.settle(call, 500).unwrap();
            used += 500;
        }
        running
            .extend(iter::from_fn(|| at.reserve("a", 4_000).ok()).map(|call| (now + 10_000, call)));
    }
    assert!(
        (54_000..=61_000).contains(&(used / 60)),
        "{} a minute",
        used / 60
    );
}

#[test]
fn an_excess_is_recorded_past_the_limit() {
    for (strategy, wait) in [(LOG, 60_000), (FIXED, 60_000), (BUCKET, 15_000)] {
        let limiter = limiter(strategy, "1000/1m");
        let at = limiter.at(secs(0));
        at.settle(at.reserve("a", 50).unwrap(), 1_200).unwrap();
        assert_eq!(
            at.reserve("a", 50).unwrap_err().retry_after(),
            Some(millis(wait)),
            "{strategy}"
        );
        assert!(limiter.at(millis(wait)).check_n("a", 50).is_allowed());
        assert_eq!((limiter.stats().allowed, limiter.stats().denied), (2, 1));
    }
}

#[test]
fn settling_leaves_the_true_cost_whatever_became_of_the_key() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "100/1h");
        let at = limiter.at(secs(0));
        for (key, (reserved, cost)) in [(40, 10), (40, 40), (40, 70), (0, 70), (40, 0)]
            .into_iter()
            .enumerate()
        {
            at.settle(at.reserve(key, reserved).unwrap(), cost).unwrap();
            assert_eq!(at.peek(key).remaining(), 100 - cost, "{strategy}");
        }
        let reservation = at.reserve("reset", 40).unwrap();
        assert!(limiter.reset("reset"));
        at.settle(reservation, 70).unwrap();
        assert_eq!(at.peek("reset").remaining(), 70);
    }
}

#[test]
fn the_largest_excesses_keep_a_key_denied() {
    for strategy in STRATEGIES {
        for limits in ["9/1ms", "9/1h", "9,1000000000", "4000000000/1m"] {
            let limiter = limiter(strategy, limits);
            let held = [(); 9].map(|()| limiter.at(secs(0)).reserve("a", 1).unwrap());
            for (step, reservation) in (0..).zip(held) {
                let at = limiter.at(limiter.policy().window() / 10 * step);
                at.settle(reservation, u32::MAX).unwrap();
                assert!(
                    at.check_n("a", 9).retry_after().is_some(),
                    "{strategy} {limits}"
                );
            }
        }
    }
}

#[test]
fn a_reservation_survives_an_update_and_an_override() {
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "5/1m");
        let at = limiter.at(secs(0));
        let reservation = at.reserve("a", 5).unwrap();
        at.update(policy(strategy, "7/1h")).unwrap();
        at.set_override("a", policy(strategy, "9/1d")).unwrap();
        assert_eq!(at.refund(reservation, 4), Ok(4));
        assert_eq!(at.peek("a").remaining(), 8);
    }
}

#[test]
fn a_request_that_passed_only_in_shadow_mode_has_nothing_to_give_back() {
    let limiter = RateLimiter::with_policy(policy(LOG, "2/1h").with_shadow(true));
    assert!(limiter.check_n("a", 2).is_allowed());
    let reservation = limiter.reserve("a", 2).unwrap();
    assert_eq!(limiter.refund(reservation, 2), Ok(0));
    assert_eq!(limiter.peek("a").remaining(), 0);
}

#[test]
fn too_large_or_foreign_refunds_are_errors_that_change_nothing() {
    let [own, other] = [(); 2].map(|()| limiter(LOG, "9/1h"));
    let (units, reserved) = (3, 2);
    let result = own.refund(own.reserve("a", reserved).unwrap(), units);
    assert_eq!(result, Err(Error::RefundTooLarge { units, reserved }));
    let result = own.refund(other.reserve("a", 1).unwrap(), 1);
    assert_eq!(result, Err(Error::ForeignReservation));
    let result = own.settle(other.reserve("a", 1).unwrap(), 5);
    assert_eq!(result, Err(Error::ForeignReservation));
    assert_eq!(own.peek("a").remaining(), 7);
}
