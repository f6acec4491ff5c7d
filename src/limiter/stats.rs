//! Counting decisions without sharing a cache line.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;

use crate::model::decision::Decision;
use crate::model::id::unique_id;
use crate::store::Store;
use crate::sync::Guard;

/// What a limiter has done since it was made. Peeks are not counted.
///
/// Each request counts in exactly one of `allowed`, `denied` and `shadow_denied`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that the policy passed.
    pub allowed: u64,
    /// Requests that were denied, for any reason.
    pub denied: u64,
    /// Requests that passed only because the policy is in shadow mode.
    pub shadow_denied: u64,
    /// Requests of new keys that met `max_keys` or `max_bytes`, whether denied or passed untracked.
    pub refused_at_cap: u64,
    /// Keys held now.
    pub live_keys: usize,
    /// The bytes that those keys count for against [`max_bytes`](crate::Builder::max_bytes).
    pub live_bytes: usize,
    /// Keys evicted because they were idle or their policy was replaced.
    pub evictions: u64,
}

/// Counts are allocated for this many threads at a time, when the first of them needs its own.
const THREADS_PER_GROUP: usize = 8;

/// In this many groups, each thread has counts of its own. All further threads share one more group, so
/// that a limiter stays small however many threads use it.
const OWN_GROUPS: usize = 8;

/// Counts of allowed, denied and shadow-denied requests, on a cache line of their own.
#[derive(Default)]
#[repr(align(64))]
struct ThreadCounts([AtomicU64; 3]);

pub(crate) struct Counters {
    groups: [OnceBox<[ThreadCounts; THREADS_PER_GROUP]>; OWN_GROUPS + 1],
    start: Mutex<Start>,
}

/// The moment from which a limiter counts.
struct Start {
    /// A number that no other start of any limiter has.
    id: u64,
    totals: Stats,
}

impl Counters {
    pub(crate) fn new() -> Self {
        let (id, totals) = (unique_id(), Stats::default());
        Self {
            groups: Default::default(),
            start: Mutex::new(Start { id, totals }),
        }
    }

    #[inline(always)]
    pub(crate) fn count(&self, decision: &Decision, guard: &Guard) {
        match decision.would_deny() {
            false => self.add(0, guard),
            true => self.add(1 + usize::from(decision.is_shadow()), guard),
        }
    }

    #[inline(always)]
    fn add(&self, outcome: usize, guard: &Guard) {
        let thread = guard.thread_index();
        match self.groups[..OWN_GROUPS]
            .get(thread / THREADS_PER_GROUP)
            .and_then(OnceBox::get)
        {
            Some(group) => {
                // Only one thread writes here, so no atomic addition is needed.
                let count = &group[thread % THREADS_PER_GROUP].0[outcome];
                count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
            }
            None => self.count_slowly(thread, outcome),
        }
    }

    #[cold]
    #[inline(never)]
    fn count_slowly(&self, thread: usize, outcome: usize) {
        let group =
            self.groups[(thread / THREADS_PER_GROUP).min(OWN_GROUPS)].get_or_init(Box::default);
        group[thread % THREADS_PER_GROUP].0[outcome].fetch_add(1, Relaxed);
    }

    /// The statistics, and the id of the start that they count from.
    pub(super) fn snapshot(&self, store: &Store) -> (Stats, u64) {
        let start = self.start();
        let (now, then) = (self.totals(store), start.totals);
        let stats = Stats {
            allowed: now.allowed - then.allowed,
            denied: now.denied - then.denied,
            shadow_denied: now.shadow_denied - then.shadow_denied,
            refused_at_cap: now.refused_at_cap - then.refused_at_cap,
            evictions: now.evictions - then.evictions,
            ..now
        };
        (stats, start.id)
    }

    /// Counts from 0 again.
    pub(super) fn restart(&self, store: &Store) {
        let mut start = self.start();
        (start.id, start.totals) = (unique_id(), self.totals(store));
    }

    /// `others`, with its allowed, denied and shadow-denied counts replaced by those counted here.
    pub(crate) fn with_outcomes(&self, others: Stats) -> Stats {
        let group = || self.groups.iter().filter_map(OnceBox::get).flatten();
        let total = |outcome: usize| group().map(|counts| counts.0[outcome].load(Relaxed)).sum();
        Stats {
            allowed: total(0),
            denied: total(1),
            shadow_denied: total(2),
            ..others
        }
    }

    fn totals(&self, store: &Store) -> Stats {
        let (evictions, refused_at_cap) = store.evictions_and_refusals();
        self.with_outcomes(Stats {
            refused_at_cap,
            live_keys: store.budget.keys(),
            live_bytes: store.budget.bytes(),
            evictions,
            ..Stats::default()
        })
    }

    fn start(&self) -> MutexGuard<'_, Start> {
        self.start.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
