//! The limiter behind all its handles.

use super::queues::Queues;
use super::stats::Counters;
use crate::model::decision::{Decision, Denial};
use crate::model::key::KeyRef;
use crate::model::key::owned::OwnedKey;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::tables::key::HashedKey;
use crate::store::{Override, Pinned, Store};
use crate::strategies::Demand;
use crate::sync::pinned;

pub(super) struct LimiterCore {
    pub(super) store: Store,
    pub(super) counters: Counters,
    pub(super) queues: Queues,
    pub(super) name: super::Name,
    /// Tells this limiter's reservations from others.
    pub(super) id: u64,
    /// Set on the limiter that has the name of a gate's resource.
    #[cfg(feature = "http")]
    pub(super) resource: std::sync::Mutex<Option<std::sync::Arc<super::ResourceState>>>,
}

impl LimiterCore {
    #[inline]
    pub(super) fn hash(&self, key: KeyRef<'_>) -> HashedKey {
        self.store.hasher.hash(&key)
    }

    pub(super) fn reset(&self, key: KeyRef<'_>) -> bool {
        let key = self.hash(key);
        let had_state = self.store.reset(&key);
        self.queues.wake(&key);
        had_state
    }

    pub(super) fn update(&self, policy: &Policy, when: When) {
        self.store.update(policy, when);
        self.queues.wake_all();
    }

    pub(super) fn replace(&self, policy: &Policy) {
        self.store.replace(policy);
        self.queues.wake_all();
    }

    pub(super) fn set_override(&self, key: KeyRef<'_>, wanted: Option<Override>, when: When) {
        let key = self.hash(key);
        self.store.set_override(&key, wanted, when);
        self.queues.wake(&key);
    }

    pub(super) fn usage(&self, when: When) -> impl Iterator<Item = (OwnedKey, Decision)> {
        self.store.keys().flatten().filter_map(move |key| {
            let peek = |store: Pinned<'_>| {
                store
                    .decide::<()>(&key, store.find(&key), None, Demand::peek(1), when)
                    .0
            };
            let decision = self.store.pinned(peek).decision;
            (!decision.reset_after().is_zero()).then(|| Some((key.to_owned_key()?, decision)))?
        })
    }

    #[inline]
    pub(super) fn count(&self, decision: &Decision) {
        pinned(|guard| self.counters.count(decision, guard));
    }

    #[cold]
    pub(super) fn time_out_of_range(&self) -> Decision {
        self.store.rules().info.refusal(Denial::TimeOutOfRange)
    }
}
