//! The refunds of a log, kept beside its ring so that a refund need not copy the ring.
//!
//! A ring's words hold running totals, so taking units off one entry would change all later ones.
//! A refund is appended to this list instead. A word of the list (see [`frame`](super::frame))
//! holds the time of the charge and the running total of refunds, and an empty word is 0. The units
//! in use are the ring's, less that total.
//!
//! The next rewrite of the ring takes the refunds off its entries, and starts an empty list. One is
//! forced when the list is full, when a refunded entry expires, or when a wait depends on which
//! entries were refunded. The list is half as long as the ring, so the copying comes to a constant
//! for each refund.
//!
//! # Invariants
//!
//! - The words are written once each, in order. A seal goes in the first empty one.
//! - `earliest` and `latest_in_full` cover a refund before its word is written.
//!
//! # Effect and progress
//!
//! A refund takes effect at the swap that writes its word. A request reads the list before the
//! ring. If it charges nothing, it then checks that the list has not grown. If it is admitted it
//! need not: a refund only makes more room. Every retry follows another thread's successful swap.

use std::cell::Cell;
use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::frame::{Frame, RetryReason, SEALED, rank, require};
use super::ring::{LiveEntries, Ring};
use super::swap::Commit;
use crate::model::time::Now;
use crate::strategies::log::{Log, Refund};
use crate::strategies::sliding_log::{Entries, MILLI, SlidingLog, TICK_BITS};
use crate::strategies::{Assessment, Demand};
use crate::sync::AtomicU64;

pub(crate) struct Refunds {
    /// Where to start looking for the first empty word.
    hint: AtomicU64,
    /// The start of the millisecond of the oldest charge that has a refund here, in ticks.
    earliest: AtomicU64,
    /// The end of the millisecond of the newest charge that was refunded in full, or 0. Only such
    /// a refund can leave an entry empty.
    latest_in_full: AtomicU64,
    words: Box<[AtomicU64]>,
}

/// The end of the list at one instant.
#[derive(Clone, Copy)]
struct End {
    len: usize,
    /// The newest refund, or 0.
    last: u64,
}

impl Refunds {
    pub(crate) fn for_ring_of(places: usize) -> Self {
        let words = iter::repeat_with(|| AtomicU64::new(0));
        Self {
            hint: AtomicU64::new(0),
            earliest: AtomicU64::new(u64::MAX),
            latest_in_full: AtomicU64::new(0),
            words: words.take(places / 2 + 1).collect(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.words)
    }

    /// Decides a request on the ring's entries, less their refunds.
    #[inline(always)]
    pub(crate) fn attempt<'g>(
        &self,
        ring: Ring<'g>,
        log: &SlidingLog,
        now: Now,
        demand: Demand,
        commit: impl Commit<'g>,
    ) -> Result<Assessment, RetryReason> {
        let end = self.end();
        let (window, at) = ring.window(log, now)?;
        let net = NetEntries {
            window: &window,
            refunded: ring.frame.value(end.last),
            earliest: self.earliest.load(Relaxed),
            latest_in_full: self.latest_in_full.load(Relaxed),
            is_exact: Cell::new(true),
        };
        let assessment = log.assess(&net, at, now, demand);
        window.check_intact()?;
        let all_count = log.expired_through(at) < Some(net.earliest);
        require(all_count && net.is_exact.get(), RetryReason::NeedsRewrite)?;
        match assessment.charged_at {
            Some(_) => window.record(at, demand.cost.into(), commit)?,
            None => require(self.ends_at(end), RetryReason::LostRace)?,
        }
        Ok(assessment)
    }

