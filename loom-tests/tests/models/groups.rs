//! Several limits on one request, all or nothing.

use crate::common::scenario::Key::{A, B, C, Tenant};
use crate::common::scenario::Op::{Check, ClearOverride, Exempt, Group, Override, Reset, Update};
use crate::common::scenario::{Kind, Scenario};

/// The user has units to spare and the tenant has one, so whoever loses it must roll back.
fn tenant_has_one_unit(user: Kind, user_limit: u32) -> Scenario {
    Scenario::new(user.limit(user_limit))
        .tenant(Kind::Fixed.limit(2))
        .given([Group(&[A, Tenant], 0)])
}

#[test]
fn the_group_that_loses_a_race_leaves_nothing_charged() {
    for kind in Kind::ALL {
        tenant_has_one_unit(kind, 3)
            .thread([Group(&[A, Tenant], 1)])
            .thread([Group(&[A, Tenant], 1)])
            .model()
            .preemptions_for(Kind::Log, 3)
            .admits(&[1]);
    }
}

#[test]
fn one_of_two_groups_gets_the_last_unit_of_every_limit() {
    for kind in Kind::ALL {
        tenant_has_one_unit(kind, 2)
            .thread([Group(&[A, Tenant], 1)])
            .thread([Group(&[A, Tenant], 1)])
            .model()
            .preemptions(3)
            .admits(&[1]);
    }
}

#[test]
fn groups_that_share_one_key_are_charged_whole() {
    for kind in Kind::ALL {
        Scenario::new(kind.limit(2))
            .given([Group(&[A, B, C], 0)])
            .thread([Group(&[A, C], 0)])
            .thread([Group(&[B, C], 0)])
            .model()
            .preemptions_for(Kind::Custom, 4)
            .admits(&[1]);
    }
}

#[test]
fn groups_of_new_keys_leave_nothing_charged() {
    Scenario::new(Kind::Bucket.limit(2))
        .tenant(Kind::Fixed.limit(1))
        .thread([Group(&[A, Tenant], 0)])
        .thread([Group(&[A, Tenant], 0)])
        .model()
        .preemptions(4)
        .admits(&[1]);
}

#[test]
fn a_charge_that_is_rolled_back_can_only_deny_others() {
    for kind in Kind::BUILT_IN {
        tenant_has_one_unit(kind, 2)
            .thread([Group(&[A, Tenant], 0)])
            .thread([Check(Tenant, 1, 0), Group(&[A], 0)])
            .model()
            .preemptions(3)
            .preemptions_for(Kind::Log, 2)
            .excusing_denial_of(1)
            .admits(&[1, 2]);
    }
}

#[test]
fn a_rollback_takes_nothing_from_usage_after_a_reset() {
    tenant_has_one_unit(Kind::Fixed, 3)
        .thread([Group(&[A, Tenant], 0)])
        .thread([Check(Tenant, 1, 0), Reset(A), Check(A, 1, 0)])
        .model()
        .preemptions(2)
        .admits(&[2]);
}

#[test]
fn a_rollback_survives_a_racing_update() {
    tenant_has_one_unit(Kind::Fixed, 3)
        .thread([Group(&[A, Tenant], 0)])
        .thread([Check(Tenant, 1, 0), Update(Kind::Fixed.limit(4), 0)])
        .model()
        .preemptions(2)
        .admits(&[1]);
}

#[test]
fn a_rollback_survives_a_racing_override() {
    tenant_has_one_unit(Kind::Fixed, 3)
        .thread([Group(&[A, Tenant], 0)])
        .thread([Check(Tenant, 1, 0), Override(A, Kind::Fixed.limit(4), 0)])
        .model()
        .preemptions(3)
        .admits(&[1]);
}

#[test]
fn a_rollback_takes_nothing_from_usage_after_an_exemption() {
    tenant_has_one_unit(Kind::Fixed, 3)
        .thread([Group(&[A, Tenant], 0)])
        .thread([
            Check(Tenant, 1, 0),
            Exempt(A),
            ClearOverride(A, 0),
            Check(A, 1, 0),
        ])
        .model()
        .preemptions(2)
        .admits(&[2]);
}
