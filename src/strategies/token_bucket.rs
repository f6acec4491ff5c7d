//! The token bucket, kept as the debt that is still to refill.
//!
//! Debt is measured in a fraction of a token chosen so that both a token and a millisecond of
//! refill are whole numbers. Nothing is rounded, so nothing drifts.

use super::counter::{Counter, DRAINED_UNIT, Tally};
use super::divisor::Divisor;
use super::{Demand, Ruling, denial};
use crate::model::decision::Denial;
use crate::model::policy::Policy;
use crate::model::time::{Moment, NANOS_PER_MILLI};

/// A bucket that refills faster than this would fall short of its rate in whole milliseconds.
const FAST_REFILL_MILLIS: u64 = 100;

#[derive(Debug)]
pub(crate) struct TokenBucket {
    capacity: u64,
    per_token: Divisor,
    per_milli: Divisor,
    /// 0 unless the bucket is fast.
    per_nano: u64,
}

impl TokenBucket {
    pub(crate) fn new(policy: &Policy) -> Self {
        // A limit of 0 holds no tokens. Debt carried into it still has to run out some time.
        let limit = u64::from(policy.limit().max(1));
        let burst = if policy.limit() == 0 {
            0
        } else {
            policy.burst()
        };
        let common = gcd(limit, policy.window_millis());
        let (per_token, per_milli) = (policy.window_millis() / common, limit / common);

        let is_fast = burst != 0 && Self::refill_millis(policy) < FAST_REFILL_MILLIS;
        let scale = if is_fast { NANOS_PER_MILLI.into() } else { 1 };
        Self {
            capacity: u64::from(burst) * per_token * scale,
            per_token: Divisor::new(per_token * scale),
            per_milli: Divisor::new(per_milli * scale),
            per_nano: if is_fast { per_milli } else { 0 },
        }
    }

    /// The time that an empty bucket takes to fill.
    pub(crate) fn refill_millis(policy: &Policy) -> u64 {
        u64::from(policy.burst()) * policy.window_millis() / u64::from(policy.limit().max(1))
    }

    /// What has refilled since the start of the current millisecond.
    #[inline(always)]
    fn refilled_this_milli(&self, tally: Tally, now: Moment) -> u64 {
        if now.millis >= tally.at {
            u64::from(now.nanos) * self.per_nano
        } else {
            0
        }
    }
}

impl Counter for TokenBucket {
    #[inline(always)]
    fn assess(&self, tally: Tally, now: Moment, demand: Demand) -> (Ruling, Tally) {
        let at = now.millis.max(tally.at);
        let price = u64::from(demand.cost).saturating_mul(self.per_token.get());
        let price = price.min(self.capacity + 1);
        let mut owed = self.used_at(tally, now);
        let denial = denial(owed, price, self.capacity);
        let charges = demand.spends && denial.is_none();
        if charges {
            owed += price;
        }
        let remaining = self.per_token.floor(self.capacity.saturating_sub(owed));
        // A tally's time is a whole millisecond, so its debt is as of that millisecond's start.
        let used = owed + self.refilled_this_milli(tally, now);
        let tally = Tally { at, used };

        let (mut refills_at, mut whole_at) = (0, 0);
        if owed != 0 {
            let wanted = match denial {
                Some(Denial::OverLimit) => price,
                _ => ((remaining + 1) * self.per_token.get()).min(self.capacity),
            };
            refills_at = at + self.per_milli.ceil(used + wanted - self.capacity);
            whole_at = self.expires_at(tally);
        }
        let ruling = Ruling {
            denial,
            remaining: remaining as u32,
            refills_at,
            whole_at,
            charged_at: charges.then_some(at),
        };
        (ruling, tally)
    }

    fn per_unit(&self) -> u64 {
        self.per_token.get()
    }

    fn max_used(&self) -> u64 {
        self.capacity + self.per_nano * u64::from(NANOS_PER_MILLI)
    }

    #[inline(always)]
    fn used_at(&self, tally: Tally, now: Moment) -> u64 {
        let elapsed = now.millis.saturating_sub(tally.at);
        tally
            .used
            .saturating_sub(elapsed.saturating_mul(self.per_milli.get()))
            .saturating_sub(self.refilled_this_milli(tally, now))
    }

    #[inline(always)]
    fn expires_at(&self, tally: Tally) -> u64 {
        tally.at + self.per_milli.ceil(tally.used)
    }

    fn drained(&self, from: u64, to: u64) -> u128 {
        let refilled = u128::from(to.saturating_sub(from)) * u128::from(self.per_milli.get());
        let per_token = u128::from(self.per_token.get());
        let part = (refilled % per_token * DRAINED_UNIT).div_ceil(per_token);
        refilled / per_token * DRAINED_UNIT + part
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
