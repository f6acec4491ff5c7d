//! One shard: a table of keys, and the ledger of what enters and leaves it.
//!
//! Known keys are decided through the table alone, with no lock. Adding or removing a key holds
//! the ledger's lock. That makes "the key is absent" and "nothing later than the floor was
//! evicted" one fact, and lets overrides be looked up once for each key and not for each request.
//!
//! A key is removed by marking its cell gone and then taking it out of the table. A request that
//! meets the mark is one for a new key: it takes the lock and so finds the key absent.

use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::cell::Cell;
use super::expiry::{Due, Reminders};
use super::horizon::Horizon;
use super::probe::{Probe, StoredKey, widen};
use super::rules::Rules;
use crate::sync::{AtomicU64, AtomicUsize, Held, Mutex, MutexGuard, Pinned, Table};

/// A resize retires the old table. Flushing this often frees it soon, at little cost.
const INSERTS_PER_FLUSH: u64 = 1_024;

pub(crate) type Keys<'s> = Pinned<'s, StoredKey, Cell>;

impl Keys<'_> {
    #[inline(always)]
    pub(crate) fn cell(&self, probe: &Probe<'_>) -> Option<Held<'_, Cell>> {
        let (_, cell) = self.find(probe.wide_hash(), |key| probe.matches(key))?;
        Some(cell)
    }
}

pub(super) struct Shard {
    pub(super) table: Table<StoredKey, Cell>,
    membership: CachePadded<Membership>,
}

struct Membership {
    ledger: Mutex<Ledger>,
    /// A copy of [`Reminders::earliest`] that can be read without the lock.
    /// It publishes the population, so whoever finds nothing to evict sees the room that was made.
    earliest_expiry: AtomicU64,
}

pub(super) struct Ledger {
    /// The rules for keys with no override.
    pub(super) rules: Arc<Rules>,
    pub(super) overrides: HashMap<StoredKey, Arc<Rules>>,
    pub(super) horizon: Horizon,
    pub(super) reminders: Reminders,
    pub(super) evictions: u64,
    pub(super) refusals: u64,
    keys: usize,
    most_keys: usize,
    inserts: u64,
}

impl Shard {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        let ledger = Ledger {
            rules,
            overrides: HashMap::new(),
            horizon: Horizon::default(),
            reminders: Reminders::default(),
            evictions: 0,
            refusals: 0,
            keys: 0,
            most_keys: 0,
            inserts: 0,
        };
        Self {
            table: Table::new(),
            membership: CachePadded::new(Membership {
                ledger: Mutex::new(ledger),
                earliest_expiry: AtomicU64::new(u64::MAX),
            }),
        }
    }

    pub(super) fn earliest_expiry(&self) -> u64 {
        self.membership.earliest_expiry.load(Acquire)
    }

    /// `population` counts the keys of all shards.
    #[inline]
    pub(super) fn lock<'s>(&'s self, population: &'s AtomicUsize) -> Locked<'s> {
        // Only a custom strategy can panic here, and it runs between changes to the ledger.
        let mut ledger = (self.membership.ledger.lock()).unwrap_or_else(PoisonError::into_inner);
        if ledger.rules.successor().is_some() {
            ledger.follow_policy();
        }
        Locked {
            ledger,
            earliest_expiry: &self.membership.earliest_expiry,
            population,
        }
    }
}

impl Ledger {
    #[inline]
    pub(super) fn override_for(&self, probe: &Probe<'_>) -> Option<&Arc<Rules>> {
        if self.overrides.is_empty() {
            return None;
        }
        self.overrides.get(&probe.to_stored())
    }

    #[cold]
    fn follow_policy(&mut self) {
        let latest = Arc::clone(self.rules.latest());
        if latest.epoch != self.rules.epoch {
            self.horizon = Horizon::default();
        }
        self.rules = latest;
        self.reminders.distrust();
    }
}

/// A shard whose keys only this thread adds and removes. `keys` is always that shard's table.
pub(super) struct Locked<'s> {
    pub(super) ledger: MutexGuard<'s, Ledger>,
    earliest_expiry: &'s AtomicU64,
    population: &'s AtomicUsize,
}

