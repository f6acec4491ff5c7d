//! The token bucket, kept as the debt that is still to refill.
//!
//! Debt is measured in a fraction of a token chosen so that both a token and a millisecond of
//! refill are whole numbers. A tally's time moves on in whole milliseconds from the moment at
//! which the bucket was last full. So nothing is rounded but that moment, and nothing drifts.
//!
//! Plans share one debt, in a measure that suits them all. A request refills the bucket at the rate
//! of its own plan, for the whole time since the key's last admitted request.

use super::counter::{Counter, Tally};
use super::divisor::Divisor;
use super::envelope::Envelope;
use super::{Allowance, Assessment, Demand, bit_width, denial};
use crate::model::decision::Denial;
use crate::model::policy::Policy;
use crate::model::time::{FRACTION_BITS, Moment, Now};

/// What a bucket keeps of a moment's fraction: steps of 1 ns if it is fast, and else of 4 µs.
const FAST_FRACTION_BITS: u32 = 20;
const USUAL_FRACTION_BITS: u32 = 8;

/// The bits of a state word that debt and fraction may take. The rest count milliseconds, and a
/// key must be rewritten when they run out: after 17 minutes, or a second for the largest fast
/// bucket.
const USUAL_VALUE_BITS: u32 = 40;
const FAST_VALUE_BITS: u32 = 52;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenBucket {
    burst: u64,
    capacity: u64,
    per_token: Divisor,
    per_milli: u64,
    /// Debt times `scale`, divided by `rate`, is the milliseconds that it takes to refill.
    scale: u64,
    rate: Divisor,
    fraction_bits: u32,
    fraction_mask: u32,
    /// A limit divided by this is its refill of one millisecond.
    common: Divisor,
    /// The refill of one millisecond under the slowest plan.
    slowest: Divisor,
    has_plans: bool,
}

impl TokenBucket {
    /// `with_plans` covers the policy and its plans, if it has any.
    pub(crate) fn new(policy: &Policy, with_plans: Option<Envelope>) -> Self {
        let envelope = with_plans.unwrap_or_else(|| Envelope::of(policy));
        let common = envelope.common;
        let per_token = policy.window_millis() / common;
        let per_milli = (u64::from(policy.limit()) / common).max(1);

        let debt_bits = bit_width(max_debt(&envelope, per_token));
        let fraction_bits = if envelope.is_fast {
            FAST_FRACTION_BITS.min(FAST_VALUE_BITS.saturating_sub(debt_bits))
        } else if debt_bits + USUAL_FRACTION_BITS <= USUAL_VALUE_BITS {
            USUAL_FRACTION_BITS
        } else {
            0
        };
        Self {
            burst: policy.capacity().into(),
            capacity: u64::from(policy.capacity()) * per_token,
            per_token: Divisor::new(per_token),
            per_milli,
            scale: 1,
            rate: Divisor::new(per_milli),
            fraction_bits,
            fraction_mask: !(u32::MAX >> fraction_bits),
            common: Divisor::new(common),
            slowest: Divisor::new(envelope.slowest / common),
            has_plans: with_plans.is_some(),
        }
    }

    /// The same measure of debt, with a plan's rate and burst if there is one.
    #[inline(always)]
    pub(crate) fn under(&self, plan: Option<&Allowance>) -> Self {
        let Some(&Allowance { capacity, rate }) = plan else {
            return *self;
        };
        Self {
            burst: capacity,
            capacity: capacity * self.per_token.get(),
            per_milli: self.common.floor(rate.get()).max(1),
            scale: self.common.get(),
            rate,
            ..*self
        }
    }

    /// The limit of the slowest plan, if it has plans.
    #[cfg(feature = "snapshot")]
    pub(crate) fn slowest_limit(&self) -> Option<u32> {
        (self.has_plans).then(|| (self.slowest.get() * self.common.get()) as u32)
    }

    /// The bucket's capacity, the price of one token and the refill of one millisecond, all in
    /// units of debt.
    pub(crate) fn measures(&self) -> [u64; 3] {
        [self.capacity, self.per_token.get(), self.per_milli]
    }

    #[inline(always)]
    fn assess_owing(
        &self,
        mut tally: Tally,
        owed: u64,
        now: Now,
        demand: Demand,
    ) -> (Assessment, Tally) {
        let late_millis = if now.is_live && self.fraction_bits != 0 {
            0
        } else {
            if now.is_live {
                std::hint::cold_path();
            }
            now.steady.millis_until(tally.at)
        };
        let price = u64::from(demand.cost).saturating_mul(self.per_token.get());
        match denial(owed, price, self.capacity) {
            None if demand.spends => {
                tally.used += price;
                let assessment = Assessment {
                    charged_at: Some(now.steady.millis.max(tally.at.millis)),
                    ..self.report(owed + price, late_millis, None, price)
                };
                (assessment, tally)
            }
            denial => (self.report(owed, late_millis, denial, price), tally),
        }
    }

