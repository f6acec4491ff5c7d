//! The arithmetic of each strategy: pure functions, with no atomics and no clock.

pub(crate) mod counter;
pub(crate) mod custom;
mod divisor;
pub(crate) mod envelope;
pub(crate) mod fixed_window;
pub(crate) mod log;
pub(crate) mod sliding_log;
pub(crate) mod token_bucket;

use self::divisor::Divisor;
use crate::model::decision::{Decision, Denial, PolicyInfo};
use crate::model::policy::Policy;

/// What a request asks of a strategy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) cost: u32,
    /// Whether the cost is recorded if it fits.
    pub(crate) spends: bool,
    /// Whether a denial may start a lockout.
    pub(crate) may_lock: bool,
}

impl Demand {
    #[inline(always)]
    pub(crate) fn spend(cost: u32) -> Self {
        Self {
            cost,
            spends: cost != 0,
            may_lock: cost != 0,
        }
    }

    #[inline(always)]
    pub(crate) fn peek(cost: u32) -> Self {
        Self {
            cost,
            spends: false,
            may_lock: false,
        }
    }
}

/// What a plan allows, within the strategy and the window of the state that it judges.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    /// The most units at once.
    capacity: u64,
    /// The limit, or 1 for a limit of 0.
    rate: Divisor,
}

impl Allowance {
    pub(crate) fn of(policy: &Policy) -> Self {
        Self {
            capacity: policy.capacity().into(),
            rate: Divisor::new(policy.limit().max(1).into()),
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

/// What a strategy makes of a request. Waits count from the request's time, rounded up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assessment {
    pub(crate) denial: Option<Denial>,
    pub(crate) remaining: u32,
    /// Until a request that is over the limit fits or, for any other, until `remaining` grows.
    pub(crate) wait_millis: u64,
    /// Until the quota is whole.
    pub(crate) reset_millis: u64,
    /// The millisecond in which the request is to be recorded, if it is.
    pub(crate) charged_at: Option<u64>,
}

impl Assessment {
    pub(crate) const EXEMPT: Self = Self {
        denial: None,
        remaining: u32::MAX,
        wait_millis: 0,
        reset_millis: 0,
        charged_at: None,
    };

    #[inline(always)]
    pub(crate) fn decision(self, policy: PolicyInfo) -> Decision {
        policy.decision(
            self.denial,
            self.remaining,
            self.wait_millis,
            self.reset_millis,
        )
    }
}

/// A late request is decided at the time of the key's newest one.
#[inline(always)]
fn no_earlier_than(time: u64, newest: u64) -> u64 {
    if time < newest {
        // As a branch and not a `max`, this lets work on the time start before the key's state has
        // loaded. That saves a fixed window about 4%.
        std::hint::cold_path();
        return std::hint::black_box(newest);
    }
    time
}

/// How many bits `value` needs.
#[inline]
pub(crate) fn bit_width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
