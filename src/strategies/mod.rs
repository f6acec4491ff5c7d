//! The arithmetic of each strategy: pure functions, with no atomics and no clock.

pub(crate) mod counter;
pub(crate) mod custom;
mod divisor;
pub(crate) mod fixed_window;
pub(crate) mod sliding_log;
pub(crate) mod token_bucket;

use crate::model::decision::{Decision, Denial, Terms};

/// What a request asks of a strategy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) cost: u32,
    /// Whether the cost is recorded if it fits.
    pub(crate) spends: bool,
}

impl Demand {
    #[inline(always)]
    pub(crate) fn spend(cost: u32) -> Self {
        Self {
            cost,
            spends: cost != 0,
        }
    }

    #[inline(always)]
    pub(crate) fn peek(cost: u32) -> Self {
        Self {
            cost,
            spends: false,
        }
    }
}

/// Why `cost` does not fit on top of `used`, if it does not.
#[inline(always)]
fn denial(used: u64, cost: u64, capacity: u64) -> Option<Denial> {
    match capacity.checked_sub(cost) {
        Some(room) if used <= room || cost == 0 => None,
        Some(_) => Some(Denial::OverLimit),
        None => Some(Denial::NeverFits),
    }
}

/// A strategy's answer, with its deadlines as points in time. A deadline of 0 has passed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ruling {
    pub(crate) denial: Option<Denial>,
    pub(crate) remaining: u32,
    /// When a request that is over the limit fits or, for any other, when `remaining` grows.
    pub(crate) refills_at: u64,
    pub(crate) whole_at: u64,
    /// When the request is to be recorded, if it is.
    pub(crate) charged_at: Option<u64>,
}

impl Ruling {
    pub(crate) const EXEMPT: Self = Self {
        denial: None,
        remaining: u32::MAX,
        refills_at: 0,
        whole_at: 0,
        charged_at: None,
    };

    /// Whether the request is over the limit but would fit at `time`.
    #[inline(always)]
    pub(crate) fn fits_by(&self, time: u64) -> bool {
        self.denial == Some(Denial::OverLimit) && self.refills_at <= time
    }

    /// Waits count from the request's own time, even if it was late and decided at a later one.
    #[inline(always)]
    pub(crate) fn decision(self, terms: Terms, now: u64) -> Decision {
        terms.decision(
            self.denial,
            self.remaining,
            self.refills_at.saturating_sub(now),
            self.whole_at.saturating_sub(now),
        )
    }
}

/// How many bits `value` needs.
pub(crate) fn bit_width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