impl Locked<'_> {
    /// Adds an absent key, which the caller has counted in the population.
    #[inline]
    pub(super) fn insert<'g>(
        &mut self,
        keys: &'g Keys<'_>,
        probe: &Probe<'_>,
        cell: Cell,
        expires_at: u64,
    ) -> Held<'g, Cell> {
        let cell = keys.insert(probe.to_stored(), cell);
        if !probe.is_whole() {
            let (at, hash) = (expires_at, probe.hash());
            self.ledger.reminders.push(Due { at, hash });
            self.ledger.keys += 1;
            if self.ledger.keys > self.ledger.most_keys {
                self.ledger.most_keys = self.ledger.keys;
                keys.grew_to(self.ledger.keys);
            }
        }
        self.ledger.inserts += 1;
        if self.ledger.inserts.is_multiple_of(INSERTS_PER_FLUSH) {
            keys.flush();
        }
        cell
    }

    /// Removes a key whatever its state. False if it was absent.
    pub(super) fn discard(&mut self, keys: &Keys<'_>, probe: &Probe<'_>) -> bool {
        let Some((key, cell)) = keys.find(probe.wide_hash(), |key| probe.matches(key)) else {
            return false;
        };
        cell.discard();
        self.unlink(keys, key);
        self.drop_spare_reminders(keys);
        true
    }

    /// Has a key examined soon, since it may now expire sooner than its reminder says.
    pub(super) fn remind(&mut self, keys: &Keys<'_>, probe: &Probe<'_>) {
        let hash = probe.hash();
        self.ledger.reminders.push(Due { at: 0, hash });
        self.drop_spare_reminders(keys);
    }

    #[inline]
    pub(super) fn has_due(&self, horizon: u64) -> bool {
        self.ledger.reminders.earliest() <= horizon
    }

    /// Acts on at most `budget` reminders that are due, and says how many keys that evicted.
    #[inline]
    pub(super) fn evict(&mut self, keys: &Keys<'_>, horizon: u64, budget: usize) -> usize {
        let mut evicted = 0;
        for _ in 0..budget {
            if !self.has_due(horizon) {
                break;
            }
            if let Some(due) = self.ledger.reminders.pop_due(horizon) {
                evicted += self.examine(keys, due.hash, horizon).0;
            }
        }
        evicted
    }

    /// Renews one reminder that is due, and says whether its key has expired. The key stays.
    pub(super) fn finds_expired(&mut self, keys: &Keys<'_>, horizon: u64) -> bool {
        self.ledger.reminders.pop_due(horizon).is_some_and(|due| {
            let (evicted, next_expiry) = self.examine(keys, due.hash, 0);
            evicted != 0 || next_expiry <= horizon
        })
    }

    /// Evicts the expired keys that have this hash. Gives their number, and when the next expires.
    fn examine(&mut self, keys: &Keys<'_>, hash: u32, horizon: u64) -> (usize, u64) {
        let mut alive = SmallVec::<[&StoredKey; 2]>::new();
        let (mut evicted, mut next) = (0, u64::MAX);
        while let Some((key, cell)) = keys.find(widen(hash), |key| {
            key.hash() == hash && !key.is_whole() && !alive.iter().any(|&seen| ptr::eq(seen, key))
        }) {
            let expires_at = cell.expire(horizon).unwrap_or(0);
            if expires_at <= horizon {
                self.ledger.horizon.floor = self.ledger.horizon.floor.max(expires_at);
                self.unlink(keys, key);
                evicted += 1;
            } else {
                alive.push(key);
                next = next.min(expires_at);
            }
        }
        if !alive.is_empty() {
            self.ledger.reminders.push(Due { at: next, hash });
        }
        self.ledger.evictions += evicted as u64;
        (evicted, next)
    }

    fn unlink(&mut self, keys: &Keys<'_>, key: &StoredKey) {
        keys.remove(key);
        self.ledger.keys -= 1;
        self.population.fetch_sub(1, Relaxed);
    }

    /// Resets leave reminders behind. Dropping them in bulk keeps each at constant cost.
    fn drop_spare_reminders(&mut self, keys: &Keys<'_>) {
        if self.ledger.reminders.len() > 2 * self.ledger.keys + 64 {
            let in_use = |hash| keys.find(widen(hash), |key| key.hash() == hash).is_some();
            self.ledger.reminders.compact(in_use);
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        (self.earliest_expiry).store(self.ledger.reminders.earliest(), Release);
    }
}
