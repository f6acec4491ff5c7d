//! A shard's lock, and adding and removing keys under it.
//!
//! Known keys are decided with no lock. Whatever changes which keys a table holds, or where, holds
//! its shard's lock. That makes "the key is absent" a stable fact for the holder, and lets
//! overrides be looked up once for each key and not for each request.
//!
//! A key is removed at the swap that marks its state so. A request that meets the mark is one for
//! a new key: it takes the lock and so finds the key absent.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{PoisonError, TryLockError};

use super::budget::extra_slot_bytes;
use crate::store::Pinned;
use crate::store::known::encode::{Destination, Encoded, shared_base};
use crate::store::state::usage::Usage;
use crate::store::tables::directory::{Position, Table};
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::key::{HashedKey, Width};
use crate::store::tables::segment::Segment;
use crate::store::tables::slot::REMOVED;
use crate::sync::{AtomicU64, MIN_SLOTS, Mutex, MutexGuard, SHARDS};

/// The shards share no cache line with the data that requests read. They may share lines with one
/// another, as every insert writes the budget's line anyway.
#[repr(align(64))]
pub(crate) struct Shards(pub(crate) [Shard; SHARDS]);

pub(crate) struct Shard {
    state: Mutex<ShardState>,
    /// No key of the shard expires before this time. It is written under the lock with `Release`,
    /// after the budget has been updated. So a thread that finds nothing left to evict also sees
    /// the room that an earlier eviction made.
    earliest_expiry: AtomicU64,
}

#[derive(Default)]
pub(crate) struct ShardState {
    pub(crate) evictions: u64,
    pub(crate) refusals: u64,
    /// The segment whose turn for upkeep is next: an index into [`Width::ALL`], and a position.
    pub(crate) turn: (u8, Position),
}

impl Shard {
    pub(crate) fn new() -> Self {
        Self {
            state: Mutex::new(ShardState::default()),
            earliest_expiry: AtomicU64::new(u64::MAX),
        }
    }

    pub(crate) fn earliest_expiry(&self) -> u64 {
        self.earliest_expiry.load(Acquire)
    }
}

/// A shard whose tables only this thread changes.
pub(crate) struct Locked<'g> {
    pub(crate) pinned: Pinned<'g>,
    pub(crate) state: MutexGuard<'g, ShardState>,
    pub(crate) shard: usize,
}

// A poisoned lock is safe to use. Only a custom strategy can panic under it, and that never runs
// while a table is half changed.
impl<'g> Pinned<'g> {
    #[inline]
    pub(crate) fn lock(self, shard: usize) -> Locked<'g> {
        let state = self.store.shards.0[shard].state.lock();
        Locked {
            pinned: self,
            state: state.unwrap_or_else(PoisonError::into_inner),
            shard,
        }
    }

    pub(crate) fn try_lock(self, shard: usize) -> Option<Locked<'g>> {
        let state = match self.store.shards.0[shard].state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Locked {
            pinned: self,
            state,
            shard,
        })
    }
}

impl<'g> Locked<'g> {
    #[inline(always)]
    pub(crate) fn table(&self, width: Width) -> &'g Table {
        &self.pinned.store.tables[width as usize][self.shard]
    }

    #[inline(always)]
    pub(crate) fn segment(&self, width: Width, position: Position) -> Option<Segment<'g>> {
        self.table(width).segment(position, self.pinned.guard)
    }

    /// Adds an absent key, which the caller has counted in the budget.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        key: &HashedKey,
        usage: &Usage<'_>,
        expires_at: u64,
    ) -> Entry<'g> {
        let segment = match self.segment(key.width, Position::of(key.hash)) {
            Some(segment) if !segment.is_full() => segment,
            _ => self.segment_with_room(key, usage.floor_millis()),
        };
        let encoded = Encoded::new(usage, Destination::new_slot(segment, usage));
        let (slot, tag) = (
            segment.slot(segment.first_empty_slot(key)),
            encoded.tag(key.shape),
        );
        let state = encoded.state;
        (self.pinned.store.budget).resize(0, extra_slot_bytes(key.width) + state.get().bytes());
        slot.fill(key, tag, state.get().bits());
        state.leak();
        segment.count_key();
        self.expect_expiry(segment, expires_at);
        Entry { segment, slot, tag }
    }

    /// `millis` is the time of the key's state.
    #[cold]
    fn segment_with_room(&mut self, key: &HashedKey, millis: u64) -> Segment<'g> {
        let (width, position) = (key.width, Position::of(key.hash));
        loop {
            match self.segment(width, position) {
                Some(segment) if segment.is_full() => self.make_room(segment, position),
                Some(segment) => return segment,
                None => {
                    let rules = self.pinned.store.rules();
                    let base = shared_base(&rules, millis, millis);
                    let first = Segment::new(&rules, width, base, MIN_SLOTS, 0);
                    (self.table(width)).install(position, &[first], self.pinned.guard);
                }
            }
        }
    }

    /// Removes a key whatever its state. False if it was absent.
    pub(crate) fn discard(&mut self, key: &HashedKey) -> bool {
        let entry = self.pinned.find(key);
        while let Some(view) = entry.and_then(Entry::view) {
            view.seal();
            if let Some(bytes) = self.remove(view) {
                self.pinned.store.budget.remove_keys(1, bytes);
                return true;
            }
        }
        false
    }

    /// Removes a key, unless its sealed state has been replaced since the view was taken. Returns the
    /// extra bytes that the key was charged for. The caller subtracts those bytes and the key from the
    /// budget.
    #[inline]
    pub(crate) fn remove(&mut self, view: View<'g>) -> Option<usize> {
        let segment = view.entry.segment;
        let node_bytes = view.swap_and_retire(REMOVED, self.pinned.guard)?;
        (segment.counts().keys).store(segment.keys() as u32 - 1, Relaxed);
        Some(extra_slot_bytes(segment.width()) + node_bytes)
    }

    /// Notes that a key of this segment may expire as early as `at`.
    #[inline]
    pub(crate) fn expect_expiry(&mut self, segment: Segment<'g>, at: u64) {
        segment.expect_expiry(at);
        if at
            < self.pinned.store.shards.0[self.shard]
                .earliest_expiry
                .load(Relaxed)
        {
            self.set_earliest_expiry(at);
        }
    }

    pub(crate) fn set_earliest_expiry(&mut self, at: u64) {
        (self.pinned.store.shards.0[self.shard].earliest_expiry).store(at, Release);
    }
}
