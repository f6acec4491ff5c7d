//! An immutable table of resources by id. A change makes a new one.

use std::array;
use std::sync::{Arc, Weak};

use hashbrown::HashTable;

use crate::limiter::{Lease, RateLimiter};
use crate::model::key::Key;
use crate::store::probe::{KeyHasher, Probe, StoredKey};

/// A change copies one section only, so that adding many resources stays cheap.
const SECTIONS: usize = 64;

#[derive(Clone)]
struct Listing {
    id: StoredKey,
    limiter: RateLimiter,
    lease: Weak<Lease>,
}

#[derive(Clone)]
pub(crate) struct Directory {
    hasher: KeyHasher,
    sections: [Arc<HashTable<Listing>>; SECTIONS],
}

impl Directory {
    pub(super) fn new(hasher: KeyHasher) -> Self {
        let empty = Arc::new(HashTable::new());
        Self {
            hasher,
            sections: array::from_fn(|_| Arc::clone(&empty)),
        }
    }

    /// The resource's limiter, for use while the table is at hand. Do not keep a clone.
    #[cfg(any(feature = "tower", feature = "pingora"))]
    #[inline(always)]
    pub(crate) fn find(&self, id: &str) -> Option<&RateLimiter> {
        self.limiter(&self.hasher.probe(id.as_key()))
    }

    #[inline(always)]
    pub(super) fn limiter(&self, id: &Probe<'_>) -> Option<&RateLimiter> {
        Some(&self.listing(id)?.limiter)
    }

    pub(super) fn lease(&self, id: &Probe<'_>) -> Option<&Weak<Lease>> {
        Some(&self.listing(id)?.lease)
    }

    pub(super) fn insert(&mut self, id: &str, lease: &Arc<Lease>) {
        self.remove(id);
        let probe = self.hasher.probe(id.as_key());
        let listing = Listing {
            id: probe.to_stored(),
            limiter: lease.limiter().clone(),
            lease: Arc::downgrade(lease),
        };
        let section = Arc::make_mut(&mut self.sections[probe.part(SECTIONS)]);
        section.insert_unique(probe.wide_hash(), listing, |listing| listing.id.wide_hash());
    }

    pub(super) fn remove(&mut self, id: &str) {
        let probe = self.hasher.probe(id.as_key());
        let section = Arc::make_mut(&mut self.sections[probe.part(SECTIONS)]);
        if let Ok(entry) =
            section.find_entry(probe.wide_hash(), |listing| probe.matches(&listing.id))
        {
            entry.remove();
        }
    }

    #[inline(always)]
    fn listing(&self, id: &Probe<'_>) -> Option<&Listing> {
        self.sections[id.part(SECTIONS)].find(id.wide_hash(), |listing| id.matches(&listing.id))
    }
}
