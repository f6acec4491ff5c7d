//! Requests racing on a known key, under every strategy.

use crate::common::scenario::Key::{A, Whole};
use crate::common::scenario::Op::{Check, Peek};
use crate::common::scenario::{Kind, Scenario, WINDOW, admit};

#[test]
fn one_of_two_gets_the_last_unit() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([admit(1)])
            .thread([admit(2)])
            .model()
            .preemptions_for(Kind::Log, 3)
            .admits(&[1]);
    }
}

#[test]
fn two_of_three_get_the_last_two_units() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(5))
            .given([0, 20, 40].map(admit))
            .thread([admit(60)])
            .thread([admit(80)])
            .thread([admit(100)])
            .model()
            .preemptions(2)
            .admits(&[2]);
    }
}

#[test]
fn the_whole_resource_is_counted_exactly() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .thread([Check(Whole, 1, 1), Check(Whole, 1, 2)])
            .thread([Check(Whole, 1, 3)])
            .model()
            .preemptions(3)
            .admits(&[2]);
    }
}

#[test]
fn a_cost_is_charged_whole_or_not_at_all() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(5))
            .given([admit(0)])
            .thread([Check(A, 3, 1)])
            .thread([Check(A, 2, 2), Check(A, 2, 3)])
            .model()
            .preemptions_for(Kind::Log, 2)
            .preemptions_for(Kind::Custom, 4)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_window_rolls_over_once() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(1))
            .given([admit(0)])
            .thread([admit(WINDOW)])
            .thread([admit(WINDOW + 1)])
            .model()
            .admits(&[1]);
    }
}

#[test]
fn a_late_request_does_not_reopen_the_old_window() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([admit(0)])
            .thread([admit(WINDOW / 4)])
            .thread([Check(A, 2, 2 * WINDOW)])
            .model()
            .preemptions_for(Kind::Log, 3)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_denial_reports_what_one_state_gives() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(4))
            .given([Check(A, 2, 0)])
            .thread([Check(A, 4, 100), Check(A, 3, 100)])
            .thread([admit(10), admit(20)])
            .model()
            .preemptions_for(Kind::Log, 3)
            .admits(&[2]);
    }
}

#[test]
fn peeks_never_go_back_and_spend_nothing() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(3))
            .given([admit(0)])
            .thread([Peek(A, 30), Peek(A, 30)])
            .thread([admit(10), admit(20)])
            .model()
            .preemptions_for(Kind::Log, 3)
            .admits(&[2]);
    }
}

#[test]
fn a_word_that_outgrows_its_frame_loses_no_request() {
    // Under this limit, a word has no room for these times.
    for (kind, too_late) in [(Kind::Fixed, 1 << 30), (Kind::Bucket, 1 << 22)] {
        let most = |at| Check(A, u32::MAX / 4 * 3, at);
        let scenario = Scenario::new(kind.limit(u32::MAX))
            .given([admit(0)])
            .thread([most(too_late)]);
        let in_the_old_frame = scenario.clone().thread([most(too_late - 1)]);
        in_the_old_frame.model().rewriting().admits(&[1]);
        let also_outgrowing = scenario.thread([most(too_late + 1)]);
        also_outgrowing
            .model()
            .preemptions(4)
            .rewriting()
            .admits(&[1]);
    }
}
