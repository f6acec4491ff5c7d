//! Charges that can be given back.

use std::fmt;

use super::error::Error;
use super::fallback::LocalCharges;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::request::{Intent, decide};
use super::rules::{Rules, Time};
use super::script::{Action, Order};
use crate::model::decision::Decision;
use crate::model::error::Error as Refusal;
use crate::model::key::Key;
use crate::strategies::counter::DRAINED_UNIT;

/// An admitted request that can be refunded once, with [`RedisLimiter::refund`].
/// Dropping it keeps the charge.
pub struct Reservation {
    limiter: u64,
    key: UserKey,
    decision: Decision,
    cost: u32,
    receipt: Receipt,
}

/// Where a request was charged.
#[derive(Default)]
pub(super) struct Receipt {
    pub(super) shared: Option<Ticket>,
    pub(super) local: LocalCharges,
}

/// A charge on the server.
pub(super) struct Ticket {
    rules: u64,
    epoch: u64,
    lineage: u32,
    charged_at: u64,
    /// See [`Rules::drained_by`].
    drained: u128,
}

impl Ticket {
    pub(super) fn new(rules: &Rules, lineage: u32, charged_at: u64, now: Time) -> Self {
        Self {
            rules: rules.id,
            epoch: rules.epoch,
            lineage,
            charged_at,
            drained: rules.drained_by(if now.is_live { now.millis } else { charged_at }),
        }
    }

    fn refund(&self, rules: &Rules, cost: u32, units: u32) -> Order {
        let mut order = Order {
            action: Action::Refund,
            amount: units.into(),
            bound: cost.into(),
            lineage: self.lineage,
            charged_at: Some(self.charged_at),
        };
        if let Some(counter) = rules.counter() {
            let mut outstanding = u128::from(cost) * DRAINED_UNIT;
            if rules.id != self.rules {
                let drained = (rules.drained_by(rules.since.millis)).saturating_sub(self.drained);
                (outstanding, order.charged_at) = (outstanding.saturating_sub(drained), None);
            }
            let (per_unit, scale) = (counter.per_unit(), rules.scale());
            order.amount = order.amount.saturating_mul(per_unit * scale);
            order.bound = u64::try_from(outstanding * u128::from(per_unit) / DRAINED_UNIT)
                .map_or(u64::MAX, |bound| bound.saturating_mul(scale));
        }
        order
    }
}

impl Reservation {
    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The units reserved.
    pub fn cost(&self) -> u32 {
        self.cost
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reservation({} units, {:?})", self.cost, self.decision)
    }
}

impl RedisLimiter {
    /// As [`check_n`](Self::check_n), but the charge can be [refunded](Self::refund).
    /// The error is the denial.
    pub async fn reserve(&self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        let key = UserKey::new(key.as_key());
        let mut receipt = Receipt::default();
        let decision = decide(&key, &[(self, cost)], Intent::Reserve(&mut receipt)).await[0];
        if !decision.is_allowed() {
            return Err(decision);
        }
        Ok(Reservation {
            limiter: self.shared.id,
            key,
            decision,
            cost,
            receipt,
        })
    }

    /// Gives back up to `units` of a reservation, and says how many whole units came back.
    /// The rules are those of [`RateLimiter::refund`](crate::RateLimiter::refund).
    ///
    /// A reservation made during an outage is refunded in process. Any other needs the server,
    /// and [`Error::Unavailable`] says that it did not answer.
    pub async fn refund(&self, reservation: Reservation, units: u32) -> Result<u32, Error> {
        let Reservation {
            key, cost, receipt, ..
        } = reservation;
        if reservation.limiter != self.shared.id {
            return Err(Refusal::ForeignReservation.into());
        }
        if units > cost {
            let reserved = cost;
            return Err(Refusal::RefundTooLarge { units, reserved }.into());
        }
        let rules = self.shared.rules.load_full();
        let refund_here = |units| {
            let now = Time::given_or_now(self.at);
            (self.fallback()).map_or(0, |local| local.refund(receipt.local, cost, units, now))
        };
        let Some(ticket) = receipt
            .shared
            .filter(|t| t.epoch == rules.epoch && units != 0)
        else {
            let returned = refund_here(units);
            self.shared.store.denials.forget(&key);
            return Ok(returned);
        };

        let order = ticket.refund(&rules, cost, units);
        let per_unit = rules.counter().map_or(1, |counter| counter.per_unit()) * rules.scale();
        let returned = (self.amend(&key, rules, order).await? / per_unit).min(units.into()) as u32;
        refund_here(returned);
        Ok(returned)
    }
}
