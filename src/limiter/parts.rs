//! The parts of a decision that a gate puts together itself: it names a tier, asks again while it
//! holds a request, and counts the request once.

use std::sync::Arc;

use smallvec::SmallVec;

use super::RateLimiter;
use super::group::{Charge, decide_all};
use super::reservation::{Reservation, Terms};
use super::waiter::Queue;
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::group::FEW;
use crate::store::rules::Rules;
use crate::strategies::Demand;
use crate::sync::pinned;

/// A policy that a request can name in place of its limiter's. A key keeps its usage from one
/// tier to the next.
#[derive(Clone)]
pub(crate) struct Tier(Arc<Rules>);

impl Tier {
    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.0.policy.as_ref()
    }
}

/// One charge of a gate's request.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a> {
    pub(crate) limiter: &'a RateLimiter,
    pub(crate) tier: Option<&'a Tier>,
    pub(crate) key: KeyRef<'a>,
    pub(crate) cost: u32,
    /// `None` for a caller's time that is out of range.
    pub(crate) when: Option<When>,
    pub(crate) is_reserved: bool,
}

impl Ask<'_> {
    /// Decides it alone, with no reservation.
    #[inline(always)]
    pub(crate) fn decide(&self, demand: Demand) -> Decision {
        let shared = &*self.limiter.shared;
        match (self.when, self.tier) {
            (Some(When::Live), None) => {
                shared.ask_uncounted(self.key, move || (demand, When::Live))
            }
            (Some(when), tier) => shared.store.pinned(|store| {
                let (key, tier) = (shared.hash(self.key), tier.map(|tier| &tier.0));
                (store
                    .decide_in::<()>(tier, &key, store.find(&key), demand, when)
                    .0)
                    .decision
            }),
            (None, _) => shared.time_out_of_range(),
        }
    }

    /// Charges all or none, and gives `keep` the index and the reservation of each that asks for one.
    #[inline(always)]
    pub(crate) fn decide_all(
        asks: &[Self],
        decisions: &mut [Decision],
        mut keep: impl FnMut(usize, Reservation),
    ) {
        let charges: SmallVec<[_; FEW]> = asks
            .iter()
            .map(|ask| {
                let mut charge = Charge::new(&ask.limiter.shared, ask.key, ask.cost, ask.when);
                (charge.claim.tier, charge.claim.is_reserved) =
                    (ask.tier.map(|tier| &tier.0), ask.is_reserved);
                charge
            })
            .collect();
        let tickets = pinned(|guard| decide_all(&charges, decisions, guard));
        for (index, ticket) in tickets {
            let (
                Ask {
                    limiter, key, cost, ..
                },
                decision,
            ) = (asks[index], decisions[index]);
            if let Ok(terms) = Terms::new(limiter.shared.id, decision, cost) {
                keep(
                    index,
                    Reservation::new(terms, limiter.shared.hash(key), ticket),
                );
            }
        }
    }
}

impl RateLimiter {
    pub(crate) fn tier(&self, policy: Policy) -> Tier {
        Tier(self.shared.store.tier(policy))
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
