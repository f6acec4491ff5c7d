//! The arithmetic of the exact sliding window, whichever form its log is kept in.
//!
//! A log counts time in *ticks*: a millisecond, followed by [`TICK_BITS`] bits for the steps of
//! 4 µs within it.

use super::{Allowance, Assessment, Demand, denial, no_earlier_than};
use crate::model::decision::Denial;
use crate::model::policy::{MAX_UNIT_MILLIS, Policy};
use crate::model::time::{FRACTION_BITS, Moment, Now};

pub(crate) const TICK_BITS: u32 = 8;

/// The ticks from one millisecond to the next.
pub(crate) const MILLI: u64 = 1 << TICK_BITS;

#[inline(always)]
pub(crate) fn ticks(time: Moment) -> u64 {
    time.millis << TICK_BITS | u64::from(time.fraction >> (FRACTION_BITS - TICK_BITS))
}

/// The entries of a log that count at one time.
pub(crate) trait Entries {
    /// The sum of their costs.
    fn used(&self) -> u64;

    /// The time of the newest. Asked only when there is one.
    fn newest_at(&self) -> u64;

    /// The time of the entry whose expiry, together with all older ones, frees at least `units`.
    /// That number is from 1 to `used`.
    fn frees(&self, units: u64) -> u64;
}

/// All that one request needs to know of a log's entries.
pub(crate) struct LogSummary {
    pub(crate) used: u64,
    /// The time of the entry whose expiry the request waits for.
    pub(crate) awaited_at: u64,
    pub(crate) newest_at: u64,
}

impl Entries for LogSummary {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.used
    }

    #[inline(always)]
    fn newest_at(&self) -> u64 {
        self.newest_at
    }

    #[inline(always)]
    fn frees(&self, _: u64) -> u64 {
        self.awaited_at
    }
}

/// The time at which a request is decided, which is no earlier than the log's floor.
#[inline(always)]
pub(crate) fn decision_time(now: Now, floor: u64) -> u64 {
    no_earlier_than(ticks(now.steady), floor)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlidingLog {
    pub(crate) limit: u64,
    /// In ticks.
    pub(crate) window: u64,
}

impl SlidingLog {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            limit: policy.limit().into(),
            window: policy.window_millis() * MILLI,
        }
    }

    /// The same window, with a plan's limit if there is one.
    #[inline(always)]
    pub(crate) fn under(self, plan: Option<&Allowance>) -> Self {
        let limit = plan.map_or(self.limit, |plan| plan.capacity);
        Self { limit, ..self }
    }

    /// The same window with the largest limit that it allows. No overdraft goes past that.
    pub(crate) fn largest(self) -> Self {
        let limit = (MAX_UNIT_MILLIS as u64 / (self.window >> TICK_BITS)).min(u32::MAX.into());
        Self { limit, ..self }
    }

    /// If a log's times may have been rounded down to milliseconds, its window is one millisecond
    /// longer, so that no entry expires early.
    #[inline(always)]
    pub(crate) fn padded_if(self, is_rounded: bool) -> Self {
        let window = self.window + u64::from(is_rounded) * MILLI;
        Self { window, ..self }
    }

    /// The latest time whose entries no longer count at `at`.
    #[inline(always)]
    pub(crate) fn expired_through(&self, at: u64) -> Option<u64> {
        at.checked_sub(self.window)
    }

    /// The millisecond from which a log decides like an empty one.
    #[inline(always)]
    pub(crate) fn expires_at(&self, newest_at: Option<u64>, floor: u64) -> u64 {
        let last_entry = newest_at.map_or(0, |at| at + self.window);
        last_entry.max(floor).div_ceil(MILLI)
    }

    /// The assessment of a request that is recorded at the time `at`, and leaves `used` units in use.
    /// Its waits count from `start`.
    #[inline(always)]
    pub(crate) fn admit(&self, used: u64, oldest_at: u64, at: u64, start: u64) -> Assessment {
        Assessment {
            denial: None,
            remaining: (self.limit - used) as u32,
            wait_millis: self.wait_for(oldest_at, start),
            reset_millis: (self.window >> TICK_BITS) + at.saturating_sub(start).div_ceil(MILLI),
            charged_at: Some(at >> TICK_BITS),
        }
    }

    /// The milliseconds from `start` until an entry expires.
    #[inline(always)]
    fn wait_for(&self, entry_at: u64, start: u64) -> u64 {
        ((entry_at + self.window).saturating_sub(start) + MILLI - 1) >> TICK_BITS
    }

    /// Decides a request of `now` at the time `at`, given the entries that count then.
    #[inline(always)]
    pub(crate) fn assess(
        &self,
        live: &impl Entries,
        at: u64,
        now: Now,
        demand: Demand,
    ) -> Assessment {
        let (used, cost) = (live.used(), u64::from(demand.cost));
        let start = if now.is_live { at } else { ticks(now.steady) };
        let denial = denial(used, cost, self.limit);
        if demand.spends && denial.is_none() {
            let oldest_at = if used == 0 { at } else { live.frees(1) };
            return self.admit(used + cost, oldest_at, at, start);
        }
        let (mut wait_millis, mut reset_millis) = (0, 0);
        if used != 0 {
            let to_free = match denial {
                Some(Denial::OverLimit) => used + cost - self.limit,
                _ => (used + 1).saturating_sub(self.limit).clamp(1, used),
            };
            wait_millis = self.wait_for(live.frees(to_free), start);
            reset_millis = self.wait_for(live.newest_at(), start);
        }
        Assessment {
            denial,
            remaining: self.limit.saturating_sub(used) as u32,
            wait_millis,
            reset_millis,
            charged_at: None,
        }
    }
}

/// Whether two requests may share an entry, which then expires with the later one.
#[inline(always)]
pub(crate) fn is_same_milli(earlier: u64, later: u64) -> bool {
    earlier ^ later < MILLI
}

/// The last index in `first..=last` at which `holds` is true, given that it is true up to some
/// index and false after. It is taken to hold at `first` and is not asked there.
///
/// The cost grows with the logarithm of the distance from `first`, which is mostly 0 or 1.
#[inline(always)]
pub(crate) fn gallop(first: usize, mut last: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut known = first;
    while known < last {
        let stride = (known - first).max(1).min((last - known).div_ceil(2));
        if holds(known + stride) {
            known += stride;
        } else {
            last = known + stride - 1;
        }
    }
    known
}
