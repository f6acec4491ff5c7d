//! The table itself: lookups and admits while segments are rebuilt, split, merged and freed.

use crate::common::scenario::Key::{A, B, D, E};
use crate::common::scenario::Op::{
    Check, Live, Override, Peek, Refund, Reserve, Reset, Sweep, Update,
};
use crate::common::scenario::{Kind, Scenario, WINDOW, admit};

/// A key last used at time 0 may be evicted by now.
const IDLE: u64 = 3 * WINDOW;

/// A full segment, in which one of two units of `A` is spent.
fn full(kind: Kind) -> Scenario {
    Scenario::new(kind.limit(2)).given([admit(0), Check(B, 1, 0), Check(D, 1, 0)])
}

/// Two segments, in which only `A` is not idle.
fn split(kind: Kind) -> Scenario {
    full(kind).given([Check(E, 1, 0), admit(IDLE)])
}

#[test]
fn a_lookup_finds_a_new_key_whole_or_not_at_all() {
    let narrow = Kind::ALL.map(|kind| (kind, Scenario::new(kind.limit(2))));
    let wide = (Kind::Fixed, Scenario::new(Kind::Fixed.limit(2)).wide_keys());
    for (kind, scenario) in narrow.into_iter().chain([wide]) {
        scenario
            .given([admit(0), Check(B, 1, 0), Override(D, kind.limit(3), 0)])
            .thread([Check(D, 1, 1)])
            .thread([Peek(D, 1), Check(D, 1, 2)])
            .model()
            .preemptions(3)
            .admits(&[2]);
    }
}

#[test]
fn a_lookup_passes_a_key_that_is_being_removed() {
    Scenario::new(Kind::Fixed.limit(2))
        .given([admit(0), Check(B, 1, 0)])
        .thread([Reset(A), admit(1)])
        .thread([Check(B, 1, 1), Check(B, 1, 2)])
        .model()
        .preemptions(3)
        .admits(&[2]);
}

#[test]
fn a_segment_grows_without_losing_a_charge() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([Check(B, 1, 1)])
            .thread([admit(1), admit(2)])
            .model()
            .preemptions(3)
            .rewriting()
            .admits(&[2]);
    }
}

#[test]
fn a_segment_splits_without_losing_a_charge_in_either_half() {
    for kind in Kind::ALL {
        full(kind)
            .thread([Check(E, 1, 1)])
            .thread([admit(1), Check(B, 1, 1)])
            .model()
            .preemptions(2)
            .rewriting()
            .admits(&[3]);
    }
}

#[test]
fn two_requests_on_either_side_of_a_move_share_the_last_unit() {
    Scenario::new(Kind::Fixed.limit(2))
        .given([admit(0)])
        .thread([Check(B, 1, 1)])
        .thread([admit(1)])
        .thread([admit(2)])
        .model()
        .preemptions(2)
        .admits(&[2]);
}

#[test]
fn a_request_follows_its_key_through_three_moves() {
    let update = Update(Kind::Bucket.limit(3), 1);
    Scenario::new(Kind::Bucket.limit(2))
        .given([admit(0)])
        .thread(
            [B, D, E]
                .map(|key| Check(key, 1, 1))
                .into_iter()
                .chain([update]),
        )
        .thread([admit(1)])
        .model()
        .preemptions(2)
        .admits(&[4]);
}

#[test]
fn a_ring_moves_while_it_is_written_or_replaced() {
    // The ring has two places, so the second scenario needs a larger one.
    let ring = Scenario::new(Kind::Log.limit(2)).given([0, 10].map(admit));
    for charge in [admit(WINDOW), Reserve(A, 1, WINDOW)] {
        (ring.clone().thread([Check(B, 1, 1)]).thread([charge]))
            .model()
            .preemptions(3)
            .admits(&[2]);
    }
}

#[test]
fn a_refund_follows_its_key_to_another_segment() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([Reserve(A, 2, 0)])
            .thread([Check(B, 1, 0)])
            .thread([Refund(1, 0), admit(0)])
            .model()
            .preemptions(2)
            .admits(&[2]);
    }
}

#[test]
fn segments_merge_without_losing_a_charge() {
    for kind in Kind::ALL {
        split(kind)
            .thread([Sweep(IDLE)])
            .thread([admit(IDLE), admit(IDLE)])
            .model()
            .preemptions(2)
            .rewriting()
            .admits(&[1]);
    }
}

#[test]
fn a_new_key_is_not_lost_in_a_table_that_shrinks_or_is_freed() {
    for idle in [full(Kind::Fixed), split(Kind::Fixed)] {
        idle.thread([Sweep(IDLE)])
            .thread([Check(E, 2, IDLE), Check(E, 1, IDLE)])
            .model()
            .preemptions(2)
            .admits(&[1]);
    }
}

#[test]
fn a_rebuild_converts_keys_to_a_new_policy_without_losing_a_charge() {
    // The update tends the only segment there is.
    for kind in Kind::ALL {
        Scenario::new(kind.limit(3))
            .given([0, 10].map(admit))
            .thread([Update(kind.limit(4), 10)])
            .thread([admit(20)])
            .model()
            .preemptions(2)
            .rewriting()
            .admits(&[1]);
    }
}

#[test]
fn an_update_during_a_split_reaches_every_key() {
    full(Kind::Fixed)
        .thread([Check(E, 1, 1)])
        .thread([Update(Kind::Fixed.limit(1), 1), admit(1)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn upkeep_evicts_and_shrinks_around_a_live_key() {
    for kind in Kind::BUILT_IN {
        Scenario::new(kind.limit(2))
            .given([A, B, D].map(|key| Live(key, 0)))
            .thread([Live(A, IDLE)])
            .thread([Live(A, IDLE), Live(A, IDLE)])
            .model()
            .preemptions(2)
            .admits(&[2]);
    }
}

#[test]
fn a_deadline_never_denies_a_request_that_fits() {
    let spent = Scenario::new(Kind::Log.limit(2)).given([Live(A, 0), Live(A, 10)]);
    (spent.clone().thread([Live(A, 20), Live(A, WINDOW + 10)]))
        .thread([Live(A, WINDOW)])
        .model()
        .preemptions(2)
        .admits(&[2]);
    // In a new segment the same deadline would mean a later time.
    spent
        .given([Live(A, 20)])
        .thread([Live(B, 500)])
        .thread([Live(A, WINDOW)])
        .model()
        .preemptions(2)
        .admits(&[2]);
}

#[test]
fn bare_slots_get_tags_without_losing_a_charge() {
    // Under this limit, keys whose times are so far apart cannot share a base.
    let (most, far) = (u32::MAX / 4 * 3, 1 << 40);
    Scenario::new(Kind::Fixed.limit(u32::MAX))
        .given([admit(0), Check(B, 1, far), Check(D, 1, 0)])
        .thread([Check(E, 1, 1)])
        .thread([Check(A, most, 1), Check(B, most, far), Check(A, most, 1)])
        .model()
        .preemptions(2)
        .rewriting()
        .admits(&[3]);
}

#[test]
fn a_key_changes_its_timeline_without_losing_a_charge() {
    for kind in Kind::BUILT_IN {
        Scenario::new(kind.limit(3))
            .given([Live(A, 0)])
            .thread([admit(0)])
            .thread([Live(A, 0), Check(B, 1, 0)])
            .model()
            .preemptions(2)
            .admits(&[3]);
    }
}
