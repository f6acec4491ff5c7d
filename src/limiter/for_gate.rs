//! What a gate needs of a limiter beyond its public API. A gate can choose a tier, may ask several
//! times while it delays a request, and counts each request only once.

use std::sync::Arc;

use super::RateLimiter;
use super::group::{Charge, decide_all};
use super::request::Operation;
use super::reservation::{Reservation, ReservationInfo};
use super::shared::Shared;
use super::waiter::Queue;
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::Limit;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::rules::Rules;
use crate::strategies::Demand;
use crate::sync::pinned;

/// A policy that a request can name in place of its limiter's, and of any override. A key keeps its
/// usage from one tier to the next.
#[derive(Clone)]
pub(crate) struct Tier {
    rules: Arc<Rules>,
    /// The same policy as a plan, which converts nothing.
    plan: Option<Arc<PreparedPlan>>,
}

impl Tier {
    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.rules.policy.as_ref()
    }
}

/// A gate's request to one limiter in this process.
#[derive(Clone, Copy)]
pub(crate) struct LocalRequest<'a> {
    pub(crate) limiter: &'a RateLimiter,
    pub(crate) tier: Option<&'a Tier>,
    /// `None` for a caller's time that is out of range.
    pub(crate) when: Option<When>,
    pub(crate) is_reserved: bool,
}

impl<'a> LocalRequest<'a> {
    /// Decides a request by itself, with no reservation.
    #[inline(always)]
    pub(crate) fn decide(self, key: impl Key, demand: Demand) -> Decision {
        let shared = &*self.limiter.shared;
        match (self.when, self.limit(&key)) {
            (Some(When::Live), Limit::Own) => {
                shared.decide(key, move || Operation::uncounted(demand, When::Live))
            }
            (Some(When::Live), Limit::Plan(plan)) => shared.decide(key, move || {
                Operation::uncounted(demand, When::Live).under(plan)
            }),
            (Some(when), limit) => decide_by(shared, limit, key.as_key(), demand, when),
            (None, _) => shared.time_out_of_range(),
        }
    }

    /// A part of a request for [`decide_all`](Self::decide_all).
    #[inline(always)]
    pub(crate) fn charge(self, key: KeyRef<'a>, cost: u32) -> Charge<'a> {
        let mut charge = Charge::new(&self.limiter.shared, key, cost, self.when);
        (charge.claim.limit, charge.claim.is_reserved) = (self.limit(&key), self.is_reserved);
        charge
    }

    /// A tier's plan serves unless it would yield to an override, or the limiter's window has changed.
    #[inline(always)]
    fn limit(self, key: &impl Key) -> Limit<'a> {
        match self.tier {
            None => Limit::Own,
            Some(Tier {
                plan: Some(prepared),
                ..
            }) if self.limiter.shared.store.current.takes(&prepared.plan)
                && !self.limiter.has_override(key.as_key()) =>
            {
                Limit::Plan(&prepared.plan)
            }
            Some(tier) => Limit::Tier(&tier.rules),
        }
    }

    /// Charges all or none. For each charge that asked for a reservation, `keep` gets its index and
    /// the reservation.
    #[inline(always)]
    pub(crate) fn decide_all(
        charges: &[Charge<'_>],
        decisions: &mut [Decision],
        mut keep: impl FnMut(usize, Reservation),
    ) {
        for (index, ticket) in pinned(|guard| decide_all(charges, decisions, guard)) {
            let Charge { shared, claim, .. } = charges[index];
            if let Ok(info) = ReservationInfo::new(shared.id, decisions[index], claim.cost) {
                keep(
                    index,
                    Reservation::new(info, shared.hash(claim.key), ticket, claim.limit.plan()),
                );
            }
        }
    }
}

#[inline(never)]
fn decide_by(
    shared: &Shared,
    limit: Limit<'_>,
    key: KeyRef<'_>,
    demand: Demand,
    when: When,
) -> Decision {
    let key = shared.hash(key);
    (shared.store).pinned(|store| {
        (store
            .decide::<()>(&key, store.find(&key), limit, demand, when)
            .0)
            .decision
    })
}

impl RateLimiter {
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.shared.id
    }

    pub(crate) fn tier(&self, policy: Policy) -> Tier {
        let plan = self.shared.store.plan(policy.clone()).ok();
        Tier {
            plan,
            ..self.brief_tier(policy)
        }
    }

    /// A tier that is cheap to make, as it leaves the limiter's states as they are laid out.
    pub(crate) fn brief_tier(&self, policy: Policy) -> Tier {
        let rules = self.shared.store.tier(policy);
        Tier { rules, plan: None }
    }

    /// The policy of the key's override, or `Some(None)` for an exemption.
    pub(crate) fn override_of(&self, key: KeyRef<'_>) -> Option<Option<Policy>> {
        self.shared.store.override_of(&self.shared.hash(key))
    }

    /// Whether the key has an override or an exemption. It takes no lock.
    #[inline]
    pub(crate) fn has_override(&self, key: KeyRef<'_>) -> bool {
        self.shared.store.has_override(|| self.shared.hash(key))
    }

    #[inline]
    pub(crate) fn count(&self, decision: &Decision) {
        self.shared.count(decision);
    }

    pub(crate) fn queue(&self, key: KeyRef<'_>) -> Queue<'_> {
        self.shared.queue(key)
    }
}
