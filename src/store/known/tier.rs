//! A *tier* is a policy that a request chooses, and that is not a [plan](crate::store::state::plan)
//! because it has another window, or is to come before an override.
//!
//! A key is under the rules of its latest request. When the next names other rules, the key's
//! usage is handed over and the request is decided in one rewrite, so the request is decided by
//! exactly the rules that it named. Nothing is kept for a key but its state, which expires as usual.

use std::sync::Arc;

use crate::model::time::Now;
use crate::store::state::plan::Plan;
use crate::store::state::receipt::{Decided, Receipt};
use crate::store::state::rules::{Handover, Rules};
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::key::HashedKey;
use crate::store::{Pinned, Store};
use crate::strategies::Demand;

/// The limit that a request is to be decided by.
#[derive(Clone, Copy)]
pub(crate) enum Limit<'a> {
    /// The key's override, or else the store's policy.
    Own,
    /// The key's override, or else this.
    Plan(&'a Plan),
    #[allow(dead_code, reason = "only a gate has tiers")]
    Tier(&'a Arc<Rules>),
}

impl<'a> Limit<'a> {
    #[inline(always)]
    pub(crate) fn of(plan: Option<&'a Plan>) -> Self {
        plan.map_or(Self::Own, Self::Plan)
    }

    #[inline(always)]
    pub(crate) fn plan(self) -> Option<&'a Plan> {
        match self {
            Self::Plan(plan) => Some(plan),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn tier(self) -> Option<&'a Arc<Rules>> {
        match self {
            Self::Tier(rules) => Some(rules),
            _ => None,
        }
    }
}

impl View<'_> {
    /// Whether the key is under other rules than the request is to be decided by. An overdraft that
    /// names no tier takes the key as it is, and so does a peek that names no limit.
    #[inline(always)]
    pub(crate) fn is_in_other_tier<R: Receipt>(self, limit: Limit<'_>, demand: Demand) -> bool {
        let leaves_its_tier = match limit {
            Limit::Tier(wanted) => return !Arc::ptr_eq(self.rules(), wanted),
            Limit::Plan(_) => true,
            Limit::Own => demand.spends || R::STARTS_LOCKOUT,
        };
        leaves_its_tier && !R::OVERDRAWS && self.node().is_some_and(|node| node.rules.is_tier)
    }
}

impl<'g> Pinned<'g> {
    /// `None` if the key has been removed.
    #[cold]
    #[inline(never)]
    pub(crate) fn decide_in_new_tier<R: Receipt>(
        self,
        key: &HashedKey,
        entry: Entry<'g>,
        limit: Limit<'_>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        let rules = || {
            let own = limit
                .tier()
                .cloned()
                .or_else(|| self.store.overrides.get(key));
            own.unwrap_or_else(|| self.store.rules())
        };
        let decided = self.move_to(entry, rules, Handover::Carry(now), |usage| {
            usage.decide(limit.plan(), demand, now)
        });
        // Under the new rules the key may expire sooner than its shard expects. If the lock is busy
        // this is skipped, and the key merely stays until upkeep reaches its segment.
        if let Some((mut locked, view)) = self.try_lock(key.shard()).zip(entry.view()) {
            locked.expect_expiry(view.entry.segment, 0);
        }
        decided
    }
}

impl Store {
    /// Forgets the keys that are in a tier, which a change of the store's policy does not reach.
    pub(crate) fn forget_tiers(&self) {
        for key in self.keys().flatten() {
            let is_in_tier = |store: Pinned<'_>| Some(store.find(&key)?.view()?.rules().is_tier);
            if self.pinned(is_in_tier) == Some(true) {
                self.reset(&key);
            }
        }
    }
}
