//! Charges that can be given back.

use std::fmt;

use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::receipt::Receipt;
use super::request::{Intent, decide};
use super::rules::Time;
use super::script::Item;
use crate::model::decision::Decision;
use crate::model::error::Error as Refusal;
use crate::model::key::Key;

/// An admitted request that can be refunded once, with [`RedisLimiter::refund`].
/// Dropping it keeps the charge.
pub struct Reservation {
    limiter: u64,
    key: UserKey,
    decision: Decision,
    cost: u32,
    receipt: Receipt,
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
        let decision = decide(&key, &[self.claim(cost)], Intent::Reserve(&mut receipt)).await[0];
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
    /// A reservation made during an outage is refunded in process, until it has been written
    /// back; then nothing comes back. Any other needs the server, and
    /// [`Error::Unavailable`] says that it did not answer.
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
            let (shared, now) = (&self.shared, Time::given_or_now(self.at));
            shared.fallback.seen.refund(receipt.seen, cost, units, now);
            (shared.ledger.unwritten).refund(receipt.unwritten, cost, units, now)
        };
        let Some(ticket) = (receipt.on_server).filter(|t| t.epoch == rules.epoch && units != 0)
        else {
            return Ok(refund_here(units));
        };

        let order = ticket.refund(&rules, cost, units);
        let per_unit = rules.counter().map_or(1, |counter| counter.per_unit()) * rules.scale();
        let item = Item::new(&key, rules, self.at, order);
        let returned = (self.shared.amend(&key, item).await? / per_unit).min(units.into()) as u32;
        refund_here(returned);
        Ok(returned)
    }
}
