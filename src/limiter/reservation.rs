//! Charges that can be given back.

use std::fmt;

use super::shared::Shared;
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::KeyRef;
use crate::model::time::When;
use crate::store::key::HashedKey;
use crate::store::receipt::Ticket;
use crate::strategies::Demand;

/// An admitted request that can be refunded once, with
/// [`RateLimiter::refund`](crate::RateLimiter::refund). Dropping it keeps the charge.
pub struct Reservation {
    limiter: u64,
    decision: Decision,
    cost: u32,
    /// `None` if the request passed without a charge.
    charge: Option<(HashedKey, Ticket)>,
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
        f.debug_struct("Reservation")
            .field("decision", &self.decision)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}

impl Shared {
    pub(super) fn reserve(
        &self,
        key: KeyRef<'_>,
        cost: u32,
        when: When,
    ) -> Result<Reservation, Decision> {
        let key = self.hash(key);
        let decided = self.store.pinned(|store| {
            let (decided, _) = store.decide(&key, store.find(&key), Demand::spend(cost), when);
            self.counters.count(&decided.decision, store.guard);
            decided
        });
        let charge = decided.receipt.map(|ticket| (key, ticket));
        self.reservation(decided.decision, cost, charge)
    }

    pub(super) fn reservation(
        &self,
        decision: Decision,
        cost: u32,
        charge: Option<(HashedKey, Ticket)>,
    ) -> Result<Reservation, Decision> {
        if !decision.is_allowed() {
            return Err(decision);
        }
        Ok(Reservation {
            limiter: self.id,
            decision,
            cost,
            charge,
        })
    }

    pub(super) fn refund(
        &self,
        reservation: Reservation,
        units: u32,
        when: When,
    ) -> Result<u32, Error> {
        if reservation.limiter != self.id {
            return Err(Error::ForeignReservation);
        }
        if units > reservation.cost {
            let reserved = reservation.cost;
            return Err(Error::RefundTooLarge { units, reserved });
        }
        let Some((key, ticket)) = reservation.charge.filter(|_| units != 0) else {
            return Ok(0);
        };
        (self.store).pinned(|store| store.refund(store.find(&key), &ticket, units, when))
    }
}
