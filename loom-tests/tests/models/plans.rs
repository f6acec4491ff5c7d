//! Requests that bring a plan. Each must be decided by that one, on all of the key's usage.

use crate::common::scenario::Key::A;
use crate::common::scenario::Op::{InPlan, Override, Prepare, Update};
use crate::common::scenario::{Kind, Scenario, admit};

/// One of the store's two units is spent, and a plan allows three.
fn with_a_plan(kind: Kind) -> Scenario {
    Scenario::new(kind.limit(2)).given([Prepare(kind.limit(3)), admit(0)])
}

#[test]
fn racing_requests_under_two_plans_share_one_count_in_place() {
    for kind in Kind::BUILT_IN {
        (with_a_plan(kind).given([InPlan(A, 10)]))
            .thread([InPlan(A, 20)])
            .thread([admit(20), InPlan(A, 30)])
            .model()
            .preemptions(3)
            .in_place()
            .admits(&[1]);
    }
}

#[test]
fn preparing_a_plan_loses_no_racing_charge() {
    for kind in Kind::BUILT_IN {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([Prepare(kind.limit(300)), InPlan(A, 0)])
            .thread([admit(0)])
            .model()
            .preemptions(2)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_plan_holds_through_an_update_and_yields_to_an_override() {
    let kind = Kind::Bucket;
    for (change, totals) in [
        (Update(kind.limit(1), 1), &[2][..]),
        (Override(A, kind.limit(1), 1), &[0, 1, 2]),
    ] {
        (with_a_plan(kind).thread([change]))
            .thread([InPlan(A, 1), InPlan(A, 1)])
            .model()
            .preemptions(2)
            .admits(totals);
    }
}
