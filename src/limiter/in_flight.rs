//! A limit on how many requests of each key run at once.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;
use hashbrown::hash_table::{Entry, HashTable};

use crate::model::id::unique_id;
use crate::model::key::Key;
use crate::store::tables::key::{HashedKey, KeyHasher};

const SHARDS: usize = 64;

/// The permit counts of all the limits in the process. Because this table lives for ever, a permit
/// needs no reference count to keep it alive, which saves two of six atomic operations.
static COUNTS: [CachePadded<Mutex<PermitCounts>>; SHARDS] =
    [const { CachePadded::new(Mutex::new(HashTable::new())) }; SHARDS];

/// A key is removed when its count reaches 0.
type PermitCounts = HashTable<(Holder, u32)>;

/// One key of one limit.
#[derive(Clone, Copy)]
struct Holder {
    limit_id: u64,
    key: HashedKey,
}

impl Holder {
    #[inline]
    fn counts(&self) -> MutexGuard<'static, PermitCounts> {
        lock(&COUNTS[(self.key.hash >> u32::BITS) as usize % SHARDS])
    }

    #[inline]
    fn is(&self, (other, _): &(Self, u32)) -> bool {
        self.limit_id == other.limit_id && self.key.matches(&other.key)
    }
}

#[inline]
fn lock(counts: &Mutex<PermitCounts>) -> MutexGuard<'_, PermitCounts> {
    counts.lock().unwrap_or_else(PoisonError::into_inner)
}

fn hash((holder, _): &(Holder, u32)) -> u64 {
    holder.key.hash
}

/// Limits how many requests of each key run at once, in this process.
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
pub struct InFlight {
    id: u64,
    limit: u32,
    hasher: KeyHasher,
}

/// One request's slot in an [`InFlight`], which is freed when this is dropped.
#[must_use = "dropping a permit frees its slot"]
pub struct Permit(Holder);

impl InFlight {
    /// A limit of 0 gives no permit.
    pub fn new(limit: u32) -> Self {
        let (id, hasher) = (unique_id(), KeyHasher::new());
        Self { id, limit, hasher }
    }

    /// A handle to the same permits under another limit.
    pub fn with_limit(&self, limit: u32) -> Self {
        Self {
            limit,
            ..self.clone()
        }
    }

    /// Takes a slot, or returns `None` if the key is at its limit. It does not wait.
    #[inline]
    #[must_use = "dropping a permit frees its slot"]
    pub fn try_acquire(&self, key: impl Key) -> Option<Permit> {
        self.try_acquire_below(key, self.limit)
    }

    /// As [`try_acquire`](Self::try_acquire), under another limit.
    #[inline]
    pub(crate) fn try_acquire_below(&self, key: impl Key, limit: u32) -> Option<Permit> {
        let holder = self.holder(key);
        match (holder.counts()).entry(holder.key.hash, |held| holder.is(held), hash) {
            Entry::Occupied(held) if held.get().1 < limit => held.into_mut().1 += 1,
            Entry::Vacant(place) if limit != 0 => _ = place.insert((holder, 1)),
            _ => return None,
        }
        Some(Permit(holder))
    }

    /// How many permits the key holds.
    pub fn count(&self, key: impl Key) -> u32 {
        let holder = self.holder(key);
        (holder
            .counts()
            .find(holder.key.hash, |held| holder.is(held)))
        .map_or(0, |held| held.1)
    }

    /// The most permits that a key may hold.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// How many keys hold a permit. It looks at every permit in the process.
    pub fn len(&self) -> usize {
        let is_ours = |(holder, _): &&(Holder, u32)| holder.limit_id == self.id;
        (COUNTS
            .iter()
            .map(|counts| lock(counts).iter().filter(is_ours).count()))
        .sum()
    }

    /// Whether no permit is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[cfg(feature = "http")]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline(always)]
    fn holder(&self, key: impl Key) -> Holder {
        let (limit_id, key) = (self.id, self.hasher.hash(&key.as_key()));
        Holder { limit_id, key }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let (holder, mut counts) = (&self.0, self.0.counts());
        if let Ok(mut held) = counts.find_entry(holder.key.hash, |held| holder.is(held)) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
                if let Some(capacity) =
                    super::shrink::shrunk_capacity(counts.len(), counts.capacity())
                {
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
