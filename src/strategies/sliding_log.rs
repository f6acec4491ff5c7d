//! The exact sliding window: a log of admitted requests.

use smallvec::SmallVec;

use super::{Demand, Ruling, denial};
use crate::model::decision::Denial;
use crate::model::policy::Policy;

/// The entries of a log that count at one time.
pub(crate) trait Live {
    /// The sum of their costs.
    fn used(&self) -> u64;

    /// The time of the newest. Asked only when there is one.
    fn newest_at(&self) -> u64;

    /// The time of the entry whose expiry brings the units freed to `units`, from 1 to `used`.
    fn frees(&self, units: u64) -> u64;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlidingLog {
    pub(crate) limit: u64,
    pub(crate) window: u64,
}

impl SlidingLog {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            limit: policy.limit().into(),
            window: policy.window_millis(),
        }
    }

    /// The latest time whose entries no longer count at `at`.
    #[inline(always)]
    pub(crate) fn expired_through(&self, at: u64) -> Option<u64> {
        at.checked_sub(self.window)
    }

    /// Decides a request at `at`, given the entries that count then.
    #[inline(always)]
    pub(crate) fn assess(&self, live: &impl Live, at: u64, demand: Demand) -> Ruling {
        let (used, cost) = (live.used(), u64::from(demand.cost));
        let expiry = |admitted_at| admitted_at + self.window;
        let denial = denial(used, cost, self.limit);
        if demand.spends && denial.is_none() {
            return Ruling {
                denial,
                remaining: (self.limit - used - cost) as u32,
                refills_at: expiry(if used == 0 { at } else { live.frees(1) }),
                whole_at: expiry(at),
                charged_at: Some(at),
            };
        }
        let (mut refills_at, mut whole_at) = (0, 0);
        if used != 0 {
            let to_free = match denial {
                Some(Denial::OverLimit) => used + cost - self.limit,
                _ => (used + 1).saturating_sub(self.limit).clamp(1, used),
            };
            (refills_at, whole_at) = (expiry(live.frees(to_free)), expiry(live.newest_at()));
        }
        Ruling {
            denial,
            remaining: self.limit.saturating_sub(used) as u32,
            refills_at,
            whole_at,
            charged_at: None,
        }
    }
}

/// The requests admitted in one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) at: u64,
    /// The running total of cost, up to and including this entry.
    pub(crate) total: u64,
}

/// A log that one thread owns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// No request is decided before this time. It is never earlier than the newest entry.
    floor: u64,
    /// The running total before the first entry that is kept.
    baseline: u64,
    /// How many of `entries` are dropped. They are removed in bulk, to make room.
    dropped: usize,
    entries: SmallVec<[Entry; 4]>,
}

impl Log {
    pub(crate) fn starting_at(floor: u64, room: usize) -> Self {
        Self {
            floor,
            entries: SmallVec::with_capacity(room),
            ..Self::default()
        }
    }

    pub(crate) fn floor(&self) -> u64 {
        self.floor
    }

    /// The entries, oldest first, with totals that count from 0.
    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = Entry> + ExactSizeIterator {
        self.kept().entries.iter().map(|entry| Entry {
            at: entry.at,
            total: entry.total - self.baseline,
        })
    }

    /// Records `cost` at a time no earlier than the newest entry.
    #[inline]
    pub(crate) fn record(&mut self, at: u64, cost: u64) {
        self.floor = self.floor.max(at);
        match self.entries[self.dropped..].last_mut() {
            Some(newest) if newest.at == at => newest.total += cost,
            newest => {
                let total = newest.map_or(self.baseline, |newest| newest.total) + cost;
                self.entries.push(Entry { at, total });
            }
        }
    }

    #[inline(always)]
    pub(crate) fn decide(&mut self, log: &SlidingLog, now: u64, demand: Demand) -> Ruling {
        let at = now.max(self.floor);
        let live = self.live_at(log, at);
        let ruling = log.assess(&live, at, demand);
        if ruling.charged_at.is_some() {
            self.keep_only(live.entries.len(), live.baseline);
            self.record(at, demand.cost.into());
        }
        ruling
    }

    /// Forgets what has expired at `at`, for good.
    pub(crate) fn advance(&mut self, log: &SlidingLog, at: u64) {
        self.floor = self.floor.max(at);
        let live = self.live_at(log, self.floor);
        self.keep_only(live.entries.len(), live.baseline);
    }

    /// Takes up to `units` off the entry made at `charged_at`, if that still counts at `now`.
    pub(crate) fn refund(
        &mut self,
        log: &SlidingLog,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> u32 {
        let live = self.live_at(log, now.max(self.floor));
        let Ok(index) = live
            .entries
            .binary_search_by_key(&charged_at, |entry| entry.at)
        else {
            return 0;
        };
        let cost = live.entries[index].total - live.skip(index).baseline;
        let returned = cost.min(units.into());

        let index = self.entries.len() - live.entries.len() + index;
        for entry in &mut self.entries[index..] {
            entry.total -= returned;
        }
        if returned == cost {
            self.entries.remove(index);
        }
        returned as u32
    }

    pub(crate) fn expires_at(&self, log: &SlidingLog) -> u64 {
        let newest = self.kept().entries.last();
        newest
            .map_or(0, |newest| newest.at + log.window)
            .max(self.floor)
    }

    #[inline]
    fn kept(&self) -> Span<'_> {
        Span {
            baseline: self.baseline,
            entries: &self.entries[self.dropped..],
        }
    }

    #[inline]
    fn live_at(&self, log: &SlidingLog, at: u64) -> Span<'_> {
        let kept = self.kept();
        let Some(cutoff) = log.expired_through(at) else {
            return kept;
        };
        let is_expired = |i: usize| kept.entries[i - 1].at <= cutoff;
        kept.skip(gallop(0, kept.entries.len(), is_expired))
    }

    #[inline]
    fn keep_only(&mut self, newest: usize, baseline: u64) {
        self.baseline = baseline;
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
struct Span<'a> {
    baseline: u64,
    entries: &'a [Entry],
}

impl Span<'_> {
    #[inline]
    fn skip(self, count: usize) -> Self {
        let (skipped, entries) = self.entries.split_at(count);
        Self {
            baseline: skipped.last().map_or(self.baseline, |entry| entry.total),
            entries,
        }
    }
}

impl Live for Span<'_> {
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
