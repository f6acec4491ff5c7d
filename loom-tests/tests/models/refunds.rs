//! The list of refunds beside a log's ring.

use crate::common::scenario::Key::A;
use crate::common::scenario::Op::{Check, Override, Peek, Refund, Reserve};
use crate::common::scenario::{Kind, Scenario, WINDOW};

/// Seven of eight units are used, four of them by two reservations. An earlier refund has given
/// the log its list.
fn reserved() -> Scenario {
    let first_refund = [Check(A, 1, 0), Reserve(A, 3, 0), Refund(1, 0)];
    (Scenario::new(Kind::Log.limit(8)).given(first_refund))
        .given([Reserve(A, 2, 10), Reserve(A, 2, 10)])
}

#[test]
fn two_racing_refunds_both_count() {
    let race = reserved().thread([Refund(1, 20)]).thread([Refund(1, 20)]);
    race.model().preemptions(3).admits(&[0]);
}

#[test]
fn a_rewrite_loses_no_racing_refund() {
    reserved()
        .thread([Refund(1, 20)])
        .thread([Override(A, Kind::Log.limit(9), 20)])
        .model()
        .preemptions(2)
        .admits(&[0]);
}

#[test]
fn a_peek_sees_no_charge_without_the_refund_that_made_room_for_it() {
    reserved()
        .thread([Refund(1, 20), Check(A, 1, 20)])
        .thread([Peek(A, 20)])
        .model()
        .preemptions(3)
        .admits(&[1]);
}

#[test]
fn a_refund_expires_with_its_charge() {
    reserved()
        .given([Check(A, 1, WINDOW)])
        .thread([Refund(1, WINDOW)])
        .thread([Peek(A, WINDOW + 10)])
        .model()
        .admits(&[0]);
}

#[test]
fn a_charge_that_is_refunded_in_full_leaves_no_entry() {
    reserved()
        .thread([Refund(2, 20), Refund(2, 20)])
        .thread([Check(A, 4, 20)])
        .model()
        .preemptions(2)
        .admits(&[0, 1]);
}
