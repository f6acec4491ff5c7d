//! Requests that name their policy. Each must be decided by that one, on all of the key's usage.

use crate::common::scenario::Key::A;
use crate::common::scenario::Op::{Check, InTier, Override};
use crate::common::scenario::{Kind, Scenario, admit};

#[test]
fn racing_requests_in_two_tiers_each_get_their_own_limit() {
    for kind in Kind::BUILT_IN {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([InTier(A, kind.limit(3), 1)])
            .thread([admit(1)])
            .model()
            .preemptions(3)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_request_that_leaves_a_tier_loses_no_racing_override() {
    Scenario::new(Kind::Fixed.limit(2))
        .given([admit(0), InTier(A, Kind::Fixed.limit(9), 0)])
        .thread([Override(A, Kind::Fixed.limit(3), 1)])
        .thread([Check(A, 1, 1)])
        .model()
        .preemptions(3)
        .admits(&[0, 1]);
}
