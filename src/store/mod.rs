//! The store: each key's state, shared between threads. A key and its state lie in the table
//! itself, so that most decisions touch one cache line.
//!
//! From the bottom up:
//!
//! | Folder | Job |
//! |---|---|
//! | `words` | Words of state, and the protocols on them |
//! | `state` | A state as a plain value, the rules that it is under, and what changes it |
//! | `tables` | Where keys and states lie |
//! | `known` | Deciding on a known key, and changing its state, with no lock |
//! | `shards` | Adding, evicting and moving keys, under a shard's lock |
//! | `calls` | Requests, and what operators do |

pub(crate) mod calls;
mod known;
mod shards;
pub(crate) mod state;
pub(crate) mod tables;
mod words;

use std::array;
use std::sync::Arc;

use self::calls::changes::Changes;
pub(crate) use self::calls::changes::Override;
use self::calls::current::Current;
pub(crate) use self::calls::request::by_path;
use self::calls::upkeep::Schedule;
pub(crate) use self::known::path;
pub(crate) use self::shards::budget::Budget;
pub use self::shards::budget::WhenFull;
use self::shards::shard::{Shard, Shards};
use self::state::rules::Rules;
use self::tables::directory::{Position, Table};
pub(crate) use self::tables::entry::Entry;
use self::tables::key::{HashedKey, KeyHasher, Width};
pub(crate) use self::words::frame::RetryReason;
use crate::model::key::KeyRef;
use crate::model::manual_clock::ManualClock;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::sync::{self, Guard, Map, Mutex, SHARDS};

pub(crate) struct Store {
    pub(crate) hasher: KeyHasher,
    /// Indexed by width, and then by shard. They are kept apart from the locks, so that taking a
    /// lock does not evict them from other cores' caches.
    tables: [[Table; SHARDS]; Width::ALL.len()],
    schedule: Schedule,
    shards: Shards,
    pub(crate) budget: Budget,
    pub(crate) current: Current,
    /// A key's override changes only under the lock of that key's shard.
    overrides: Map<HashedKey, Arc<Rules>>,
    /// Serialises changes of policy and of overrides. No request takes it.
    changing: Mutex<Changes>,
    /// If set, it is used in place of the live clock.
    pub(crate) clock: Option<ManualClock>,
}

/// A store together with a guard, which keeps all that this thread finds in it from being freed.
#[derive(Clone, Copy)]
pub(crate) struct Pinned<'g> {
    store: &'g Store,
    pub(crate) guard: &'g Guard,
}

impl Store {
    pub(crate) fn new(policy: Policy, budget: Budget, clock: Option<ManualClock>) -> Self {
        Self {
            hasher: KeyHasher::new(),
            tables: array::from_fn(|_| array::from_fn(|_| Table::new())),
            schedule: Schedule::new(),
            shards: Shards(array::from_fn(|_| Shard::new())),
            budget,
            current: Current::new(Arc::new(Rules::for_all(policy, None)), clock.is_none()),
            clock,
            overrides: Map::new(),
            changing: Mutex::new(Changes::default()),
        }
    }

    #[inline(always)]
    pub(crate) fn pinned<T>(&self, work: impl FnOnce(Pinned<'_>) -> T) -> T {
        sync::pinned(
            #[inline(always)]
            |guard| work(self.pinned_by(guard)),
        )
    }

    #[inline(always)]
    pub(crate) fn pinned_by<'g>(&'g self, guard: &'g Guard) -> Pinned<'g> {
        Pinned { store: self, guard }
    }

    /// With a manual clock, turns a live request into one at that clock's time.
    #[inline(always)]
    fn resolve(&self, when: When) -> When {
        match (&self.clock, when) {
            (Some(clock), When::Live) => When::At(clock.millis()),
            _ => when,
        }
    }

    /// The rules for keys with no override.
    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.current.get()
    }

    pub(crate) fn policy(&self) -> Policy {
        (self.rules().policy.clone()).expect("only an override is an exemption")
    }

    /// How many keys have been evicted, and how many requests have met the cap.
    pub(crate) fn evictions_and_refusals(&self) -> (u64, u64) {
        self.pinned(|store| {
            (0..SHARDS).fold((0, 0), |(evictions, refusals), shard| {
                let state = &store.lock(shard).state;
                (evictions + state.evictions, refusals + state.refusals)
            })
        })
    }
}

impl Drop for Store {
    /// Memory that the store has retired keeps its rules alive, and with them any custom strategy.
    /// So it is freed now if that is possible.
    fn drop(&mut self) {
        sync::try_reclaim();
    }
}

impl<'g> Pinned<'g> {
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn find(self, key: &HashedKey) -> Option<Entry<'g>> {
        // SAFETY: a table is chosen by width, both here and when a segment is put in it.
        unsafe { self.table(key).find(key, self.guard) }
    }

    /// As [`find`](Self::find), with the search compiled separately for each width.
    #[inline(always)]
    pub(crate) fn find_key(self, key: &KeyRef<'_>) -> Option<Entry<'g>> {
        self.store.hasher.with_hashed(
            key,
            #[inline(always)]
            |key| self.find(&key),
        )
    }

    /// Starts loading the slot at which the search for a key begins.
    #[inline(always)]
    pub(crate) fn prefetch_slot(self, key: &KeyRef<'_>) {
        self.store.hasher.with_hashed(
            key,
            #[inline(always)]
            |key| {
                if let Some(segment) = self.table(&key).segment(Position::of(key.hash), self.guard)
                {
                    segment.prefetch(&key);
                }
            },
        );
    }

    #[inline(always)]
    fn table(self, key: &HashedKey) -> &'g Table {
        &self.store.tables[key.width as usize][key.shard()]
    }
}
