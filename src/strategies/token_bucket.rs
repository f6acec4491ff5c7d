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
        let burst = policy.capacity();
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

    /// The capacity, and what a token, a millisecond and a nanosecond come to.
    #[cfg(feature = "redis")]
    pub(crate) fn measures(&self) -> [u64; 4] {
        [
            self.capacity,
            self.per_token.get(),
            self.per_milli.get(),
            self.per_nano,
        ]
    }

    /// What has refilled since the start of the current millisecond.
    #[inline(always)]
    fn refilled_this_milli(&self, now: Moment) -> u64 {
        u64::from(now.nanos) * self.per_nano
    }

    /// The ruling for a key that is left owing `owed`. `price` is what a denied request waits for.
    #[inline(always)]
    fn rule(&self, owed: u64, now: Moment, denial: Option<Denial>, price: u64) -> (Ruling, Tally) {
        let room = self.capacity.saturating_sub(owed);
        let remaining = self.per_token.floor(room);
        // A tally's time is a whole millisecond, so its debt is as of that millisecond's start.
        let (at, used) = (now.millis, owed + self.refilled_this_milli(now));
        let (mut refills_at, mut whole_at) = (0, 0);
        if owed != 0 {
            let wanted = match denial {
                Some(Denial::OverLimit) => price,
                _ => ((remaining + 1) * self.per_token.get()).min(self.capacity),
            };
            refills_at = at + self.per_milli.ceil(used + wanted - self.capacity);
            whole_at = self.expires_at(Tally { at, used });
        }
        let ruling = Ruling {
            denial,
            remaining: remaining as u32,
            refills_at,
            whole_at,
            charged_at: None,
        };
        (ruling, Tally { at, used })
    }
}

impl Counter for TokenBucket {
    #[inline(always)]
    fn assess(&self, tally: Tally, now: Moment, demand: Demand) -> (Ruling, Tally) {
        let now = now.no_earlier_than(tally.at);
        let owed = self.used_at(tally, now);
        let price = u64::from(demand.cost).saturating_mul(self.per_token.get());
        match denial(owed, price, self.capacity) {
            None if demand.spends => {
                let (ruling, tally) = self.rule(owed + price, now, None, price);
                let charged_at = Some(now.millis);
                (
                    Ruling {
                        charged_at,
                        ..ruling
                    },
                    tally,
                )
            }
            denial => self.rule(owed, now, denial, price),
        }
    }

    fn per_unit(&self) -> u64 {
        self.per_token.get()
    }

    fn max_used(&self) -> u64 {
        self.capacity + self.per_nano * u64::from(NANOS_PER_MILLI)
    }

    #[inline(always)]
    fn used_at(&self, tally: Tally, now: Moment) -> u64 {
        let elapsed = now.millis - tally.at;
        tally
            .used
            .saturating_sub(elapsed.saturating_mul(self.per_milli.get()))
            .saturating_sub(self.refilled_this_milli(now))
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
