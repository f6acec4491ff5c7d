//! A limit on how many requests of each key run at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{array, fmt};

use crossbeam_utils::CachePadded;
use hashbrown::hash_table::{Entry, HashTable};

use crate::model::key::Key;
use crate::store::key::{HashedKey, KeyHasher};

const SHARDS: usize = 16;

/// At most so many requests at once for each key, in this process.
///
/// A key takes memory only while it holds a permit. Clones are handles to the same limit.
///
/// ```
/// let slots = ringlimit::InFlight::new(1);
/// let permit = slots.try_acquire("alice").expect("she has none yet");
/// assert!(slots.try_acquire("alice").is_none());
/// drop(permit);
/// assert!(slots.try_acquire("alice").is_some());
/// ```
#[derive(Clone)]
pub struct InFlight(Arc<Inner>);

struct Inner {
    limit: u32,
    hasher: KeyHasher,
    /// A permit holds its shard alone, so that threads share no reference count.
    shards: [Arc<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard(CachePadded<Mutex<Counts>>);

/// No count is 0.
type Counts = HashTable<(HashedKey, u32)>;

fn hash((key, _): &(HashedKey, u32)) -> u64 {
    key.hash
}

/// One request's slot in an [`InFlight`], which is freed when this is dropped.
#[must_use = "dropping a permit frees its slot"]
pub struct Permit {
    shard: Arc<Shard>,
    key: HashedKey,
}

impl InFlight {
    /// A limit of 0 gives no permit.
    pub fn new(limit: u32) -> Self {
        let (hasher, shards) = (KeyHasher::new(), array::from_fn(|_| Arc::default()));
        Self(Arc::new(Inner {
            limit,
            hasher,
            shards,
        }))
    }

    /// A slot, unless the key has all of its own. It does not wait for one.
    #[inline]
    #[must_use = "dropping a permit frees its slot"]
    pub fn try_acquire(&self, key: impl Key) -> Option<Permit> {
        let (key, shard) = self.find(key);
        match shard
            .lock()
            .entry(key.hash, |(held, _)| key.matches(held), hash)
        {
            Entry::Occupied(held) if held.get().1 < self.0.limit => held.into_mut().1 += 1,
            Entry::Vacant(place) if self.0.limit != 0 => _ = place.insert((key, 1)),
            _ => return None,
        }
        let shard = Arc::clone(shard);
        Some(Permit { shard, key })
    }

    /// How many permits the key holds.
    pub fn count(&self, key: impl Key) -> u32 {
        let (key, shard) = self.find(key);
        (shard.lock().find(key.hash, |(held, _)| key.matches(held))).map_or(0, |held| held.1)
    }

    /// The most permits that a key may hold.
    pub fn limit(&self) -> u32 {
        self.0.limit
    }

    /// How many keys hold a permit.
    pub fn len(&self) -> usize {
        self.0.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    /// Whether no permit is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn find(&self, key: impl Key) -> (HashedKey, &Arc<Shard>) {
        let key = self.0.hasher.hash(&key.as_key());
        (
            key,
            &self.0.shards[(key.hash >> u32::BITS) as usize % SHARDS],
        )
    }
}

impl Shard {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.shard.lock();
        if let Ok(mut held) = counts.find_entry(self.key.hash, |(held, _)| self.key.matches(held)) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
                if let Some(capacity) = super::shrunk_capacity(counts.len(), counts.capacity()) {
                    counts.shrink_to(capacity, hash);
                }
            }
        }
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight")
            .field("limit", &self.limit())
            .field("len", &self.len())
            .finish()
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
