//! The fixed-window counter.

use super::counter::{Counter, DRAINED_UNIT, Tally};
use super::divisor::Divisor;
use super::{Demand, Ruling, denial};
use crate::model::policy::Policy;
use crate::model::time::Moment;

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
    fn assess(&self, tally: Tally, now: Moment, demand: Demand) -> (Ruling, Tally) {
        let now = now.no_earlier_than(tally.at);
        let (at, used) = (now.millis, self.used_at(tally, now));
        let block_end = self.block_start(at) + self.window.get();
        let ruling = |denial, used: u64, charged_at| {
            let whole_at = if used == 0 { 0 } else { block_end };
            let ruling = Ruling {
                denial,
                remaining: self.limit.saturating_sub(used) as u32,
                refills_at: whole_at,
                whole_at,
                charged_at,
            };
            (ruling, Tally { at, used })
        };
        match denial(used, demand.cost.into(), self.limit) {
            None if demand.spends => ruling(None, used + u64::from(demand.cost), Some(at)),
            denial => ruling(denial, used, None),
        }
    }

    fn per_unit(&self) -> u64 {
        1
    }

    fn max_used(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    fn used_at(&self, tally: Tally, now: Moment) -> u64 {
        if tally.at >= self.block_start(now.millis) {
            tally.used
        } else {
            0
        }
    }

    #[inline(always)]
    fn expires_at(&self, tally: Tally) -> u64 {
        self.block_start(tally.at) + self.window.get()
    }

    fn drained(&self, from: u64, to: u64) -> u128 {
        let boundaries = self
            .window
            .floor(to)
            .saturating_sub(self.window.floor(from));
        u128::from(boundaries) * u128::from(u32::MAX) * DRAINED_UNIT
    }
}
