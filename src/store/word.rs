//! The protocol of the fixed window and the token bucket: one word, one compare-and-swap.
//!
//! The word (see [`frame`](super::frame)) holds a whole [`Tally`], so it publishes no other
//! memory and a repeated value is harmless. An admitted request takes effect at its swap, and a
//! denied one at its load, with no write. A swap fails only if another thread's succeeded.

use std::sync::atomic::Ordering::Relaxed;

use super::frame::{Frame, SEALED};
use crate::model::time::Moment;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::{Demand, Ruling};
use crate::sync::{AtomicU64, Backoff};

#[derive(Clone, Copy)]
pub(super) struct Word<'g> {
    pub(super) atomic: &'g AtomicU64,
    pub(super) frame: Frame,
}

impl Word<'_> {
    /// Decides in place, and gives the time it did so. `None` if the state must be rewritten.
    #[inline(always)]
    pub(super) fn decide(
        self,
        counter: &impl Counter,
        clock: impl Fn() -> Moment,
        demand: Demand,
    ) -> Option<(Ruling, Moment)> {
        let backoff = Backoff::new();
        loop {
            let word = self.atomic.load(Relaxed);
            // Read after the load, so that no racing request seems to come from the future.
            let now = clock();
            let (ruling, tally) = counter.assess(self.unpack(word), now, demand);
            if ruling.charged_at.is_none() {
                return Some((ruling, now));
            }
            if word & SEALED != 0 {
                return None;
            }
            let next = self.frame.pack(tally.at, tally.used)?;
            if (self.atomic.compare_exchange(word, next, Relaxed, Relaxed)).is_ok() {
                return Some((ruling, now));
            }
            backoff.spin();
        }
    }

    pub(super) fn read(self) -> Tally {
        self.unpack(self.atomic.load(Relaxed))
    }

    /// Freezes the word.
    pub(super) fn seal(self) {
        self.atomic.fetch_or(SEALED, Relaxed);
    }

    #[inline(always)]
    fn unpack(self, word: u64) -> Tally {
        Tally {
            at: self.frame.time(word),
            used: self.frame.value(word),
        }
    }
}
