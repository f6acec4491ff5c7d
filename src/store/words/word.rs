//! The protocol of a state that fits one word: a counter, or a log of at most one entry.
//!
//! The word (see [`frame`](super::frame)) holds the whole state, so it publishes no other memory
//! and a repeated value is harmless. An admitted request takes effect at its compare-and-swap, and
//! a denied one at its load, with no write. A swap fails only if another thread's succeeded.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::frame::{Frame, RetryReason, SEALED, require};
use super::swap::{Commit, Swap};
use crate::model::time::{FRACTION_BITS, Moment, Now};
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{LogSummary, SlidingLog, decision_time, is_same_milli};
use crate::strategies::{Assessment, Demand};
use crate::sync::AtomicU64;

#[derive(Clone, Copy)]
pub(crate) struct Word<'g> {
    pub(crate) atomic: &'g AtomicU64,
    /// What it held when it was loaded.
    pub(crate) seen: u64,
    pub(crate) frame: Frame,
    /// The low bits that a new value keeps. In a slot they are its timeline.
    pub(crate) low_bits: u64,
    /// Never true in a slot, where a state is replaced with no seal.
    pub(crate) is_sealed: bool,
}

/// The value that a word holds for a tally: its amount, and then its fraction of a millisecond.
#[inline(always)]
pub(crate) fn tally_value(tally: Tally, fraction_bits: u32) -> u64 {
    tally.used << fraction_bits | u64::from(tally.at.fraction) << fraction_bits >> FRACTION_BITS
}

impl<'g> Word<'g> {
    /// Loads the word of a counter on the heap.
    #[inline(always)]
    pub(crate) fn on_heap(atomic: &'g AtomicU64, frame: Frame) -> Self {
        let seen = atomic.load(Relaxed);
        Self {
            atomic,
            seen,
            frame,
            low_bits: 0,
            is_sealed: seen & SEALED != 0,
        }
    }

    #[inline(always)]
    pub(crate) fn attempt_counter(
        self,
        counter: &impl Counter,
        now: Now,
        demand: Demand,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let (assessment, tally) = counter.assess(self.tally(counter), now, demand);
        if assessment.charged_at.is_none() {
            return Ok(assessment);
        }
        let value = tally_value(tally, counter.fraction_bits());
        self.charge(
            self.frame.pack_time(tally.at.millis, value),
            assessment,
            commit,
        )
    }

    #[inline(always)]
    pub(crate) fn attempt_log(
        self,
        log: &SlidingLog,
        now: Now,
        demand: Demand,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let newest = self.frame.time(self.seen);
        let at = decision_time(now, newest);
        let is_live = at - newest < log.window;
        let used = if is_live {
            self.frame.value(self.seen)
        } else {
            0
        };
        let entry = LogSummary {
            used,
            awaited_at: newest,
            newest_at: newest,
        };
        let assessment = log.assess(&entry, at, now, demand);
        if assessment.charged_at.is_none() {
            return Ok(assessment);
        }
        require(
            used == 0 || is_same_milli(newest, at),
            RetryReason::NeedsRoom,
        )?;
        let next = self.frame.pack_time(at, used + u64::from(demand.cost));
        self.charge(next, assessment, commit)
    }

    #[inline(always)]
    pub(crate) fn tally(self, counter: &(impl Counter + ?Sized)) -> Tally {
        let (value, fraction_bits) = (self.frame.value(self.seen), counter.fraction_bits());
        let fraction = (value << (FRACTION_BITS - fraction_bits)) as u32;
        let millis = self.frame.time(self.seen);
        Tally {
            at: Moment { millis, fraction },
            used: value >> fraction_bits,
        }
    }

    #[inline]
    pub(crate) fn log(self) -> Log {
        let (at, cost) = (self.frame.time(self.seen), self.frame.value(self.seen));
        let mut log = Log::starting_at(at, 0);
        if cost != 0 {
            log.record(at, cost);
        }
        log
    }

    /// Lets `refund` lower the tally, and gives the units that it returned.
    #[inline(always)]
    pub(crate) fn attempt_refund(
        self,
        counter: &impl Counter,
        refund: impl FnOnce(&mut Tally) -> u32,
    ) -> Result<u32, RetryReason> {
        let mut tally = self.tally(counter);
        let returned = refund(&mut tally);
        let value = tally_value(tally, counter.fraction_bits());
        self.swap_to(self.frame.pack_time(tally.at.millis, value), Swap::make)?;
        Ok(returned)
    }

    /// Freezes a word on the heap. `Acquire` pairs with the swap of each charge, so this thread
    /// also sees the holds that were taken before those.
    pub(crate) fn seal(self) {
        self.atomic.fetch_or(SEALED, Acquire);
    }

    #[inline(always)]
    fn charge(
        self,
        next: Option<u64>,
        assessment: Assessment,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        self.swap_to(next, commit)?;
        Ok(assessment)
    }

    #[inline(always)]
    fn swap_to(self, next: Option<u64>, commit: impl Commit<'g>) -> Result<(), RetryReason> {
        let next = next.filter(|_| !self.is_sealed);
        let swap = Swap {
            atomic: self.atomic,
            old: self.seen,
            new: next.ok_or(RetryReason::NeedsRewrite)? | self.low_bits,
            hints: None,
        };
        require(commit(swap), RetryReason::LostRace)?;
        Ok(())
    }
}
