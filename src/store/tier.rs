//! A *tier* is a policy that a request chooses, whereas an override belongs to a key.
//!
//! A key is under the rules of its latest request. When the next names other rules, the key's
//! usage is handed over and the request is decided in one rewrite, so the request is decided by
//! exactly the rules that it named. Nothing is kept for a key but its state, which expires as usual.

use std::sync::Arc;

use super::entry::{Entry, View};
use super::key::HashedKey;
use super::receipt::{Decided, Receipt};
use super::rules::{Handover, Rules};
use super::{Pinned, Store, shard_of};
use crate::model::time::Now;
use crate::strategies::Demand;

/// The rules that a request names. With `None` it gets the key's override or the store's policy.
pub(crate) type NamedRules<'a> = Option<&'a Arc<Rules>>;

impl View<'_> {
    /// Whether the key is under other rules than the request is to be decided by. A peek or an
    /// overdraft that names no tier takes the key as it is.
    #[inline(always)]
    pub(super) fn is_in_other_tier<R: Receipt>(self, tier: NamedRules<'_>, demand: Demand) -> bool {
        match tier {
            Some(wanted) => !Arc::ptr_eq(self.rules(), wanted),
            None => {
                let is_request = (demand.spends || R::STARTS_LOCKOUT) && !R::OVERDRAWS;
                is_request && self.own().is_some_and(|own| own.rules.is_tier)
            }
        }
    }
}

impl<'g> Pinned<'g> {
    /// `None` if the key has been removed.
    #[cold]
    #[inline(never)]
    pub(super) fn decide_in_new_tier<R: Receipt>(
        self,
        key: &HashedKey,
        entry: Entry<'g>,
        tier: NamedRules<'_>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        let rules = || {
            let own = tier.cloned().or_else(|| self.store.overrides.get(key));
            own.unwrap_or_else(|| self.store.rules())
        };
        let decided = self.move_to(entry, rules, Handover::Carry(now), |usage| {
            usage.decide(demand, now)
        });
        // Under the new rules the key may expire sooner than its shard expects. If the lock is busy
        // this is skipped, and the key merely stays until upkeep reaches its segment.
        if let Some((mut locked, view)) = self.try_lock(shard_of(key)).zip(entry.view()) {
            locked.expect_expiry(view.entry.segment, 0);
        }
        decided
    }
}

impl Store {
    /// Forgets the keys that are in a tier, which a change of the store's policy does not reach.
    pub(super) fn forget_tiers(&self) {
        for key in self.keys().flatten() {
            let is_in_tier = |store: Pinned<'_>| Some(store.find(&key)?.view()?.rules().is_tier);
            if self.pinned(is_in_tier) == Some(true) {
                self.reset(&key);
            }
        }
    }
}
