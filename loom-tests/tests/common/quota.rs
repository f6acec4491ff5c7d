//! A custom strategy, so that the path of user-defined states is checked too.

use crate::model::policy::Policy;
use crate::model::policy::custom::{Strategy, Verdict};

/// `limit` units in a window that opens with a key's first request.
pub(super) struct Quota;

#[derive(Clone, Copy)]
pub(super) struct Spent {
    units: u32,
    since: u64,
    until: u64,
}

impl Strategy for Quota {
    type State = Spent;

    fn decide(
        &self,
        policy: &Policy,
        state: Option<&Spent>,
        now: u64,
        cost: u32,
    ) -> Verdict<Spent> {
        let spent = state.copied().filter(|spent| now < spent.until);
        let mut spent = spent.unwrap_or(Spent {
            units: 0,
            since: now,
            until: now + policy.window_millis(),
        });
        let remaining = policy.limit().saturating_sub(spent.units);
        if cost > remaining {
            return Verdict::Deny {
                remaining,
                retry_at: spent.until,
            };
        }
        spent.units += cost;
        Verdict::Allow {
            remaining: remaining - cost,
            state: spent,
        }
    }

    fn expires_at(&self, _: &Policy, spent: &Spent) -> u64 {
        spent.until
    }

    fn carry_over(&self, _: &Policy, _: &Policy, spent: &Spent, _: u64) -> Option<Spent> {
        Some(*spent)
    }

    fn refund(
        &self,
        _: &Policy,
        spent: &Spent,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Option<(Spent, u32)> {
        let still_counts = spent.since <= charged_at && now < spent.until;
        let returned = if still_counts { units } else { 0 };
        let units = spent.units - returned;
        Some((Spent { units, ..*spent }, returned))
    }
}