    #[inline(always)]
    fn millis_to_refill(&self, debt: u64) -> u64 {
        // Only an overdraft of several times the largest possible bucket reaches the bound.
        self.rate.ceil(match self.scale {
            1 => debt,
            scale => debt.saturating_mul(scale).min(1 << 62),
        })
    }

    /// The assessment for a key that is left owing `owed`, `late_millis` after the request's own
    /// time. `price` is what a denied request waits for.
    #[inline(always)]
    fn report(
        &self,
        owed: u64,
        late_millis: u64,
        denial: Option<Denial>,
        price: u64,
    ) -> Assessment {
        let remaining = match denial {
            Some(Denial::OverLimit) if price == self.per_token.get() => 0,
            None if owed == self.per_token.get() => self.burst.saturating_sub(1),
            _ => self.per_token.floor(self.capacity.saturating_sub(owed)),
        };
        let (mut wait_millis, mut reset_millis) = (0, 0);
        if owed != 0 {
            let wanted = match denial {
                Some(Denial::OverLimit) => price,
                _ => ((remaining + 1) * self.per_token.get()).min(self.capacity),
            };
            (wait_millis, reset_millis) = (owed + wanted - self.capacity, owed);
            // It is 1 whenever the limit divides the window. This branch and the two shortcuts for
            // `remaining` save a denial 2 of 15 ns.
            if self.per_milli != 1 {
                wait_millis = self.millis_to_refill(wait_millis);
                reset_millis = self.millis_to_refill(reset_millis);
            }
            (wait_millis, reset_millis) = (late_millis + wait_millis, late_millis + reset_millis);
        }
        Assessment {
            denial,
            remaining: remaining as u32,
            wait_millis,
            reset_millis,
            charged_at: None,
        }
    }
}

/// A tally's time lags by up to a millisecond, so its debt may include that much refill.
fn max_debt(envelope: &Envelope, per_token: u64) -> u64 {
    envelope.capacity * per_token + envelope.fastest / envelope.common
}

impl Counter for TokenBucket {
    #[inline(always)]
    fn assess(&self, tally: Tally, now: Now, demand: Demand) -> (Assessment, Tally) {
        match self.advance(tally, now.steady) {
            // The case of a full bucket is compiled separately, because its answer need not wait
            // for the key's state to load. Without this and the other shortcuts here, a check among
            // a million keys takes 137 ns and not 97.
            (tally, 0) => self.assess_owing(tally, 0, now, demand),
            (tally, owed) => self.assess_owing(tally, owed, now, demand),
        }
    }

    #[inline(always)]
    fn time(&self, now: Now) -> Moment {
        now.steady
    }

    #[inline(always)]
    fn advance(&self, tally: Tally, now: Moment) -> (Tally, u64) {
        let (fraction, borrow) = now.fraction.overflowing_sub(tally.at.fraction);
        let Some(millis) = now.millis.checked_sub(tally.at.millis + u64::from(borrow)) else {
            std::hint::cold_path();
            return (tally, tally.used);
        };
        let per_milli = self.per_milli;
        let in_part_milli = (u64::from(fraction) * per_milli) >> FRACTION_BITS;
        match millis
            .checked_mul(per_milli)
            .and_then(|refilled| tally.used.checked_sub(refilled))
        {
            Some(used) if used > in_part_milli => {
                let millis = tally.at.millis + millis;
                let at = Moment { millis, ..tally.at };
                (Tally { at, used }, used - in_part_milli)
            }
            _ => {
                let at = self.round(now);
                (Tally { at, used: 0 }, 0)
            }
        }
    }

    #[inline(always)]
    fn fraction_bits(&self) -> u32 {
        self.fraction_bits
    }

    /// Rounds down by at most 4 µs. A bucket too large to keep a fraction rounds up, towards denying.
    #[inline(always)]
    fn round(&self, time: Moment) -> Moment {
        if self.fraction_bits == 0 {
            std::hint::cold_path();
            return Moment::at(time.ceil_millis());
        }
        let fraction = time.fraction & self.fraction_mask;
        Moment { fraction, ..time }
    }

    fn per_unit(&self) -> u64 {
        self.per_token.get()
    }

    fn max_used(&self, envelope: &Envelope) -> u64 {
        max_debt(envelope, self.per_token.get())
    }

    fn drains_by_plan(&self) -> bool {
        self.has_plans
    }

    /// Uses the slowest plan's rate, because evicting a key any sooner would refill it early.
    #[inline(always)]
    fn expires_at(&self, tally: Tally) -> u64 {
        tally.at.ceil_millis() + self.slowest.ceil(tally.used)
    }

    /// Tokens that were held and not used come back, whatever has refilled meanwhile.
    fn refunds_from(&self, _: u64) -> u64 {
        0
    }
}
