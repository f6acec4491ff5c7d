//! A sliding log that one thread owns. Times are [ticks](super::sliding_log).

use smallvec::SmallVec;

use super::sliding_log::{
    Entries, MILLI, SlidingLog, TICK_BITS, decision_time, gallop, is_same_milli,
};
use super::{Assessment, Demand};
use crate::model::time::Now;

/// The requests admitted in one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogEntry {
    /// The time of the newest of them.
    pub(crate) at: u64,
    /// The running total of cost, up to and including this entry.
    pub(crate) total: u64,
}

/// Units to give back of a charge that was made in one millisecond.
pub(crate) struct Refund {
    pub(crate) charged_at: u64,
    pub(crate) units: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// No request is decided before this time. It is never earlier than the newest entry.
    floor: u64,
    /// See [`SlidingLog::padded_if`].
    pub(crate) is_rounded: bool,
    /// The running total before the first entry that is kept.
    baseline: u64,
    /// How many of the first `entries` have expired. They are removed together when room is needed.
    dropped: usize,
    entries: SmallVec<[LogEntry; 10]>,
}

impl Log {
    #[inline]
    pub(crate) fn starting_at(floor: u64, room: usize) -> Self {
        Self {
            floor,
            entries: SmallVec::with_capacity(room),
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn floor(&self) -> u64 {
        self.floor
    }

    pub(crate) fn raise_floor(&mut self, at: u64) {
        self.floor = self.floor.max(at);
    }

    /// The entries, oldest first, with totals that count from 0.
    #[inline]
    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = LogEntry> + ExactSizeIterator {
        self.kept().entries.iter().map(|entry| LogEntry {
            at: entry.at,
            total: entry.total - self.baseline,
        })
    }

    /// Records `cost` at a time no earlier than the newest entry.
    #[inline]
    pub(crate) fn record(&mut self, at: u64, cost: u64) {
        self.raise_floor(at);
        match self.entries[self.dropped..].last_mut() {
            Some(newest) if is_same_milli(newest.at, at) => {
                (newest.at, newest.total) = (at, newest.total + cost);
            }
            newest => {
                let total = newest.map_or(self.baseline, |newest| newest.total) + cost;
                self.entries.push(LogEntry { at, total });
            }
        }
    }

    #[inline(always)]
    pub(crate) fn decide(&mut self, log: &SlidingLog, now: Now, demand: Demand) -> Assessment {
        let at = decision_time(now, self.floor);
        let live = self.live_at(log, at);
        let assessment = (log.padded_if(self.is_rounded)).assess(&live, at, now, demand);
        if assessment.charged_at.is_some() {
            self.keep_only(live.entries.len(), live.baseline);
            self.record(at, demand.cost.into());
        }
        assessment
    }

    /// Records `units` whether or not they fit, up to the [largest](SlidingLog::largest) limit.
    pub(crate) fn overdraw(&mut self, log: &SlidingLog, now: Now, units: u32) {
        let at = decision_time(now, self.floor);
        self.drop_expired(log, at);
        let room = log.largest().limit.saturating_sub(self.kept().used());
        let units = room.min(units.into());
        if units != 0 {
            self.record(at, units);
        }
    }

    /// The units that count.
    #[cfg(any(feature = "http", feature = "redis", feature = "snapshot"))]
    pub(crate) fn used(&self, log: &SlidingLog, now: Now) -> u64 {
        self.live_at(log, decision_time(now, self.floor)).used()
    }

    /// Forgets for good what has expired at `at`.
    pub(crate) fn drop_expired(&mut self, log: &SlidingLog, at: u64) {
        let live = self.live_at(log, self.floor.max(at));
        self.keep_only(live.entries.len(), live.baseline);
    }

    /// Merges entries until at most `most` are left, or one. Each joins a later one, so nothing
    /// expires early. The entries that merge lie in one fixed span of time, so merging again never
    /// delays them by more than that span.
    pub(crate) fn coarsen(&mut self, log: &SlidingLog, most: usize) {
        self.drop_expired(log, 0);
        self.entries.drain(..std::mem::take(&mut self.dropped));
        // A window that is `n` spans long can overlap `n + 1` spans.
        let spans = most.saturating_sub(1) as u64;
        let span_of = |entry: &LogEntry| match spans {
            0 => 0,
            _ => entry.at / (log.window + MILLI).div_ceil(spans),
        };
        self.entries.dedup_by(|later, earlier| {
            let merges = span_of(later) == span_of(earlier);
            if merges {
                *earlier = *later;
            }
            merges
        });
    }

    /// Takes a refund off its entry, if the charge still counts. The log has had this window since
    /// the millisecond `since`.
    pub(crate) fn refund(&mut self, log: &SlidingLog, refund: Refund, since: u64, now: Now) -> u32 {
        let at = decision_time(now, self.floor);
        let (live, start) = (self.live_at(log, at), refund.charged_at << TICK_BITS);
        let has_its_entry = (live.entries.first()).is_some_and(|oldest| oldest.at < start + MILLI);
        // Its entry may have merged into a later one. But a charge from under a shorter window may
        // have expired for good, though this window would hold it.
        let is_in_window = refund.charged_at >= since && log.expired_through(at) < Some(start);
        if !has_its_entry && !is_in_window {
            return 0;
        }
        self.take_off(&mut [refund]) as u32
    }

    /// Takes each refund off the first entry that is no earlier than its charge, as far as that
    /// goes, and gives the sum. An entry with nothing left is removed.
    pub(crate) fn take_off(&mut self, refunds: &mut [Refund]) -> u64 {
        refunds.sort_unstable_by_key(|refund| refund.charged_at);
        let mut refunds = refunds.iter().peekable();
        let (mut total, mut returned) = (self.baseline, 0);
        self.entries.drain(..std::mem::take(&mut self.dropped));
        self.entries.retain(|entry| {
            let (millisecond, mut cost) = (entry.at >> TICK_BITS, entry.total - returned - total);
            while let Some(refund) = refunds.next_if(|refund| refund.charged_at <= millisecond) {
                returned += cost.min(refund.units);
                cost = cost.saturating_sub(refund.units);
            }
            total += cost;
            entry.total = total;
            cost != 0
        });
        returned
    }

    /// In milliseconds.
    #[inline]
    pub(crate) fn expires_at(&self, log: &SlidingLog) -> u64 {
        let newest_at = self.kept().entries.last().map(|newest| newest.at);
        (log.padded_if(self.is_rounded)).expires_at(newest_at, self.floor)
    }

    #[inline]
    fn kept(&self) -> EntrySlice<'_> {
        EntrySlice {
            baseline: self.baseline,
            entries: &self.entries[self.dropped..],
        }
    }

    #[inline]
    fn live_at(&self, log: &SlidingLog, at: u64) -> EntrySlice<'_> {
        let kept = self.kept();
        let Some(cutoff) = log.padded_if(self.is_rounded).expired_through(at) else {
            return kept;
        };
        let is_expired = |i: usize| kept.entries[i - 1].at <= cutoff;
        kept.skip(gallop(0, kept.entries.len(), is_expired))
    }

