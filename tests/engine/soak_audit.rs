//! The soak's audit accepts what a policy allows and catches one unit more.

#[path = "../../examples/soak/audit.rs"]
mod audit;

use self::audit::{Admission, Audit};
use crate::support::*;

/// Audits `(life, time, units)` of one key under 3 per 10 ms, each in a round of its own.
fn is_accepted(strategy: &str, admissions: &[(u64, u64, u32)]) -> bool {
    let mut audit = Audit::default();
    admissions.iter().all(|&(life, time, units)| {
        audit.record(vec![Admission {
            key: 0,
            life,
            earliest: time,
            latest: time,
            units,
            credit: 0,
        }]);
        audit.check(&policy(strategy, "3/10ms"), time).is_ok()
    })
}

#[test]
fn a_unit_that_comes_a_millisecond_early_is_caught() {
    for (strategy, fits_at) in [(LOG, 15), (FIXED, 10), (BUCKET, 9)] {
        assert!(is_accepted(strategy, &[(0, 5, 3), (0, fits_at, 1)]));
        assert!(!is_accepted(strategy, &[(0, 5, 3), (0, fits_at - 1, 1)]));
    }
}

#[test]
fn usage_that_was_forgotten_on_purpose_does_not_count() {
    assert!(is_accepted(LOG, &[(0, 5, 3), (1, 5, 3)]));
}

#[test]
fn a_refund_explains_only_what_a_bucket_admits_around_it() {
    for (refunded_at, is_right) in [(4, false), (5, true), (6, false)] {
        let entry = |time, units, credit| Admission {
            key: 0,
            life: 0,
            earliest: time,
            latest: time,
            units,
            credit,
        };
        let mut audit = Audit::default();
        audit.record(vec![entry(5, 4, 0), entry(refunded_at, 0, 1)]);
        assert_eq!(audit.check(&policy(BUCKET, "3/10ms"), 6).is_ok(), is_right);
    }
}
