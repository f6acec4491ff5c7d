//! Counting decisions without sharing a cache line.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::model::decision::{Decision, Denial};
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

/// One thread's count for each class of decision.
#[derive(Default)]
pub(super) struct Lane(CachePadded<[AtomicU64; Decision::CLASSES]>);

impl Lane {
    #[inline(always)]
    pub(super) fn count(&self, decision: Decision) -> Decision {
        // Only one thread writes here, so no atomic addition is needed.
        let count = &self.0[decision.class()];
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
        decision
    }
}

#[derive(Default)]
pub(super) struct Counters(ThreadLocal<Lane>);

impl Counters {
    #[inline(always)]
    pub(super) fn count(&self, decision: Decision) -> Decision {
        self.lane().count(decision)
    }

    /// This thread's counts.
    #[inline(always)]
    pub(super) fn lane(&self) -> &Lane {
        self.0.get().unwrap_or_else(|| self.new_lane())
    }

    #[cold]
    #[inline(never)]
    fn new_lane(&self) -> &Lane {
        self.0.get_or_default()
    }

    pub(super) fn snapshot(&self, store: &Store) -> Stats {
        let mut stats = Stats {
            live_keys: store.len(),
            evictions: store.evictions(),
            ..Stats::default()
        };
        for (class, count) in self.0.iter().flat_map(|lane| lane.0.iter().enumerate()) {
            let (decision, count) = (Decision::of_class(class), count.load(Relaxed));
            *match (decision.would_deny(), decision.is_shadow()) {
                (false, _) => &mut stats.allowed,
                (true, false) => &mut stats.denied,
                (true, true) => &mut stats.shadow_denied,
            } += count;
            if decision.is_degraded() || decision.denial() == Some(Denial::KeyCapReached) {
                stats.refused_at_cap += count;
            }
        }
        stats
    }
}
