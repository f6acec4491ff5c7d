//! The sliding log's ring. A key's first entry is in its slot. With the second it gets a ring with
//! room for up to eight.

use crate::common::scenario::Key::A;
use crate::common::scenario::Kind::Log;
use crate::common::scenario::Op::{Check, Peek, Reserve, Update};
use crate::common::scenario::{Scenario, WINDOW, admit};

fn three_entries(limit: u32) -> Scenario {
    Scenario::new(Log.limit(limit)).given([0, 10, 20].map(admit))
}

#[test]
fn a_ring_wraps_over_expired_entries() {
    Scenario::new(Log.limit(2))
        .given([0, 10].map(admit))
        .thread([admit(WINDOW + 10), admit(WINDOW + 30)])
        .thread([admit(WINDOW + 20)])
        .model()
        .preemptions(3)
        .in_place()
        .admits(&[2]);
}

#[test]
fn a_full_ring_gives_its_one_expired_place_to_one_request() {
    three_entries(3)
        .thread([admit(WINDOW)])
        .thread([admit(WINDOW + 5)])
        .model()
        .in_place()
        .admits(&[1]);
}

#[test]
fn a_request_that_is_lapped_starts_again() {
    Scenario::new(Log.limit(2))
        .given([0, 10].map(admit))
        .thread([admit(WINDOW)])
        .thread([2, 3, 4].map(|laps| admit(laps * WINDOW)))
        .model()
        .preemptions(2)
        .in_place()
        .admits(&[4]);
}

#[test]
fn a_denial_ignores_words_overwritten_while_it_reads() {
    three_entries(3)
        .thread([Check(A, 3, WINDOW + 5)])
        .thread([admit(WINDOW + 10), admit(WINDOW + 11)])
        .model()
        .preemptions(4)
        .in_place()
        .admits(&[2]);
}

#[test]
fn a_wait_ignores_words_overwritten_while_it_is_sought() {
    three_entries(3)
        .thread([Check(A, 2, 30)])
        .thread([admit(WINDOW + 10), admit(WINDOW + 11)])
        .model()
        .in_place()
        .admits(&[2]);
}

#[test]
fn a_copy_ignores_words_overwritten_while_it_is_made() {
    // The update's upkeep copies the ring to see when it expires, as a request is still writing.
    three_entries(3)
        .thread([Update(Log.limit(4), 20)])
        .thread([admit(WINDOW)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn whoever_sees_an_entry_sees_those_before_it() {
    // The peek counts from the total of the open entry, so it needs that entry's last value.
    three_entries(8)
        .given([admit(20)])
        .thread([Peek(A, WINDOW + 30)])
        .thread([20, 60].map(admit))
        .model()
        .in_place()
        .admits(&[2]);
}

#[test]
fn a_hint_that_leads_to_an_empty_word_is_not_trusted() {
    // The peek can read the tag while it still holds the base, 5, and take that for a place.
    Scenario::new(Log.limit(8))
        .given([admit(5)])
        .thread([admit(10)])
        .thread([Peek(A, 20)])
        .model()
        .preemptions(3)
        .rewriting()
        .admits(&[1]);
}

#[test]
fn a_late_request_goes_after_the_newest_entry() {
    three_entries(5)
        .thread([admit(60)])
        .thread([admit(30), admit(70)])
        .model()
        .preemptions(2)
        .in_place()
        .admits(&[2]);
}

#[test]
fn a_stale_hint_changes_no_decision() {
    // The first thread can write its hints after the second has moved both ends twice.
    three_entries(4)
        .thread([admit(30)])
        .thread([admit(WINDOW), admit(WINDOW + 10)])
        .model()
        .preemptions(3)
        .in_place()
        .admits(&[3]);
}

#[test]
fn requests_of_one_millisecond_share_an_entry() {
    three_entries(5)
        .thread([admit(20), admit(20)])
        .thread([admit(20)])
        .model()
        .preemptions(4)
        .in_place()
        .admits(&[2]);
}

#[test]
fn an_open_entry_is_closed_before_the_next() {
    three_entries(8)
        .given([admit(20)])
        .thread([admit(20)])
        .thread([admit(30)])
        .model()
        .in_place()
        .admits(&[2]);
}

#[test]
fn an_open_entry_is_closed_by_a_seal() {
    // A key's first reservation rewrites its state.
    three_entries(8)
        .given([admit(20)])
        .thread([admit(20)])
        .thread([Reserve(A, 1, 30)])
        .model()
        .preemptions(4)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn a_ring_that_outgrows_its_frame_loses_no_request() {
    // Under this limit, a word has no room for this time.
    let too_late = 1 << 16;
    Scenario::new(Log.limit(u32::MAX))
        .given([0, 20, 40].map(admit))
        .thread([admit(too_late)])
        .thread([admit(too_late - 1)])
        .model()
        .preemptions(3)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn two_requests_grow_a_ring_once() {
    Scenario::new(Log.limit(4))
        .given([admit(0)])
        .thread([admit(20)])
        .thread([admit(30)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn growth_loses_no_request_that_still_fits_in_place() {
    // A request of the same millisecond still fits the slot's one entry.
    Scenario::new(Log.limit(4))
        .given([admit(0)])
        .thread([Check(A, 2, 10)])
        .thread([admit(0)])
        .model()
        .preemptions(4)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn a_ring_grows_again() {
    Scenario::new(Log.limit(9))
        .given((0..8).map(admit))
        .thread([admit(10)])
        .thread([admit(WINDOW)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn shrinking_loses_no_request() {
    // The 17th entry brings room for 32, which is too much once only two entries are live.
    Scenario::new(Log.limit(32))
        .given((0..17).map(|entry| admit(2 * entry)))
        .thread([admit(WINDOW + 30)])
        .thread([admit(500)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[2]);
}

#[test]
fn a_full_ring_that_may_not_grow_loses_no_request() {
    // There are bytes for a first ring, and none for a second.
    Scenario::new(Log.limit(10))
        .max_bytes(170)
        .given((0..8).map(|entry| admit(100 * entry)))
        .thread([admit(800)])
        .thread([Check(A, 2, 900)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[1]);
}

#[test]
fn whoever_finds_a_new_ring_does_not_take_its_hints_for_a_base() {
    Scenario::new(Log.limit(2))
        .given([admit(500)])
        .thread([admit(510)])
        .thread([Peek(A, 520)])
        .model()
        .rewriting()
        .admits(&[1]);
}

#[test]
fn growth_loses_no_request_for_which_an_entry_has_expired() {
    // The later request still finds a place in the old ring. Its entries are closed.
    Scenario::new(Log.limit(10))
        .given((0..8).map(|entry| admit(10 * entry)))
        .thread([admit(80)])
        .thread([admit(WINDOW)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[2]);
}
