//! What a gate's resource keeps in process beside its main limiter. That limiter owns this state, so
//! that a snapshot of the limiter or its registry includes it, even after the gate is gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::RateLimiter;
use crate::model::key::{Key, KeyRef};
use crate::store::tables::key::{HashedKey, KeyHasher};
use crate::sync::Map;

/// The most overrides that operators can set: for each resource in process, and for each prefix on Redis.
pub(crate) const MAX_OVERRIDES: usize = 100_000;

pub(crate) struct ResourceState {
    hasher: KeyHasher,
    /// What operators have set, as text that the gate reads.
    overrides: Map<HashedKey, Arc<str>>,
    /// The resource's other meters. The lock also serialises changes of overrides.
    meters: Mutex<Vec<RateLimiter>>,
}

impl ResourceState {
    pub(crate) fn new() -> Self {
        Self {
            hasher: KeyHasher::new(),
            overrides: Map::new(),
            meters: Mutex::default(),
        }
    }

    pub(crate) fn meters(&self) -> MutexGuard<'_, Vec<RateLimiter>> {
        self.meters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn may_have_overrides(&self) -> bool {
        self.overrides.has_been_written()
    }

    /// It takes no lock.
    pub(crate) fn override_of(&self, key: KeyRef<'_>) -> Option<Arc<str>> {
        self.overrides.get_with(|| self.hasher.hash(&key))
    }

    /// Sets or clears a key's override. False if a new override would exceed `MAX_OVERRIDES`.
    pub(crate) fn set_override(&self, key: impl Key, text: Option<&str>) -> bool {
        let (key, _turn) = (self.hasher.hash(&key.as_key()), self.meters());
        let has_room = text.is_none()
            || self.overrides.len() < MAX_OVERRIDES
            || self.overrides.get(&key).is_some();
        if has_room {
            self.overrides.set(&key, text.map(Into::into));
        }
        has_room
    }

    #[cfg(feature = "snapshot")]
    pub(crate) fn overrides(&self) -> impl Iterator<Item = (HashedKey, Arc<str>)> {
        (self.overrides.keys().into_iter()).filter_map(|key| Some((key, self.overrides.get(&key)?)))
    }
}

impl RateLimiter {
    /// Set if this is the main limiter of a gate's resource.
    pub(crate) fn resource_state(&self) -> MutexGuard<'_, Option<Arc<ResourceState>>> {
        self.shared
            .resource
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
