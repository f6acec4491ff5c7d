//! Charges whose true cost is known later.

use std::fmt;

use super::shared::LimiterCore;
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::KeyRef;
use crate::model::time::When;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Overdraft, Ticket};
use crate::store::tables::key::HashedKey;
use crate::strategies::Demand;

/// An admitted request that can be [settled](crate::RateLimiter::settle) or
/// [refunded](crate::RateLimiter::refund) once. Dropping it settles it as it is.
pub struct Reservation {
    info: ReservationInfo,
    key: HashedKey,
    /// `None` if the request passed without a charge.
    ticket: Option<Ticket>,
    /// A bucket goes on refilling at this plan's rate until the charge is settled.
    plan: Option<std::sync::Arc<PreparedPlan>>,
}

/// The part of a reservation that is the same in process and on Redis.
#[derive(Clone, Copy)]
pub(crate) struct ReservationInfo {
    limiter: u64,
    pub(crate) decision: Decision,
    pub(crate) cost: u32,
}

/// The units by which a reservation is to change.
#[derive(Clone, Copy)]
pub(crate) enum Correction {
    Refund(u32),
    Excess(u32),
}

impl ReservationInfo {
    /// If `decision` is a denial, it is returned as the error.
    #[inline]
    pub(crate) fn new(limiter: u64, decision: Decision, cost: u32) -> Result<Self, Decision> {
        let info = Self {
            limiter,
            decision,
            cost,
        };
        if decision.is_allowed() {
            Ok(info)
        } else {
            Err(decision)
        }
    }

    /// Checks that `limiter` made this reservation, and that `units` is no more than was reserved.
    #[inline]
    pub(crate) fn check_refund(&self, limiter: u64, units: u32) -> Result<(), Error> {
        if self.limiter != limiter {
            return Err(Error::ForeignReservation);
        }
        let reserved = self.cost;
        if units > reserved {
            return Err(Error::RefundTooLarge { units, reserved });
        }
        Ok(())
    }

    /// The correction that settles this reservation at `cost`. `limiter` must have made the reservation.
    #[inline]
    pub(crate) fn correction(&self, limiter: u64, cost: u32) -> Result<Correction, Error> {
        self.check_refund(limiter, 0)?;
        Ok(match self.cost.checked_sub(cost) {
            Some(unused) => Correction::Refund(unused),
            // Under a shadow policy, a request that would have been denied was never charged. So it
            // owes no excess either.
            None if self.decision.would_deny() => Correction::Refund(0),
            None => Correction::Excess(cost - self.cost),
        })
    }

    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("decision", &self.decision)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}

impl Reservation {
    #[inline(always)]
    pub(super) fn new(
        info: ReservationInfo,
        key: HashedKey,
        ticket: Option<Ticket>,
        plan: Option<&PreparedPlan>,
    ) -> Self {
        let plan = plan.and_then(PreparedPlan::for_settling);
        Self {
            info,
            key,
            ticket,
            plan,
        }
    }

    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.info.decision
    }

    /// The units reserved.
    pub fn cost(&self) -> u32 {
        self.info.cost
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.describe(f)
    }
}

impl LimiterCore {
    /// `when` is `None` if the caller's time is out of range.
    #[inline(always)]
    pub(super) fn reserve(
        &self,
        key: KeyRef<'_>,
        plan: Option<&PreparedPlan>,
        cost: u32,
        when: Option<When>,
    ) -> Result<Reservation, Decision> {
        self.store.pinned(
            #[inline(always)]
            |store| {
                let (key, found) = (self.store.hasher).with_hashed(
                    &key,
                    #[inline(always)]
                    |key| (key, store.find(&key)),
                );
                let decided = match when {
                    Some(when) => store.decide(&key, found, plan, Demand::spend(cost), when).0,
                    None => self.time_out_of_range().into(),
                };
                self.counters.count(&decided.decision, store.guard);
                let info = ReservationInfo::new(self.id, decided.decision, cost)?;
                Ok(Reservation::new(info, key, decided.receipt, plan))
            },
        )
    }

    pub(super) fn refund(
        &self,
        reservation: &Reservation,
        units: u32,
        when: When,
    ) -> Result<u32, Error> {
        let Reservation {
            info,
            key,
            ticket,
            plan,
        } = reservation;
        info.check_refund(self.id, units)?;
        let Some(Ticket(charge)) = ticket.as_ref().filter(|_| units != 0) else {
            return Ok(0);
        };
        let returned = (self.store).pinned(|store| {
            store.refund(
                store.find(key),
                plan.as_deref(),
                &charge.charged,
                units,
                when,
            )
        });
        self.queues.wake(key);
        returned
    }

    #[inline]
    pub(super) fn settle(
        &self,
        reservation: &Reservation,
        cost: u32,
        when: When,
    ) -> Result<(), Error> {
        match reservation.info.correction(self.id, cost)? {
            Correction::Refund(units) => self.refund(reservation, units, when).map(drop),
            Correction::Excess(units) => {
                self.overdraw(&reservation.key, reservation.plan.as_deref(), units, when)
            }
        }
    }

    /// Records units whether or not they fit.
    pub(super) fn overdraw(
        &self,
        key: &HashedKey,
        plan: Option<&PreparedPlan>,
        units: u32,
        when: When,
    ) -> Result<(), Error> {
        let decided = (self.store).pinned(|store| {
            store
                .decide::<Overdraft>(key, store.find(key), plan, Demand::spend(units), when)
                .0
        });
        if decided.decision.is_custom() && decided.decision.would_deny() {
            return Err(Error::ExcessNotRecorded { units });
        }
        Ok(())
    }
}
