//! What a request needs to know of a ring's live entries, and adding to them.

use std::cell::Cell;

use super::places::Place;
use super::{BUSY, Head, Ring, Tail};
use crate::store::words::frame::{RetryReason, require};
use crate::store::words::swap::Commit;
use crate::strategies::sliding_log::{Entries, gallop};

/// The live entries at one instant.
pub(crate) struct LiveEntries<'g> {
    ring: Ring<'g>,
    pub(super) head: Head,
    tail: Tail,
    /// Set if a word that was needed had been overwritten.
    is_torn: Cell<bool>,
}

impl<'g> LiveEntries<'g> {
    #[inline(always)]
    pub(super) fn new(ring: Ring<'g>, head: Head, tail: Tail) -> Self {
        let is_torn = Cell::new(false);
        Self {
            ring,
            head,
            tail,
            is_torn,
        }
    }

    /// Fails if a word that an answer needed had been overwritten.
    #[inline(always)]
    pub(crate) fn check_intact(&self) -> Result<(), RetryReason> {
        require(!self.is_torn.get(), RetryReason::LostRace)
    }

    /// Commits a request.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        at: u64,
        cost: u64,
        commit: impl Commit<'g>,
    ) -> Result<(), RetryReason> {
        let Self {
            ring, head, tail, ..
        } = *self;
        let word = ring.frame.pack(at, ring.frame.value(head.newest) + cost);
        let word = word.filter(|_| !ring.places.is_sparse(tail.place, head.place));
        let is_busy = at - ring.frame.time(head.newest) <= BUSY;
        ring.write(
            head,
            tail.place,
            at,
            word.ok_or(RetryReason::NeedsRewrite)?,
            is_busy,
            commit,
        )
    }

    /// Finds the live entry that brings the running total to at least `total`. The caller has ruled
    /// out the first one. `None` if a word was overwritten during the search.
    #[cold]
    #[inline(never)]
    fn search(ring: Ring<'_>, head: Head, tail: Place, total: u64) -> Option<u64> {
        let (places, is_torn) = (ring.places, Cell::new(false));
        let word = |steps| {
            let word = places.load_as_of(head, places.after(tail, steps));
            is_torn.set(is_torn.get() || word.is_none());
            word.unwrap_or(head.newest)
        };
        let steps = gallop(1, places.distance(tail, head.place) - 1, |steps| {
            ring.frame.value(word(steps)) < total
        });
        Some(word(steps + 1)).filter(|_| !is_torn.get())
    }
}

impl Entries for LiveEntries<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.ring.frame.value(self.head.newest) - self.tail.baseline
    }

    #[inline(always)]
    fn newest_at(&self) -> u64 {
        self.ring.frame.time(self.head.newest)
    }

    #[inline(always)]
    fn frees(&self, units: u64) -> u64 {
        let Self {
            ring, head, tail, ..
        } = *self;
        let (first, total) = (tail.first_live, tail.baseline + units);
        if units == 1 || ring.frame.value(first) >= total {
            return ring.frame.time(first);
        }
        let word = Self::search(ring, head, tail.place, total);
        self.is_torn.set(word.is_none());
        ring.frame.time(word.unwrap_or(first))
    }
}
