//! The forms that a key's state takes, as far as its bytes and its decisions show them.

use std::net::Ipv4Addr;

use ringlimit::{Key, OwnedKey, Policy, RateLimiter};

use crate::support::*;

#[test]
fn narrow_keys_with_the_same_bits_stay_apart_as_their_tables_grow() {
    let keys = (0..3_000_u32).flat_map(|n| {
        let address = Ipv4Addr::from(n.to_le_bytes());
        let negative = -1 - i64::from(n);
        let positives = [n.into(), 1 << 32 | u64::from(n), negative.cast_unsigned()];
        (positives.map(OwnedKey::new).into_iter())
            .chain([OwnedKey::new(negative), OwnedKey::new(address)])
    });
    let keys = Vec::from_iter(keys.chain([OwnedKey::new(i64::MIN), OwnedKey::new(1_u64 << 63)]));
    for strategy in STRATEGIES {
        let limiter = limiter(strategy, "1/1h");
        assert!(keys.iter().all(|key| limiter.allow(key, 0)));
        assert!(!keys.iter().any(|key| limiter.allow(key, 0)));
        assert_eq!(limiter.stats().live_bytes, 64 * keys.len());

        let listed = Vec::from_iter(limiter.at(secs(0)).usage().map(|(key, _)| key));
        assert_eq!(listed.len(), keys.len());
        assert!(listed.iter().all(|key| limiter.reset(key)) && limiter.is_empty());
    }
}

#[test]
fn integer_keys_whose_times_lie_far_apart_end_up_in_slots_alone() {
    for strategy in [FIXED, BUCKET] {
        let limiter = limiter(strategy, "1000000/1h");
        let time = |key: u64| key * 1_000_000;
        for round in 1..=3 {
            let remaining = |key| limiter.at(secs(time(key))).check(key).remaining();
            assert!((0..5_000).all(|key| remaining(key) == 1_000_000 - round));
        }
        limiter.at(secs(0)).sweep();
        assert_eq!(limiter.stats().live_bytes, 64 * 5_000, "{strategy}");
    }
}

/// After `detour` at the time 0, a busy key must come back to the size of one that had none.
fn assert_returns_to_plain(policy: &Policy, detour: impl Fn(&RateLimiter, &dyn Key)) {
    let [plain, detoured] = [(); 2].map(|()| RateLimiter::with_policy(policy.clone()));
    assert!(detoured.allow("a", 0));
    let before = detoured.stats().live_bytes;
    detour(&detoured, &"a");
    assert!(detoured.stats().live_bytes > before + 100, "{policy}");
    let mut seconds = 100..100_000;
    let is_back = seconds.any(|second| {
        assert!(plain.allow("a", second) && detoured.allow("a", second));
        // An override's lineage stays until the calls of its time have returned, as a sweep finds.
        plain.at(secs(0)).sweep();
        second > 130 && plain.stats().live_bytes == detoured.stats().live_bytes
    });
    assert!(is_back, "{policy}");
}

#[test]
fn a_busy_key_goes_back_to_its_plain_form() {
    for strategy in STRATEGIES {
        let base = policy(strategy, "20/10s");
        assert_returns_to_plain(&base, |limiter, key| {
            drop(limiter.at(secs(0)).reserve(key, 1).unwrap());
        });
        assert_returns_to_plain(&base, |limiter, key| {
            let at = limiter.at(secs(0));
            at.settle(at.reserve(key, 1).unwrap(), 70).unwrap();
        });
        assert_returns_to_plain(&base, |limiter, key| {
            limiter
                .at(secs(0))
                .set_override(key, policy(strategy, "5/1s"))
                .unwrap();
            limiter.at(secs(0)).clear_override(key).unwrap();
        });
        assert_returns_to_plain(&base.with_lockout(secs(50)).unwrap(), |limiter, key| {
            assert!(!limiter.at(secs(0)).check_n(key, 20).is_allowed());
        });
    }
}

#[test]
fn a_key_keeps_what_an_open_reservation_needs_however_busy_it_is() {
    for (strategy, limits) in [(LOG, "1000/1h"), (FIXED, "1000/1h"), (BUCKET, "1000/1000h")] {
        let limiter = limiter(strategy, limits);
        let reservation = limiter.at(secs(0)).reserve("a", 500).unwrap();
        assert!((1..300).all(|second| limiter.allow("a", second)));
        limiter.at(secs(300)).sweep();
        assert_eq!(limiter.at(secs(300)).refund(reservation, 500), Ok(500));
    }
}
