//! This process's share of a limit, for when the server does not answer.
//!
//! `seen` follows the server's answers, so an outage starts from the usage known here.
//! `unshared` holds what an outage admitted, which the server never hears of. It is held against
//! the key for as long as it counts, so the end of an outage gives no fresh quota either.

use std::time::Duration;

use super::error::Error;
use super::rules::Time;
use crate::limiter::{Charge, RateLimiter, Reservation};
use crate::model::decision::Decision;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::rate::Rate;

pub(super) struct Fallback {
    seen: RateLimiter,
    unshared: RateLimiter,
    replicas: u32,
}

/// What an outage admitted for a key that still counts.
#[derive(Clone, Copy)]
pub(super) struct Unshared {
    pub(super) units: u32,
    pub(super) refill_after: Duration,
    pub(super) reset_after: Duration,
}

/// The local charges of a reservation.
#[derive(Default)]
pub(super) struct LocalCharges {
    seen: Option<Reservation>,
    unshared: Option<Reservation>,
}

impl Fallback {
    pub(super) fn new(policy: &Policy, replicas: u32, max_keys: usize) -> Result<Self, Error> {
        let builder = RateLimiter::builder(share_of(policy, replicas)?).max_keys(max_keys);
        Ok(Self {
            seen: builder.clone().build()?,
            unshared: builder.build()?,
            replicas,
        })
    }

    pub(super) fn update(&self, policy: &Policy, time: Time) -> Result<(), Error> {
        let share = share_of(policy, self.replicas)?;
        self.seen.at(time.into()).update(share.clone())?;
        Ok(self.unshared.at(time.into()).update(share)?)
    }

    /// The most that one request can cost here.
    pub(super) fn capacity(&self, policy: &Policy) -> u32 {
        divide(policy.capacity(), self.replicas)
    }

    pub(super) fn unshared(
        &self,
        key: &[u8],
        policy: &Policy,
        at: Option<u64>,
    ) -> Option<Unshared> {
        if self.unshared.is_empty() {
            return None;
        }
        let standing = self.unshared.at(Time::given_or_now(at).into()).peek(key);
        (!standing.reset_after().is_zero()).then(|| Unshared {
            units: self.capacity(policy).saturating_sub(standing.remaining()),
            refill_after: standing.refill_after(),
            reset_after: standing.reset_after(),
        })
    }

    /// Takes in one of the server's decisions, which charged `charged` units.
    pub(super) fn observe(
        &self,
        key: &[u8],
        policy: &Policy,
        time: Time,
        decision: Decision,
        charged: u32,
        mut keep: Option<&mut LocalCharges>,
    ) {
        let now = Duration::from(time);
        let share_left = decision.remaining().div_ceil(self.replicas);
        // A log's usage ends with its newest entry, so that is when it is recorded here.
        let mut recorded_at = match policy.strategy() {
            StrategyKind::SlidingWindow => {
                (now + decision.reset_after()).saturating_sub(policy.window())
            }
            _ => now,
        };
        loop {
            let left = self.seen.at(now).peek(key).remaining();
            let units = left.saturating_sub(share_left).max(charged.min(left));
            let kept = keep.as_mut().map(|charges| &mut charges.seen);
            if units == 0 || !spend(&self.seen, key, recorded_at, units, kept).would_deny() {
                return;
            }
            // Older usage was in the way then, or another request took some of the units.
            if recorded_at == now && self.seen.at(now).peek(key).remaining() >= left {
                return;
            }
            recorded_at = now;
        }
    }

    pub(super) fn peek(&self, key: &[u8], time: Time) -> Decision {
        self.seen.at(time.into()).peek(key)
    }

    /// One part of a request. What it admits must go to [`record`](Self::record).
    pub(super) fn charge<'a>(&'a self, key: &'a [u8], time: Time, cost: u32) -> Charge<'a> {
        // Only the live clock tells a fast bucket about fractions of a millisecond.
        if time.is_live {
            self.seen.charge(key, cost)
        } else {
            self.seen.at(time.into()).charge(key, cost)
        }
    }

    pub(super) fn record(&self, key: &[u8], time: Time, cost: u32) {
        let _ = spend(&self.unshared, key, time.into(), cost, None);
    }

    pub(super) fn reserve(
        &self,
        key: &[u8],
        time: Time,
        cost: u32,
        keep: &mut LocalCharges,
    ) -> Decision {
        let now = time.into();
        let decision = spend(&self.seen, key, now, cost, Some(&mut keep.seen));
        if !decision.would_deny() {
            let _ = spend(&self.unshared, key, now, cost, Some(&mut keep.unshared));
        }
        decision
    }

    /// Takes `units` off a request of `cost`, and says how many of an outage's came back.
    pub(super) fn refund(&self, charges: LocalCharges, cost: u32, units: u32, time: Time) -> u32 {
        let refund = |limiter: &RateLimiter, charge: Option<Reservation>| {
            let charge = charge?;
            // The charge here may be smaller or larger than the request.
            let units = charge.cost().saturating_sub(cost - units).min(units);
            limiter.at(time.into()).refund(charge, units).ok()
        };
        refund(&self.seen, charges.seen);
        refund(&self.unshared, charges.unshared).unwrap_or(0)
    }

    pub(super) fn reset(&self, key: &[u8]) {
        self.seen.reset(key);
        self.unshared.reset(key);
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        Self::from_millis(time.millis)
    }
}

fn spend(
    limiter: &RateLimiter,
    key: &[u8],
    time: Duration,
    units: u32,
    keep: Option<&mut Option<Reservation>>,
) -> Decision {
    let Some(keep) = keep else {
        return limiter.at(time).check_n(key, units);
    };
    match limiter.at(time).reserve(key, units) {
        Ok(reservation) => keep.insert(reservation).decision(),
        Err(denial) => denial,
    }
}

/// Rounds down, so that the shares stay within the limit, but leaves no replica with nothing.
fn divide(units: u32, replicas: u32) -> u32 {
    (units / replicas).max(units.min(1))
}

fn share_of(policy: &Policy, replicas: u32) -> Result<Policy, Error> {
    let rate = Rate {
        limit: divide(policy.limit(), replicas),
        window: policy.window(),
    };
    let mut share = Policy::new(policy.strategy().clone(), rate)?;
    if policy.burst() != policy.limit() {
        share = share.with_burst(divide(policy.burst(), replicas))?;
    }
    Ok(share.with_shadow(policy.is_shadow()))
}
