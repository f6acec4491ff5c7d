//! A decision on a known key never waits for another thread. The source files that ship are
//! compiled here, unchanged, against a `crate::sync` that can park a thread at any step.

#[path = "../../../src/model/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod model;
#[path = "../../../src/store/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod store;
#[path = "../../../src/strategies/mod.rs"]
#[allow(dead_code, unexpected_cfgs)]
mod strategies;

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "the models use more of it")]
mod common;
mod parking;
mod sync;

use common::clock;
use common::scenario::Key::{A, B, D, E, Whole};
use common::scenario::Op::{
    self, Check, InPlan, Live, Override, Peek, Prepare, Refund, Replace, Reserve, Sweep, Update,
};
use common::scenario::{Kind, Scenario, WINDOW, admit};
use parking::Work::{InPlace, Rewrite};

/// Parks `op` on a key with `room` units left, while two threads ask for more than that.
fn contested(scenario: Scenario, op: Op, room: usize, at: u64) -> Scenario {
    scenario
        .thread([op])
        .thread(vec![admit(at); room])
        .thread([Peek(A, at), admit(at)])
}

fn two_units_left(kind: Kind) -> Scenario {
    Scenario::new(kind.limit(3)).given([admit(0)])
}

#[test]
fn an_admit_holds_nobody_up() {
    for kind in Kind::ALL {
        // Each change to a custom state is a new state, and a log's second entry needs a ring.
        let work = match kind {
            Kind::Custom | Kind::Log => Rewrite,
            Kind::Fixed | Kind::Bucket => InPlace,
        };
        contested(two_units_left(kind), admit(1), 2, 2).never_waits(work, &[2]);
    }
}

#[test]
fn an_admit_that_wraps_a_ring_holds_nobody_up() {
    let full = Scenario::new(Kind::Log.limit(3)).given([0, 20, 40].map(admit));
    contested(full, admit(WINDOW + 20), 2, WINDOW + 21).never_waits(InPlace, &[2]);
}

#[test]
fn an_admit_on_an_open_entry_holds_nobody_up() {
    let open = Scenario::new(Kind::Log.limit(6)).given([0, 1, 2, 3].map(admit));
    for (parked_at, others_at) in [(3, 3), (3, 4), (4, 3)] {
        contested(open.clone(), admit(parked_at), 2, others_at).never_waits(InPlace, &[2]);
    }
}

#[test]
fn an_admit_that_grows_a_ring_holds_nobody_up() {
    for entries in [1, 8] {
        let full = Scenario::new(Kind::Log.limit(entries + 2));
        let full = full.given((0..entries.into()).map(admit));
        contested(full, admit(10), 2, 11).never_waits(Rewrite, &[2]);
    }
}

#[test]
fn an_admit_that_shrinks_a_ring_holds_nobody_up() {
    let large = Scenario::new(Kind::Log.limit(32)).given((0..17).map(admit));
    contested(large, admit(WINDOW + 15), 1, 500).never_waits(Rewrite, &[3]);
}

#[test]
fn an_admit_that_outgrows_a_frame_holds_nobody_up() {
    let (limit, later) = (u32::MAX, 1 << 40);
    for kind in Kind::BUILT_IN {
        let early = Scenario::new(kind.limit(limit)).given([admit(0)]);
        contested(early.clone(), admit(later), 1, 0).never_waits(Rewrite, &[3]);
        contested(early, Check(A, limit - 1, later), 1, later).never_waits(Rewrite, &[2]);
    }
}

#[test]
fn an_admit_that_converts_a_key_after_an_update_holds_nobody_up() {
    for kind in Kind::ALL {
        let updated = two_units_left(kind).given_a_pending_update(kind.limit(4), 0);
        contested(updated, admit(1), 3, 2).never_waits(Rewrite, &[3]);
    }
}

#[test]
fn an_update_holds_nobody_up() {
    for kind in Kind::ALL {
        let update = Update(kind.limit(4), 1);
        contested(two_units_left(kind), update, 2, 2).never_waits(Rewrite, &[2, 3]);
    }
}

