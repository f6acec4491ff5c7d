//! Changes of policy, for the store and for one key.

use crate::common::scenario::Key::{A, B, Whole};
use crate::common::scenario::Op::{
    Check, ClearOverride, Exempt, Override, Peek, Replace, Reserve, Sweep, Update,
};
use crate::common::scenario::{Kind, Scenario, WINDOW, admit};

/// One of two units is spent.
fn half_spent(kind: Kind) -> Scenario {
    Scenario::new(kind.limit(2)).given([admit(0)])
}

#[test]
fn a_request_sees_all_of_a_replacement_or_none() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Replace(kind.limit(3))])
            .thread([admit(1), admit(2)])
            .model()
            .preemptions(2)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_replacement_can_change_the_strategy() {
    for (old, new) in Kind::ALL.into_iter().zip(Kind::ALL.into_iter().rev()) {
        half_spent(old)
            .thread([Replace(new.limit(1)), admit(1)])
            .thread([admit(2)])
            .model()
            .preemptions(2)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_new_key_does_not_escape_a_replacement() {
    Scenario::new(Kind::Fixed.limit(2))
        .thread([Replace(Kind::Log.limit(1)), admit(1)])
        .thread([admit(2)])
        .model()
        .admits(&[1, 2]);
}

#[test]
fn an_update_keeps_a_racing_charge() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Update(kind.limit(3), 1), Check(A, 2, 1)])
            .thread([admit(1)])
            .model()
            .preemptions(2)
            .admits(&[1]);
    }
}

#[test]
fn a_lowered_limit_holds_from_the_update_on() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Update(kind.limit(1), 1), admit(1)])
            .thread([admit(1)])
            .model()
            .preemptions(3)
            .admits(&[0, 1]);
    }
}

#[test]
fn a_peek_after_an_update_misses_no_charge_from_before_it() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Update(kind.limit(3), 1), Peek(A, 1)])
            .thread([admit(1)])
            .model()
            .preemptions(3)
            .preemptions_for(Kind::Log, 2)
            .admits(&[1]);
    }
}

#[test]
fn a_peek_during_an_update_misses_no_charge_from_before_it() {
    half_spent(Kind::Custom)
        .thread([Peek(A, 1)])
        .thread([admit(1)])
        .thread([Update(Kind::Custom.limit(3), 1)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn an_update_takes_effect_for_all_keys_at_once() {
    // A key with a reservation takes the general path, and the other the fast one.
    half_spent(Kind::Fixed)
        .given([Reserve(B, 1, 0)])
        .thread([Update(Kind::Fixed.limit(1), 1)])
        .thread([Peek(B, 1), admit(1)])
        .model()
        .preemptions(2)
        .admits(&[0, 1]);
}

#[test]
fn two_requests_convert_a_key_once() {
    for kind in Kind::ALL {
        half_spent(kind)
            .given_a_pending_update(kind.limit(3), 1)
            .thread([admit(1)])
            .thread([admit(2)])
            .model()
            .preemptions(3)
            .rewriting()
            .admits(&[2]);
    }
}

#[test]
fn an_update_converts_the_whole_resource_without_losing_a_charge() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([Check(Whole, 1, 0)])
            .thread([Update(kind.limit(3), 1)])
            .thread([Check(Whole, 1, 1)])
            .model()
            .preemptions(3)
            .rewriting()
            .admits(&[1]);
    }
}

#[test]
fn a_new_key_does_not_escape_an_update() {
    Scenario::new(Kind::Bucket.limit(2))
        .thread([Update(Kind::Bucket.limit(1), 1), Check(B, 1, 1)])
        .thread([Check(B, 1, 1)])
        .model()
        .admits(&[1]);
}

#[test]
fn racing_updates_both_take_effect() {
    // Usage drains at the rate of the first update until the time of the second.
    half_spent(Kind::Bucket)
        .thread([Update(Kind::Bucket.limit(1), 100)])
        .thread([Update(Kind::Bucket.limit(4), 200)])
        .model()
        .admits(&[0]);
}

#[test]
fn an_update_does_not_bring_back_what_a_replacement_forgot() {
    half_spent(Kind::Fixed)
        .thread([Update(Kind::Fixed.limit(3), 0)])
        .thread([Replace(Kind::Fixed.limit(4))])
        .model()
        .preemptions(4)
        .admits(&[0]);
}

#[test]
fn a_sweep_goes_by_one_policy() {
    // Four tokens are owed when the rate drops, so only the old policy lets the key go.
    Scenario::new(Kind::Bucket.limit(8))
        .given([Check(A, 8, 0)])
        .thread([Update(Kind::Bucket.limit(1), WINDOW / 2)])
        .thread([Sweep(3 * WINDOW)])
        .model()
        .admits(&[0]);
}

#[test]
fn an_override_keeps_a_racing_charge() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Override(A, kind.limit(3), 1)])
            .thread([admit(1), admit(1)])
            .model()
            .preemptions_for(Kind::Log, 2)
            .admits(&[1, 2]);
    }
}

#[test]
fn an_override_keeps_a_charge_that_races_into_a_node() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([Reserve(A, 1, 0)])
            .thread([Override(A, kind.limit(3), 1)])
            .thread([admit(1)])
            .model()
            .preemptions(3)
            .admits(&[1]);
    }
}

#[test]
fn a_new_key_does_not_escape_its_override() {
    Scenario::new(Kind::Log.limit(2))
        .thread([Override(A, Kind::Log.limit(1), 1)])
        .thread([admit(1), admit(1)])
        .model()
        .admits(&[1, 2]);
}

#[test]
fn an_exemption_starts_and_ends_at_one_point() {
    for kind in Kind::ALL {
        half_spent(kind)
            .thread([Exempt(A), ClearOverride(A, 1)])
            .thread([Check(A, 2, 1)])
            .model()
            .admits(&[0, 1]);
    }
}

#[test]
fn a_key_that_loses_its_override_follows_a_racing_update() {
    half_spent(Kind::Fixed)
        .given([Override(A, Kind::Fixed.limit(5), 0)])
        .thread([ClearOverride(A, 1)])
        .thread([Update(Kind::Fixed.limit(3), 1)])
        .model()
        .admits(&[0]);
}

#[test]
fn a_key_that_loses_its_override_does_not_escape_a_replacement() {
    half_spent(Kind::Fixed)
        .given([Override(A, Kind::Fixed.limit(5), 0)])
        .thread([ClearOverride(A, 0)])
        .thread([Replace(Kind::Fixed.limit(3))])
        .model()
        .admits(&[0]);
}
