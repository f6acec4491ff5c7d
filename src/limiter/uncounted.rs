//! Requests that are left out of the statistics. A gate may ask several times while it holds a
//! request, and a limiter on Redis has limiters in process that only follow the server.

use super::group::{Charge, decide_all};
use super::request::Operation;
use super::reservation::{Reservation, ReservationInfo};
use super::{Plan, RateLimiter};
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::store::state::plan::PreparedPlan;
use crate::strategies::Demand;

/// A limiter under its own policy or one of its plans, at one time.
#[derive(Clone, Copy)]
pub(crate) struct Uncounted<'a> {
    limiter: &'a RateLimiter,
    plan: Option<&'a PreparedPlan>,
    when: When,
}

impl RateLimiter {
    #[inline(always)]
    pub(crate) fn uncounted<'a>(&'a self, plan: Option<&'a Plan>, when: When) -> Uncounted<'a> {
        Uncounted {
            limiter: self,
            plan: plan.map(|plan| &*plan.prepared),
            when,
        }
    }

    /// Adds a decision to the statistics.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn count(&self, decision: &Decision) {
        self.shared.count(decision);
    }

    /// The queue in which a key's requests wait.
    #[cfg(feature = "http")]
    pub(crate) fn queue(&self, key: KeyRef<'_>) -> super::Queue<'_> {
        self.shared.queue(key)
    }
}

impl<'a> Uncounted<'a> {
    #[inline(always)]
    pub(crate) fn decide(self, key: impl Key, demand: Demand) -> Decision {
        let Self {
            limiter,
            plan,
            when,
        } = self;
        let operation = move |when| Operation {
            plan,
            ..Operation::uncounted(demand, when)
        };
        // The fast path is compiled separately for the live clock, where it is some 5 ns shorter.
        match when {
            When::Live => limiter.shared.decide(key, move || operation(When::Live)),
            When::At(_) => limiter.shared.decide(key.as_key(), move || operation(when)),
        }
    }

    /// A part of a group.
    #[inline(always)]
    pub(crate) fn charge(self, key: KeyRef<'a>, cost: u32) -> Charge<'a> {
        let mut charge = Charge::new(&self.limiter.shared, key, cost, Some(self.when));
        charge.claim.plan = self.plan;
        charge
    }

    /// The units that count for a key, rounded up. They may be more than the limit.
    pub(crate) fn used(self, key: impl Key) -> u64 {
        let shared = &*self.limiter.shared;
        (shared.store).pinned(|store| store.used(&shared.hash(key.as_key()), self.plan, self.when))
    }

    #[cfg(feature = "redis")]
    pub(crate) fn reserve(self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        (self.limiter.shared).reserve(key.as_key(), self.plan, cost, Some(self.when))
    }

    /// Records units whether or not they fit, under a built-in strategy.
    #[cfg(feature = "redis")]
    pub(crate) fn overdraw(self, key: impl Key, units: u32) {
        let shared = &*self.limiter.shared;
        let _ = shared.overdraw(&shared.hash(key.as_key()), self.plan, units, self.when);
    }
}

/// Charges all or none. For each charge that asked for a reservation, `keep` gets its index and
/// the reservation.
#[inline(always)]
pub(crate) fn charge_all(
    charges: &[Charge<'_>],
    decisions: &mut [Decision],
    mut keep: impl FnMut(usize, Reservation),
) {
    for (index, ticket) in crate::sync::pinned(|guard| decide_all(charges, decisions, guard)) {
        let Charge { shared, claim, .. } = charges[index];
        if let Ok(info) = ReservationInfo::new(shared.id, decisions[index], claim.cost) {
            keep(
                index,
                Reservation::new(info, shared.hash(claim.key), Some(ticket), claim.plan),
            );
        }
    }
}
