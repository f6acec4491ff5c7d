//! The fixed-window counter.

use super::counter::{Counter, Tally};
use super::divisor::Divisor;
use super::{Assessment, Demand, denial, no_earlier_than};
use crate::model::policy::Policy;
use crate::model::time::{Moment, Now};

#[derive(Debug)]
pub(crate) struct FixedWindow {
    limit: u64,
    window: Divisor,
}

impl FixedWindow {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            limit: policy.limit().into(),
            window: Divisor::new(policy.window_millis()),
        }
    }

    #[inline(always)]
    fn block_start(&self, time: u64) -> u64 {
        self.window.floor(time) * self.window.get()
    }
}

impl Counter for FixedWindow {
    #[inline(always)]
    fn assess(&self, tally: Tally, now: Now, demand: Demand) -> (Assessment, Tally) {
        let time = self.time(now);
        let (Tally { at, .. }, used) = self.advance(tally, time);
        let block_left = self.block_start(at.millis) + self.window.get() - time.millis;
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

    /// The wall clock, plus the whole windows by which it has been set back. So boundaries are
    /// the wall clock's, and a step back holds no key for more than one extra window.
    #[inline(always)]
    fn time(&self, now: Now) -> Moment {
        if now.set_back_millis < self.window.get() {
            return Moment::at(now.wall_millis);
        }
        std::hint::cold_path();
        Moment::at(now.wall_millis + self.block_start(now.set_back_millis))
    }

    #[inline(always)]
    fn advance(&self, tally: Tally, now: Moment) -> (Tally, u64) {
        let at = Moment::at(no_earlier_than(now.millis, tally.at.millis));
        let is_same_block = tally.at.millis >= self.block_start(at.millis);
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

    fn max_used(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    fn expires_at(&self, tally: Tally) -> u64 {
        self.block_start(tally.at.millis) + self.window.get()
    }

    fn refunds_from(&self, now: u64) -> u64 {
        self.block_start(now)
    }
}
