//! The limiter behind all its handles.

use std::sync::Arc;

use super::RateLimiter;
use super::stats::Counters;
use crate::model::decision::{Decision, Denial};
use crate::model::key::KeyRef;
use crate::model::time::When;
use crate::store::key::HashedKey;
use crate::store::{Override, Store};
use crate::sync::pinned;

pub(super) struct Shared {
    pub(super) store: Store,
    pub(super) counters: Counters,
    pub(super) name: Box<str>,
    /// Tells this limiter's reservations from others.
    pub(super) id: u64,
}

impl Shared {
    #[inline]
    pub(super) fn hash(&self, key: KeyRef<'_>) -> HashedKey {
        self.store.hasher.hash(&key)
    }

    pub(super) fn reset(&self, key: KeyRef<'_>) -> bool {
        self.store.reset(&self.hash(key))
    }

    pub(super) fn set_override(&self, key: KeyRef<'_>, wanted: Option<Override>, when: When) {
        self.store.set_override(&self.hash(key), wanted, when);
    }

    pub(super) fn count(&self, decision: &Decision) {
        pinned(|guard| self.counters.count(decision, guard));
    }

    #[cold]
    pub(super) fn time_out_of_range(&self) -> Decision {
        self.store.rules().info.refusal(Denial::TimeOutOfRange)
    }
}

/// Frees a limiter's keys when its last user is gone. A registry needs this because an idle
/// thread's cached resource table keeps the limiter itself alive.
pub(crate) struct Lease(RateLimiter);

impl Lease {
    pub(crate) fn new(limiter: RateLimiter) -> Arc<Self> {
        Arc::new(Self(limiter))
    }

    /// The limiter, as a handle that does not keep its keys.
    pub(crate) fn limiter(&self) -> &RateLimiter {
        &self.0
    }

    pub(crate) fn into_handle(self: Arc<Self>) -> RateLimiter {
        RateLimiter {
            shared: Arc::clone(&self.0.shared),
            _lease: Some(self),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0.shared) > 1 {
            self.0.replace(self.0.policy());
        }
    }
}
