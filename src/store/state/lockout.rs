//! A time during which a key is denied whatever its usage. It starts at the first denial that would
//! happen even if all the key's open reservations were refunded.

use super::judge::Judge;
use super::lineage::Lineage;
use super::rules::Rules;
use crate::model::decision::Denial;
use crate::model::time::Now;
use crate::strategies::{Assessment, Demand};

/// When a key's latest lockout ends, on the clock that its strategy follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lockout {
    pub(crate) ends_at: u64,
}

impl Lockout {
    pub(crate) const NONE: Self = Self { ends_at: 0 };

    /// The lockout that a request starts, if any. The request is over the limit by `short` units.
    /// `self` and `lineage` are the key's present lockout and lineage.
    #[inline(always)]
    pub(crate) fn started_by(
        self,
        short: u32,
        judge: Judge<'_>,
        lineage: Option<&Lineage>,
        now: Now,
    ) -> Option<Self> {
        let (rules, length) = (judge.rules, judge.lockout_millis());
        let open_units = || lineage.map_or(0, |lineage| lineage.open_units(rules, now));
        let starts = length != 0 && self.left(rules, now).0 == 0 && u64::from(short) > open_units();
        starts.then(|| Self {
            ends_at: rules.time(now) + length,
        })
    }

    #[inline(always)]
    pub(crate) fn left(self, rules: &Rules, now: Now) -> LockoutLeft {
        LockoutLeft(if self == Self::NONE {
            0
        } else {
            self.ends_at.saturating_sub(rules.time(now))
        })
    }
}

/// By how many units a request is over the limit, or 0 if it is not.
#[inline(always)]
pub(crate) fn shortfall(denial: Option<Denial>, remaining: u32, cost: u32) -> u32 {
    match denial {
        // A custom strategy may deny a request that what it reports as remaining would cover.
        Some(Denial::OverLimit) => cost.saturating_sub(remaining).max(1),
        _ => 0,
    }
}

/// The milliseconds that are left of a lockout.
#[derive(Clone, Copy)]
pub(crate) struct LockoutLeft(pub(crate) u64);

impl LockoutLeft {
    /// During a lockout nothing may be charged, so a request becomes a peek.
    #[inline(always)]
    pub(crate) fn restrict(self, demand: Demand) -> Demand {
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
