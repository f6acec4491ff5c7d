//! A time during which a key is denied whatever its usage, from its first denial over the limit.

use super::rules::Rules;
use crate::model::decision::Denial;
use crate::model::time::Now;
use crate::strategies::{Assessment, Demand};

/// When a key's latest lockout ends, on the clock that its strategy follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lockout {
    pub(super) ends_at: u64,
}

impl Lockout {
    pub(super) const NONE: Self = Self { ends_at: 0 };

    pub(super) fn starting(rules: &Rules, now: Now) -> Self {
        let ends_at = rules.time(now) + rules.lockout_millis();
        Self { ends_at }
    }

    #[inline(always)]
    pub(super) fn left(self, rules: &Rules, now: Now) -> LockoutLeft {
        LockoutLeft(if self == Self::NONE {
            0
        } else {
            self.ends_at.saturating_sub(rules.time(now))
        })
    }
}

/// The milliseconds that are left of a lockout.
#[derive(Clone, Copy)]
pub(crate) struct LockoutLeft(pub(crate) u64);

impl LockoutLeft {
    /// Whether a request with this denial starts a lockout.
    #[inline(always)]
    pub(super) fn is_started_by(self, rules: &Rules, denial: Option<Denial>) -> bool {
        rules.lockout_millis() != 0 && self.0 == 0 && denial == Some(Denial::OverLimit)
    }

    /// During a lockout nothing may be charged, so a request becomes a peek.
    #[inline(always)]
    pub(super) fn restrict(self, demand: Demand) -> Demand {
        let spends = demand.spends && self.0 == 0;
        Demand { spends, ..demand }
    }

    /// During a lockout, turns the strategy's assessment into a denial that waits for both.
    #[inline(always)]
    pub(crate) fn overrule(self, by_usage: Assessment, cost: u32) -> Assessment {
        if self.0 == 0 {
            return by_usage;
        }
        let waits_for_usage = by_usage.denial == Some(Denial::OverLimit) || by_usage.remaining == 0;
        Assessment {
            denial: by_usage.denial.or((cost != 0).then_some(Denial::OverLimit)),
            remaining: 0,
            wait_millis: self.0.max(if waits_for_usage {
                by_usage.wait_millis
            } else {
                0
            }),
            reset_millis: self.0.max(by_usage.reset_millis),
            charged_at: None,
        }
    }
}
