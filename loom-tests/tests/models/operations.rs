//! Resets, reservations, refunds and lockouts.

use crate::common::scenario::Key::A;
use crate::common::scenario::Op::{
    Check, Override, Peek, Refund, Replace, Reserve, Reset, Settle, Update,
};
use crate::common::scenario::{Kind, Scenario, WINDOW, admit};

/// Two of three units are reserved.
fn reserved(kind: Kind) -> Scenario {
    Scenario::new(kind.limit(3)).given([Reserve(A, 2, 0)])
}

#[test]
fn a_charge_falls_before_a_reset_or_after_it() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([Reset(A)])
            .thread([admit(1), admit(2)])
            .model()
            .preemptions(4)
            .preemptions_for(Kind::Log, 3)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_request_does_not_charge_a_key_that_was_reset_and_used_again() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([Reset(A), Check(A, 2, 1)])
            .thread([admit(2)])
            .model()
            .preemptions(3)
            .admits(&[1, 2]);
    }
}

#[test]
fn usage_that_was_reset_does_not_count_under_a_later_policy() {
    Scenario::new(Kind::Fixed.limit(2))
        .given([admit(0)])
        .thread([Reset(A), Update(Kind::Fixed.limit(3), 1)])
        .thread([admit(1)])
        .model()
        .preemptions(3)
        .admits(&[1]);
}

#[test]
fn a_first_reservation_loses_no_racing_charge() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(3))
            .given([admit(0)])
            .thread([Reserve(A, 1, 1)])
            .thread([admit(2)])
            .model()
            .rewriting()
            .preemptions_for(Kind::Log, 3)
            .admits(&[2]);
    }
}

#[test]
fn a_refund_loses_no_racing_charge() {
    for kind in Kind::ALL {
        reserved(kind)
            .thread([Refund(1, 1)])
            .thread([admit(1), admit(2)])
            .model()
            .preemptions(3)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_peek_sees_all_of_a_refund_or_none() {
    for kind in Kind::ALL {
        reserved(kind)
            .thread([Refund(2, 1)])
            .thread([Peek(A, 1), Peek(A, 1)])
            .model()
            .admits(&[0]);
    }
}

#[test]
fn a_refund_takes_nothing_from_the_next_window() {
    for kind in Kind::ALL {
        reserved(kind)
            .thread([Refund(2, 1)])
            .thread([Check(A, 3, WINDOW)])
            .model()
            .admits(&[1]);
    }
}

#[test]
fn a_refund_takes_nothing_from_usage_after_a_reset_or_a_replacement() {
    for kind in Kind::ALL {
        for forget in [Reset(A), Replace(kind.limit(3))] {
            reserved(kind)
                .thread([Refund(2, 0)])
                .thread([forget, Check(A, 3, 0), admit(0)])
                .model()
                .preemptions(3)
                .admits(&[1]);
        }
    }
}

#[test]
fn a_refund_survives_a_racing_update() {
    for kind in Kind::ALL {
        reserved(kind)
            .thread([Refund(2, 100)])
            .thread([Update(kind.limit(4), 50), admit(50)])
            .model()
            .preemptions(2)
            .admits(&[1]);
    }
}

#[test]
fn a_lockout_starts_once_and_lets_no_racing_request_through() {
    for kind in Kind::BUILT_IN {
        let lockout = std::time::Duration::from_millis(9 * WINDOW);
        Scenario::new(kind.limit(3).with_lockout(lockout).unwrap())
            .given([0, 10].map(admit))
            .thread([Check(A, 2, 20)])
            .thread([admit(20), admit(21)])
            .model()
            .preemptions(3)
            .preemptions_for(Kind::Log, 2)
            .admits(&[0, 1]);
    }
}

#[test]
fn an_override_loses_no_racing_charge_or_refund_of_a_reserved_key() {
    for kind in Kind::BUILT_IN {
        reserved(kind)
            .thread([Override(A, kind.limit(4), 1)])
            .thread([admit(1), Refund(2, 1)])
            .model()
            .preemptions(3)
            .admits(&[1]);
    }
}

#[test]
fn a_reservation_that_is_still_open_starts_no_lockout() {
    for kind in Kind::BUILT_IN {
        let lockout = std::time::Duration::from_millis(9 * WINDOW);
        // The first reservation gives the key a lineage, so the second is made in place.
        Scenario::new(kind.limit(2).with_lockout(lockout).unwrap())
            .given([Reserve(A, 1, 0), Settle])
            .thread([Reserve(A, 1, 1), Refund(1, 1)])
            .thread([admit(1)])
            .model()
            .preemptions(2)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_key_that_drops_its_lineage_loses_no_racing_reservation() {
    let later = 2 * WINDOW;
    for kind in Kind::BUILT_IN {
        Scenario::new(kind.limit(3))
            .given([Reserve(A, 1, 0), Settle])
            .thread([admit(later)])
            .thread([Reserve(A, 1, later), Refund(1, later)])
            .model()
            .preemptions(2)
            .rewriting()
            .admits(&[2]);
    }
}
