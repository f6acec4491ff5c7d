//! The store: each key's state, shared between threads. A key and its state lie in the table
//! itself, so that most decisions touch one cache line.
//!
//! From the bottom up:
//!
//! | Files | Job |
//! |---|---|
//! | `frame`, `swap`, `word`, `ring`, `refunds`, `deadline` | Words of state, and the protocols on them |
//! | `rules`, `timeline`, `receipt`, `lockout`, `usage` | A state as a plain value, and what changes it |
//! | `key`, `block`, `node`, `slot`, `segment`, `table` | Where keys and states lie |
//! | `encode`, `entry`, `in_place`, `rewrite`, `tier` | Known keys, with no lock |
//! | `current`, `budget`, `shard`, `eviction`, `rebuild`, `admission` | Adding, evicting and moving keys |
//! | `request`, `group`, `upkeep`, `changes`, `saved` | Requests, and what operators do |

mod admission;
mod block;
mod budget;
mod changes;
mod current;
mod deadline;
mod encode;
mod entry;
mod eviction;
mod frame;
pub(crate) mod group;
mod in_place;
pub(crate) mod key;
pub(crate) mod lockout;
mod node;
mod rebuild;
pub(crate) mod receipt;
mod refunds;
mod request;
mod rewrite;
mod ring;
pub(crate) mod rules;
#[cfg(feature = "snapshot")]
pub(crate) mod saved;
mod segment;
mod shard;
mod slot;
mod swap;
mod table;
mod tier;
mod timeline;
mod upkeep;
mod usage;
mod word;

use std::array;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use self::budget::Budget;
pub use self::budget::WhenFull;
pub(crate) use self::changes::Override;
use self::current::Current;
pub(crate) use self::current::path;
pub(crate) use self::entry::Entry;
use self::key::{HashedKey, KeyHasher, Width};
use self::rules::Rules;
use self::shard::Shard;
use self::table::{Position, Table};
use self::upkeep::Schedule;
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
    shards: [Shard; SHARDS],
    pub(crate) budget: Budget,
    pub(crate) current: Current,
    /// A key's override changes only under the lock of that key's shard.
    overrides: Map<HashedKey, Arc<Rules>>,
    /// Whether any key can be in a [tier](tier).
    has_tiers: AtomicBool,
    /// Serialises changes of policy and of overrides. No request takes it.
    changing: Mutex<()>,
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
        // A process's first pin sets the collector up, which can take milliseconds.
        sync::pinned(|_| ());
        Self {
            hasher: KeyHasher::new(),
            tables: array::from_fn(|_| array::from_fn(|_| Table::new())),
            schedule: Schedule::new(),
            shards: array::from_fn(|_| Shard::new()),
            budget,
            current: Current::new(Arc::new(Rules::for_all(policy)), clock.is_none()),
            clock,
            overrides: Map::new(),
            has_tiers: AtomicBool::new(false),
            changing: Mutex::new(()),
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
    fn pinned_by<'g>(&'g self, guard: &'g Guard) -> Pinned<'g> {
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

    /// As [`find`](Self::find), with the search compiled apart for each width.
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
        &self.store.tables[key.width as usize][shard_of(key)]
    }
}

#[inline(always)]
pub(crate) fn shard_of(key: &HashedKey) -> usize {
    (key.hash >> u32::BITS) as usize % SHARDS
}
