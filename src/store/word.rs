//! The protocol of the fixed window and the token bucket: one word, one compare-and-swap.
//!
//! The word (see [`frame`](super::frame)) holds a whole [`Tally`], so it publishes no other
//! memory and a repeated value is harmless. An admitted request takes effect at its swap, and a
//! denied one at its load, with no write. A swap fails only if another thread's succeeded.

use std::sync::atomic::Ordering::Relaxed;

use super::frame::{Frame, SEALED, Setback};
use crate::model::time::Moment;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::{Demand, Ruling};
use crate::sync::AtomicU64;

#[derive(Clone, Copy)]
pub(super) struct Word<'g> {
    pub(super) atomic: &'g AtomicU64,
    pub(super) frame: Frame,
}

impl Word<'_> {
    #[inline(always)]
    pub(super) fn attempt<T>(
        self,
        counter: &impl Counter,
        clock: impl Fn() -> Moment,
        demand: Demand,
        finish: impl Fn(Ruling, Moment) -> Result<T, Setback>,
    ) -> Result<T, Setback> {
        let word = self.atomic.load(Relaxed);
        // Read after the load, so that no racing request seems to come from the future.
        let now = clock();
        let (ruling, tally) = counter.assess(self.unpack(word), now, demand);
        if ruling.charged_at.is_none() {
            return finish(ruling, now);
        }
        let next = self.frame.pack_time(tally.at, tally.used);
        let next = next
            .filter(|_| word & SEALED == 0)
            .ok_or(Setback::NeedsRewrite)?;
        match self.atomic.compare_exchange(word, next, Relaxed, Relaxed) {
            // A charge is never a denial. Saying so lets the compiler drop the tests for one.
            Ok(_) => finish(
                Ruling {
                    denial: None,
                    ..ruling
                },
                now,
            ),
            Err(_) => Err(Setback::LostRace),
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
