//! An immutable table of resources by id. A change makes a new one.

use std::array;
use std::sync::{Arc, Weak};

use hashbrown::HashTable;

use crate::limiter::{Lease, RateLimiter};
use crate::model::error::Error;
use crate::model::key::Key;
use crate::store::probe::{KeyHasher, StoredKey};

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
    pub(super) fn new() -> Self {
        let empty = Arc::new(HashTable::new());
        Self {
            hasher: KeyHasher::new(),
            sections: array::from_fn(|_| Arc::clone(&empty)),
        }
    }

    /// The resource's limiter, for use while the table is at hand. Do not keep a clone.
    #[inline(always)]
    pub(crate) fn get(&self, id: &str) -> Result<&RateLimiter, Error> {
        let listing = self.listing(id).ok_or_else(|| unknown(id))?;
        Ok(&listing.limiter)
    }

    #[inline(always)]
    pub(crate) fn find(&self, id: &str) -> Option<&RateLimiter> {
        Some(&self.listing(id)?.limiter)
    }

    pub(super) fn handle(&self, id: &str) -> Result<RateLimiter, Error> {
        let lease = self.listing(id).and_then(|listing| listing.lease.upgrade());
        lease.map(Lease::into_handle).ok_or_else(|| unknown(id))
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
    fn listing(&self, id: &str) -> Option<&Listing> {
        let probe = self.hasher.probe(id.as_key());
        self.sections[probe.part(SECTIONS)]
            .find(probe.wide_hash(), |listing| probe.matches(&listing.id))
    }
}

#[cold]
fn unknown(id: &str) -> Error {
    Error::UnknownResource(id.to_owned())
}