    #[inline]
    fn keep_only(&mut self, newest: usize, baseline: u64) {
        self.baseline = baseline;
        self.is_rounded &= newest != 0;
        self.dropped = self.entries.len() - newest;
        if self.dropped > newest && self.entries.len() == self.entries.capacity() {
            self.entries.copy_within(self.dropped.., 0);
            self.entries.truncate(newest);
            self.dropped = 0;
        }
    }
}

/// Consecutive entries and the running total before them.
#[derive(Clone, Copy)]
struct EntrySlice<'a> {
    baseline: u64,
    entries: &'a [LogEntry],
}

impl EntrySlice<'_> {
    #[inline]
    fn skip(self, count: usize) -> Self {
        let (skipped, entries) = self.entries.split_at(count);
        Self {
            baseline: skipped.last().map_or(self.baseline, |entry| entry.total),
            entries,
        }
    }
}

impl Entries for EntrySlice<'_> {
    #[inline]
    fn used(&self) -> u64 {
        self.entries
            .last()
            .map_or(0, |newest| newest.total - self.baseline)
    }

    #[inline]
    fn newest_at(&self) -> u64 {
        self.entries.last().map_or(0, |newest| newest.at)
    }

    #[inline]
    fn frees(&self, units: u64) -> u64 {
        let falls_short = |i: usize| self.entries[i - 1].total - self.baseline < units;
        let index = gallop(0, self.entries.len(), falls_short);
        self.entries.get(index).map_or(0, |entry| entry.at)
    }
}
