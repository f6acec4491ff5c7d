//! Reservations. A refund never creates quota.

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
        for end_the_charge in endings {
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
fn a_bucket_returns_only_what_has_not_refilled() {
    let limiter = limiter(BUCKET, "10/10s");
    let reservation = limiter.at(secs(0)).reserve("a", 6).unwrap();
    let at = limiter.at(secs(4));
    assert!(at.check_n("a", 8).is_allowed());
    assert_eq!(at.refund(reservation, 6), Ok(2));
    assert_eq!(at.peek("a").remaining(), 2);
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
    assert_eq!(own.peek("a").remaining(), 7);
}
