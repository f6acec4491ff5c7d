//! Keys coming and going: the first insert, eviction and the key cap.

use crate::common::scenario::Key::{A, B, C, D};
use crate::common::scenario::Op::{Check, Peek, Reset, Sweep};
use crate::common::scenario::{Kind, Scenario, WINDOW, admit};

/// A key last used at time 0 may be evicted by now.
const IDLE: u64 = 3 * WINDOW;

/// Which keys are in the table does not depend on the strategy.
fn capped(max_keys: usize) -> Scenario {
    Scenario::new(Kind::Fixed.limit(2)).max_keys(max_keys)
}

#[test]
fn first_requests_share_one_state() {
    for kind in Kind::ALL {
        for limit in [1, 2] {
            Scenario::new(kind.limit(limit))
                .thread([admit(1)])
                .thread([admit(2)])
                .model()
                .admits(&[limit as usize]);
        }
    }
}

#[test]
fn new_keys_of_one_shard_do_not_meet() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(1))
            .thread([admit(1), Check(B, 1, 1)])
            .thread([Check(B, 1, 2), admit(2)])
            .model()
            .preemptions(3)
            .admits(&[2]);
    }
}

#[test]
fn eviction_spares_a_key_that_has_just_been_charged() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(1))
            .given([admit(0)])
            .thread([Sweep(IDLE)])
            .thread([admit(IDLE), admit(IDLE)])
            .model()
            .preemptions(3)
            .admits(&[1]);
    }
}

#[test]
fn eviction_spares_a_ring_that_has_just_been_charged() {
    Scenario::new(Kind::Log.limit(2))
        .given([0, 10].map(admit))
        .thread([Sweep(IDLE)])
        .thread([admit(IDLE)])
        .model()
        .preemptions(3)
        .admits(&[1]);
}

#[test]
fn a_late_request_finds_its_key_whole_or_evicted() {
    for kind in Kind::ALL {
        // The earliest sweep that evicts the key. A later one could evict it a second time.
        let expiry = if kind == Kind::Bucket {
            WINDOW / 2
        } else {
            WINDOW
        };
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([Sweep(expiry + 1_000)])
            .thread([admit(1)])
            .model()
            .preemptions(3)
            .admits(&[1]);
    }
}

#[test]
fn eviction_races_a_rewrite() {
    Scenario::new(Kind::Log.limit(3))
        .given([0, 10].map(admit))
        .thread([Sweep(IDLE)])
        .thread([admit(1 << 40)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[1]);
}

#[test]
fn a_key_is_removed_once() {
    capped(1)
        .given([admit(0)])
        .thread([Sweep(IDLE)])
        .thread([Reset(A)])
        .model()
        .admits(&[0]);
}

#[test]
fn two_shards_do_not_both_take_the_last_place() {
    capped(1)
        .thread([admit(0)])
        .thread([Check(C, 1, 0)])
        .model()
        .admits(&[1]);
}

#[test]
fn one_expired_key_makes_room_for_one_new_key() {
    capped(1)
        .given([admit(0)])
        .thread([Check(B, 1, IDLE)])
        .thread([Check(C, 1, IDLE)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn a_key_that_another_request_adds_is_not_refused_at_the_cap() {
    capped(1)
        .given([admit(0)])
        .thread([Check(C, 1, IDLE)])
        .thread([Check(C, 1, IDLE)])
        .model()
        .preemptions(2)
        .admits(&[2]);
}

#[test]
fn a_new_key_finds_the_room_that_a_sweep_makes() {
    capped(1)
        .given([admit(0)])
        .thread([Sweep(IDLE)])
        .thread([Check(C, 1, IDLE)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn a_key_that_comes_back_to_life_keeps_its_place_or_loses_it_whole() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .max_keys(1)
            .given([admit(0)])
            .thread([admit(IDLE)])
            .thread([Check(C, 1, IDLE)])
            .model()
            .preemptions(2)
            .admits(&[1]);
    }
}

#[test]
fn a_peek_at_the_cap_finds_the_room_that_a_sweep_makes() {
    capped(1)
        .given([admit(0)])
        .thread([Sweep(IDLE)])
        .thread([Peek(C, IDLE)])
        .model()
        .preemptions(2)
        .admits(&[0]);
}

#[test]
fn a_request_that_finds_nothing_to_evict_sees_the_room_that_was_made() {
    // The peek learns that the shard has nothing left to evict, and tells the others.
    capped(1)
        .given([admit(0)])
        .thread([Peek(D, IDLE)])
        .thread([Reset(A)])
        .thread([Check(C, 1, IDLE)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}
