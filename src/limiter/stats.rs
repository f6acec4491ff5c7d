//! Counting decisions without sharing a cache line.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::model::decision::Decision;
use crate::store::Store;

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
    /// Requests of new keys that met the key cap, whether denied or passed untracked.
    pub refused_at_cap: u64,
    /// Keys held now.
    pub live_keys: usize,
    /// Keys evicted because they were idle or their policy was replaced.
    pub evictions: u64,
}

/// Threads with an id below this find their counts by one index.
const INDEXED_THREADS: usize = 32;

/// One thread's count for each class of decision.
#[derive(Default)]
struct Lane(CachePadded<[AtomicU64; Decision::CLASSES]>);

impl Lane {
    #[inline(always)]
    fn count(&self, class: usize) {
        // Only one thread writes here, so no atomic addition is needed.
        let count = &self.0[class];
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Counters {
    indexed: [Lane; INDEXED_THREADS],
    looked_up: ThreadLocal<Lane>,
}

impl Counters {
    /// Counts for a thread that knows its id, which no other live thread has.
    #[inline(always)]
    pub(super) fn count_on(&self, thread_id: usize, decision: &Decision) {
        match self.indexed.get(thread_id) {
            Some(lane) => lane.count(decision.class()),
            None => self.count_class(decision.class()),
        }
    }

    #[inline]
    pub(super) fn count(&self, decision: &Decision) {
        match self.looked_up.get() {
            Some(lane) => lane.count(decision.class()),
            None => self.count_class(decision.class()),
        }
    }

    #[cold]
    #[inline(never)]
    fn count_class(&self, class: usize) {
        self.looked_up.get_or_default().count(class);
    }

    pub(super) fn snapshot(&self, store: &Store) -> Stats {
        let (evictions, refused_at_cap) = store.evictions_and_refusals();
        let mut stats = Stats {
            live_keys: store.len(),
            evictions,
            refused_at_cap,
            ..Stats::default()
        };
        let lanes = self.indexed.iter().chain(self.looked_up.iter());
        for (class, count) in lanes.flat_map(|lane| lane.0.iter().enumerate()) {
            let decision = Decision::of_class(class);
            *match (decision.would_deny(), decision.is_shadow()) {
                (false, _) => &mut stats.allowed,
                (true, false) => &mut stats.denied,
                (true, true) => &mut stats.shadow_denied,
            } += count.load(Relaxed);
        }
        stats
    }
}
