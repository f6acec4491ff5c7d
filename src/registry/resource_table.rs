//! An immutable table of resources by id. A change makes a new one.

use std::array;
use std::sync::{Arc, Weak};

use hashbrown::HashTable;

use crate::limiter::{Lease, RateLimiter};
use crate::model::key::Key;
use crate::store::tables::key::{HashedKey, KeyHasher};

/// The table is split into sections, and a change copies only one of them. That keeps adding many
/// resources cheap.
const SECTIONS: usize = 64;

#[derive(Clone)]
struct TableEntry {
    id: HashedKey,
    limiter: RateLimiter,
    lease: Weak<Lease>,
}

#[derive(Clone)]
pub(crate) struct ResourceTable {
    hasher: KeyHasher,
    sections: [Arc<HashTable<TableEntry>>; SECTIONS],
}

impl ResourceTable {
    pub(super) fn new() -> Self {
        let empty = Arc::new(HashTable::new());
        Self {
            hasher: KeyHasher::new(),
            sections: array::from_fn(|_| Arc::clone(&empty)),
        }
    }

    /// The resource's limiter. This handle has no lease, so a clone of it must not be kept.
    #[inline(always)]
    pub(crate) fn find(&self, id: &str) -> Option<&RateLimiter> {
        Some(&self.entry(id)?.limiter)
    }

    pub(super) fn lease(&self, id: &str) -> Option<&Weak<Lease>> {
        Some(&self.entry(id)?.lease)
    }

    /// The id must not be in the table yet.
    pub(super) fn insert(&mut self, id: &str, lease: &Arc<Lease>) {
        let key = self.hasher.hash(&id.as_key());
        let entry = TableEntry {
            id: key,
            limiter: lease.limiter().clone(),
            lease: Arc::downgrade(lease),
        };
        let section = Arc::make_mut(&mut self.sections[section_of(&key)]);
        section.insert_unique(key.hash, entry, |entry| entry.id.hash);
    }

    pub(super) fn remove(&mut self, id: &str) {
        let key = self.hasher.hash(&id.as_key());
        let section = Arc::make_mut(&mut self.sections[section_of(&key)]);
        if let Ok(entry) = section.find_entry(key.hash, |entry| key.matches(&entry.id)) {
            entry.remove();
        }
    }

    #[inline(always)]
    fn entry(&self, id: &str) -> Option<&TableEntry> {
        self.hasher.with_hashed(
            &id.as_key(),
            #[inline(always)]
            |id| {
                self.sections[section_of(&id)].find(
                    id.hash,
                    #[inline(always)]
                    |entry| id.matches(&entry.id),
                )
            },
        )
    }
}

/// Uses the middle bits of the hash, because a `HashTable` uses both ends.
#[inline(always)]
fn section_of(id: &HashedKey) -> usize {
    (id.hash >> 32) as usize % SECTIONS
}