#[test]
fn a_replacement_does_not_hold_up_the_whole_resource() {
    // Any other key is evicted, so its next request is one for a new key and takes the lock.
    let whole = Check(Whole, 1, 0);
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([whole.clone()])
            .thread([Replace(kind.limit(1))])
            .thread([whole.clone(), whole.clone()])
            .never_waits(Rewrite, &[1, 2]);
    }
}

#[test]
fn an_override_holds_nobody_up() {
    for kind in Kind::ALL {
        let raise = Override(A, kind.limit(4), 1);
        contested(two_units_left(kind), raise, 2, 2).never_waits(Rewrite, &[2, 3]);
    }
}

#[test]
fn a_refund_holds_nobody_up() {
    for kind in Kind::ALL {
        let reserved = Scenario::new(kind.limit(3)).given([Reserve(A, 2, 0)]);
        let path = if matches!(kind, Kind::Fixed | Kind::Bucket) {
            InPlace
        } else {
            Rewrite
        };
        contested(reserved, Refund(1, 1), 1, 2).never_waits(path, &[1, 2]);
    }
}

#[test]
fn growing_splitting_or_merging_a_segment_holds_nobody_up() {
    let now = 3 * WINDOW;
    for kind in Kind::ALL {
        let alone = Scenario::new(kind.limit(3)).given([admit(now)]);
        contested(alone.clone(), Check(B, 1, now), 2, now).never_waits(Rewrite, &[3]);
        let full = alone.given([Check(B, 1, 0), Check(D, 1, 0)]);
        contested(full.clone(), Check(E, 1, 0), 2, now).never_waits(Rewrite, &[3]);
        let split = full.given([Check(E, 1, 0)]);
        contested(split, Sweep(now), 2, now).never_waits(Rewrite, &[2]);
    }
}

#[test]
fn a_request_that_would_rebuild_a_segment_does_not_wait_for_its_lock() {
    // Five requests on a temporary node call for a rebuild, and so does upkeep that is due.
    let (parked, kind) = (Check(B, 1, 0), Kind::Fixed);
    let outdated = two_units_left(kind).given_a_pending_update(kind.limit(6), 0);
    (outdated.thread([parked.clone()]).thread(vec![admit(1); 6])).never_waits(Rewrite, &[6]);
    let live = Scenario::new(kind.limit(2)).given([Live(A, 0)]);
    (live.thread([parked]).thread([Live(A, 5), Live(A, 5)])).never_waits(Rewrite, &[2]);
}

#[test]
fn an_override_of_a_reserved_key_holds_nobody_up() {
    for kind in Kind::BUILT_IN {
        let reserved = Scenario::new(kind.limit(3)).given([Reserve(A, 2, 0)]);
        contested(reserved, Override(A, kind.limit(4), 1), 1, 2).never_waits(Rewrite, &[1, 2]);
    }
}

#[test]
fn a_plan_holds_nobody_up() {
    for kind in Kind::BUILT_IN {
        let planned = Scenario::new(kind.limit(4)).given([Prepare(kind.limit(5))]);
        let planned = planned.given([0, 10].map(admit));
        contested(planned, InPlan(A, 20), 2, 30).never_waits(InPlace, &[2, 3]);
        contested(two_units_left(kind), Prepare(kind.limit(9)), 2, 2).never_waits(Rewrite, &[2]);
    }
}

#[test]
fn a_key_that_drops_its_lineage_holds_nobody_up() {
    let later = 2 * WINDOW;
    for kind in Kind::BUILT_IN {
        let settled = Scenario::new(kind.limit(3)).given([Reserve(A, 1, 0), Op::Settle]);
        contested(settled, admit(later), 3, later).never_waits(Rewrite, &[3]);
    }
}

#[test]
fn merging_a_ring_at_the_cap_holds_nobody_up() {
    let capped = Scenario::new(Kind::Log.limit(10)).max_bytes(170);
    let full = capped.given((0..8).map(|entry| admit(100 * entry)));
    contested(full, admit(800), 2, 900).never_waits(Rewrite, &[2]);
}
