//! The fixed-window counter.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::counter::{Counter, Tally};
use super::divisor::Divisor;
use super::envelope::Envelope;
use super::{Allowance, Assessment, Demand, denial, no_earlier_than};
use crate::model::calendar::Calendar;
use crate::model::policy::Policy;
use crate::model::time::{Moment, Now};

/// How time is cut into blocks.
pub(crate) trait Boundaries {
    /// The block that holds a millisecond.
    fn of(&self, time: u64) -> Range<u64>;

    /// The length of a block, or about that.
    fn length(&self) -> &Divisor;
}

impl Boundaries for Divisor {
    #[inline(always)]
    fn of(&self, time: u64) -> Range<u64> {
        let start = self.floor(time) * self.get();
        start..start + self.get()
    }

    #[inline(always)]
    fn length(&self) -> &Divisor {
        self
    }
}

impl<B: Boundaries> Boundaries for &B {
    #[inline(always)]
    fn of(&self, time: u64) -> Range<u64> {
        B::of(self, time)
    }

    #[inline(always)]
    fn length(&self) -> &Divisor {
        B::length(self)
    }
}

/// How many bits of [`CalendarBoundaries::latest`] hold the length. That is enough for two years.
const LENGTH_BITS: u32 = 26;

#[derive(Debug)]
pub(crate) struct CalendarBoundaries {
    calendar: Calendar,
    length: Divisor,
    /// Caches the block that was last looked up, as its start and its length in seconds.
    latest: AtomicU64,
}

impl CalendarBoundaries {
    #[cold]
    #[inline(never)]
    fn look_up(&self, time: u64) -> Range<u64> {
        let block = self.calendar.window_of(time);
        let (start, length) = (block.start / 1_000, (block.end - block.start) / 1_000);
        if length < 1 << LENGTH_BITS {
            self.latest.store(start << LENGTH_BITS | length, Relaxed);
        }
        block
    }
}

impl Boundaries for CalendarBoundaries {
    #[inline(always)]
    fn of(&self, time: u64) -> Range<u64> {
        let latest = self.latest.load(Relaxed);
        let (start, length) = (latest >> LENGTH_BITS, latest % (1 << LENGTH_BITS));
        let latest = 1_000 * start..1_000 * (start + length);
        if latest.contains(&time) {
            return latest;
        }
        self.look_up(time)
    }

    #[inline(always)]
    fn length(&self) -> &Divisor {
        &self.length
    }
}

#[derive(Debug)]
pub(crate) struct FixedWindow<B = Divisor> {
    limit: u64,
    boundaries: B,
}

pub(crate) type CalendarWindow = FixedWindow<CalendarBoundaries>;

impl FixedWindow {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            limit: policy.limit().into(),
            boundaries: Divisor::new(policy.window_millis()),
        }
    }
}

impl CalendarWindow {
    /// `None` if the policy does not follow the calendar.
    pub(crate) fn of(policy: &Policy) -> Option<Box<Self>> {
        let boundaries = CalendarBoundaries {
            calendar: policy.calendar()?.clone(),
            length: Divisor::new(policy.window_millis()),
            latest: AtomicU64::new(0),
        };
        let limit = policy.limit().into();
        Some(Box::new(Self { limit, boundaries }))
    }
}

impl<B> FixedWindow<B> {
    /// The same windows, with a plan's limit if there is one.
    #[inline(always)]
    pub(crate) fn under(&self, plan: Option<&Allowance>) -> FixedWindow<&B> {
        FixedWindow {
            limit: plan.map_or(self.limit, |plan| plan.capacity),
            boundaries: &self.boundaries,
        }
    }
}

impl<B: Boundaries> Counter for FixedWindow<B> {
    #[inline(always)]
    fn assess(&self, tally: Tally, now: Now, demand: Demand) -> (Assessment, Tally) {
        let time = self.time(now);
        let (Tally { at, .. }, used) = self.advance(tally, time);
        let block_left = self.boundaries.of(at.millis).end - time.millis;
        let assessment = |denial, used: u64, charged_at| {
            let wait_millis = if used == 0 { 0 } else { block_left };
            let assessment = Assessment {
                denial,
                remaining: self.limit.saturating_sub(used) as u32,
                wait_millis,
                reset_millis: wait_millis,
                charged_at,
            };
            (assessment, Tally { at, used })
        };
        match denial(used, demand.cost.into(), self.limit) {
            None if demand.spends => {
                assessment(None, used + u64::from(demand.cost), Some(at.millis))
            }
            denial => assessment(denial, used, None),
        }
    }

    /// The wall clock, plus as many whole windows as it has been set back by. Adding whole windows
    /// keeps the boundaries where the wall clock has them, and means that a step back delays a key
    /// by at most one window.
    #[inline(always)]
    fn time(&self, now: Now) -> Moment {
        if now.set_back_millis < self.boundaries.length().get() {
            return Moment::at(now.wall_millis);
        }
        std::hint::cold_path();
        Moment::at(now.wall_millis + self.boundaries.length().of(now.set_back_millis).start)
    }

    #[inline(always)]
    fn advance(&self, tally: Tally, now: Moment) -> (Tally, u64) {
        let at = Moment::at(no_earlier_than(now.millis, tally.at.millis));
        let is_same_block = tally.at.millis >= self.boundaries.of(at.millis).start;
        let used = if is_same_block { tally.used } else { 0 };
        (Tally { at, used }, used)
    }

    #[inline(always)]
    fn fraction_bits(&self) -> u32 {
        0
    }

    fn round(&self, time: Moment) -> Moment {
        Moment::at(time.millis)
    }

    fn per_unit(&self) -> u64 {
        1
    }

    fn max_used(&self, envelope: &Envelope) -> u64 {
        envelope.capacity
    }

    #[inline(always)]
    fn expires_at(&self, tally: Tally) -> u64 {
        self.boundaries.of(tally.at.millis).end
    }

    fn refunds_from(&self, now: u64) -> u64 {
        self.boundaries.of(now).start
    }
}