    /// Gives back `units` of a charge in this ring, or none if it has expired.
    #[inline]
    pub(crate) fn refund(
        &self,
        ring: Ring<'_>,
        log: &SlidingLog,
        Refund { charged_at, units }: Refund,
        is_in_full: bool,
        now: Now,
    ) -> Result<u32, RetryReason> {
        let (window, at) = ring.window(log, now)?;
        let (start, end) = (charged_at * MILLI, (charged_at + 1) * MILLI);
        if window.used() == 0 || log.expired_through(at) >= Some(end - 1) {
            return Ok(0);
        }
        // The charge may be just expiring, or older than every entry. Only a rewrite can tell
        // whether it still counts.
        let counts = log.expired_through(at) < Some(start) && window.frees(1) < end;
        require(counts, RetryReason::NeedsRewrite)?;

        if start < self.earliest.load(Relaxed) {
            self.earliest.fetch_min(start, Relaxed);
        }
        if is_in_full && end > self.latest_in_full.load(Relaxed) {
            self.latest_in_full.fetch_max(end, Relaxed);
        }
        let End { len, last } = self.end();
        let total = ring.frame.value(last) + units;
        let word = ring.frame.pack(start.max(ring.frame.base), total);
        let (place, word) = (self.words.get(len).zip(word)).ok_or(RetryReason::NeedsRewrite)?;
        match place.compare_exchange(0, word, Release, Relaxed) {
            Ok(_) => self.hint.store(len as u64 + 1, Release),
            Err(SEALED) => return Err(RetryReason::NeedsRewrite),
            Err(_) => return Err(RetryReason::LostRace),
        }
        Ok(units as u32)
    }

    /// A copy of the ring with the refunds taken off.
    pub(crate) fn read(&self, ring: Ring<'_>, log: &SlidingLog) -> Log {
        loop {
            let end = self.end();
            let mut copy = ring.read(log);
            if self.ends_at(end) {
                // A request that raced a refund may have let the refunded entry expire.
                let oldest = copy
                    .entries()
                    .next()
                    .map_or(0, |entry| entry.at >> TICK_BITS);
                let mut refunds = self.list(end, ring.frame);
                refunds.retain(|refund| refund.charged_at >= oldest);
                copy.take_off(&mut refunds);
                return copy;
            }
        }
    }

    /// Whether an entry of the ring may have nothing left in it.
    pub(crate) fn may_empty_an_entry(&self) -> bool {
        self.latest_in_full.load(Relaxed) != 0
    }

    /// Freezes the list.
    pub(crate) fn seal(&self) {
        while let Some(place) = self.words.get(self.end().len)
            && (place.compare_exchange(0, SEALED, Relaxed, Relaxed)).is_err_and(|w| w != SEALED)
        {
        }
    }

    /// Finds the end of the list. The `Acquire` loads pair with a refund's swap, so this thread
    /// also sees `earliest`, `latest_in_full` and the ring's entry for that refund.
    #[inline(always)]
    fn end(&self) -> End {
        let len = self.hint.load(Acquire) as usize;
        let last = len.checked_sub(1).map_or(0, |index| self.load(index));
        let mut end = End { len, last };
        while let next @ 1.. = self.load(end.len) {
            (end.len, end.last) = (end.len + 1, next);
        }
        end
    }

    #[inline(always)]
    fn ends_at(&self, end: End) -> bool {
        self.load(end.len) == 0
    }

    /// 0 where there is no refund.
    #[inline(always)]
    fn load(&self, index: usize) -> u64 {
        (self.words.get(index)).map_or(0, |word| rank(word.load(Acquire)))
    }

    fn list(&self, end: End, frame: Frame) -> Vec<Refund> {
        let mut before = 0;
        let refund = |index| {
            let word = self.load(index);
            let total = frame.value(word);
            Refund {
                charged_at: frame.time(word) >> TICK_BITS,
                units: total - std::mem::replace(&mut before, total),
            }
        };
        (0..end.len).map(refund).collect()
    }
}

/// The live entries of a ring, less their refunds.
struct NetEntries<'w> {
    window: &'w LiveEntries<'w>,
    refunded: u64,
    earliest: u64,
    latest_in_full: u64,
    /// Cleared if a wait depends on which entries were refunded. The request is then decided by a
    /// rewrite.
    is_exact: Cell<bool>,
}

impl NetEntries<'_> {
    #[inline(always)]
    fn answer(&self, time: u64, is_exact: bool) -> u64 {
        self.is_exact.set(self.is_exact.get() && is_exact);
        time
    }
}

impl Entries for NetEntries<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.window.used().saturating_sub(self.refunded)
    }

    #[inline(always)]
    fn newest_at(&self) -> u64 {
        let time = self.window.newest_at();
        self.answer(time, time >= self.latest_in_full)
    }

    #[inline(always)]
    fn frees(&self, units: u64) -> u64 {
        let time = self.window.frees(units);
        let oldest_is_enough = units == 1 && self.latest_in_full == 0;
        self.answer(time, time < self.earliest || oldest_is_enough)
    }
}
