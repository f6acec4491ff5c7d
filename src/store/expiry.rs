//! When to look at each key again, so that eviction never scans a table.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;

/// A reminder to examine the keys that have this hash. They do not expire before `at`, unless a
/// policy change or a refund has intervened. Packed, because there is one for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(super) struct Due {
    pub(super) at: u64,
    pub(super) hash: u32,
}

/// Reminders, earliest first. New keys come due in order, which takes constant time.
#[derive(Default)]
struct Schedule {
    in_order: VecDeque<Due>,
    out_of_order: BinaryHeap<Reverse<Due>>,
}

impl Schedule {
    fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    #[inline]
    fn push(&mut self, due: Due) {
        if self.in_order.back().is_none_or(|last| last.at <= due.at) {
            self.in_order.push_back(due);
        } else {
            self.out_of_order.push(Reverse(due));
        }
    }

    #[inline]
    fn earliest(&self) -> u64 {
        let in_order = self.in_order.front().map_or(u64::MAX, |due| due.at);
        in_order.min(self.out_of_order.peek().map_or(u64::MAX, |due| due.0.at))
    }

    fn pop(&mut self) -> Option<Due> {
        let is_sparse = |len: usize, capacity: usize| capacity > 64 && len < capacity / 4;
        if is_sparse(self.in_order.len(), self.in_order.capacity()) {
            self.in_order.shrink_to(2 * self.in_order.len());
        }
        if is_sparse(self.out_of_order.len(), self.out_of_order.capacity()) {
            self.out_of_order.shrink_to(2 * self.out_of_order.len());
        }
        let earliest = self.earliest();
        match self.in_order.front() {
            Some(due) if due.at == earliest => self.in_order.pop_front(),
            _ => self.out_of_order.pop().map(|due| due.0),
        }
    }
}

/// One shard's reminders. Every key that can be evicted has at least one.
#[derive(Default)]
pub(super) struct Reminders {
    trusted: Schedule,
    /// Made before a policy change, so all of them are due.
    outdated: Schedule,
    /// Whether `trusted` is outdated too, and takes its turn when `outdated` runs out.
    distrust_pending: bool,
}

impl Reminders {
    pub(super) fn len(&self) -> usize {
        self.trusted.len() + self.outdated.len()
    }

    #[inline]
    pub(super) fn push(&mut self, due: Due) {
        self.trusted.push(due);
    }

    /// No key has expired before this time.
    #[inline]
    pub(super) fn earliest(&self) -> u64 {
        if self.outdated.len() == 0 {
            self.trusted.earliest()
        } else {
            0
        }
    }

    pub(super) fn pop_due(&mut self, horizon: u64) -> Option<Due> {
        let Some(due) = self.outdated.pop() else {
            return (self.trusted.earliest() <= horizon).then(|| self.trusted.pop())?;
        };
        if self.distrust_pending {
            self.distrust();
        }
        Some(due)
    }

    /// Makes every reminder due, in constant time.
    pub(super) fn distrust(&mut self) {
        self.distrust_pending = self.outdated.len() != 0;
        if !self.distrust_pending {
            self.outdated = mem::take(&mut self.trusted);
        }
    }

    /// Keeps one reminder for each hash that is `in_use`.
    pub(super) fn compact(&mut self, in_use: impl Fn(u32) -> bool) {
        let Self {
            trusted, outdated, ..
        } = mem::take(self);
        let mut hashes: Vec<u32> = [trusted, outdated]
            .into_iter()
            .flat_map(|all| {
                (all.in_order.into_iter()).chain(all.out_of_order.into_iter().map(|due| due.0))
            })
            .map(|due| due.hash)
            .filter(|&hash| in_use(hash))
            .collect();
        hashes.sort_unstable();
        hashes.dedup();
        self.outdated.in_order = hashes.into_iter().map(|hash| Due { at: 0, hash }).collect();
    }
}
