//! A limit that a request brings.

use std::fmt;
use std::sync::Arc;

use super::RateLimiter;
use super::group::Charge;
use super::request::Operation;
use super::reservation::Reservation;
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::When;
use crate::store::state::plan::PreparedPlan;
use crate::strategies::Demand;

/// Another limit on a limiter's usage, from [`RateLimiter::plan`].
///
/// A request through a plan is charged to the key's one count, and judged by the plan's limit, burst,
/// lockout and shadow flag. Nothing is stored about the plan, so a key may change plans at any request.
/// A key's override comes first. While the limiter has another strategy or window than the plan,
/// its own policy decides.
///
/// ```
/// use ringlimit::{Policy, RateLimiter};
///
/// let free = RateLimiter::with_policy(Policy::parse("sliding-window-log", "10/day")?);
/// let pro = free.plan(Policy::parse("sliding-window-log", "100/day")?)?;
/// assert!(free.check_n("acme", 10).is_allowed());
/// assert_eq!(pro.check("acme").remaining(), 89);
/// assert!(!free.check("acme").is_allowed());
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    limiter: RateLimiter,
    pub(super) prepared: Arc<PreparedPlan>,
}

impl RateLimiter {
    /// Prepares a [`Plan`]. It is an error unless the policy has this limiter's window and built-in
    /// strategy. A call may cost as much as an [`update`](Self::update), so keep the plan.
    pub fn plan(&self, policy: Policy) -> Result<Plan, Error> {
        let own = self.policy();
        if !policy.counts_like(&own) || matches!(own.strategy(), StrategyKind::Custom(_)) {
            let (plan, policy) = (policy.to_string(), own.to_string());
            return Err(Error::PlanMismatch { plan, policy });
        }
        Ok(self.plan_ahead(policy))
    }

    /// As [`plan`](Self::plan), for a built-in strategy and any window. It applies while the limiter
    /// has that window.
    pub(crate) fn plan_ahead(&self, policy: Policy) -> Plan {
        Plan {
            limiter: self.clone(),
            prepared: self.shared.store.plan(policy),
        }
    }
}

impl Plan {
    /// See [`RateLimiter::check`].
    #[inline]
    pub fn check(&self, key: impl Key) -> Decision {
        self.decide(key, || Operation::spend(1, When::Live))
    }

    /// See [`RateLimiter::check_n`].
    #[inline]
    pub fn check_n(&self, key: impl Key, cost: u32) -> Decision {
        self.decide(key, move || Operation::spend(cost, When::Live))
    }

    /// See [`RateLimiter::peek`].
    #[inline]
    pub fn peek(&self, key: impl Key) -> Decision {
        self.decide(key, || Operation::uncounted(Demand::peek(1), When::Live))
    }

    /// See [`RateLimiter::reserve`]. The limiter settles or refunds the reservation.
    #[inline]
    pub fn reserve(&self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        let plan = Some(&*self.prepared);
        (self.limiter.shared).reserve(key.as_key(), plan, cost, Some(When::Live))
    }

    /// See [`RateLimiter::charge`]. Charges for one key of one limiter are added up, and judged as
    /// the first of them is.
    #[inline]
    pub fn charge<'a>(&'a self, key: &'a (impl Key + ?Sized), cost: u32) -> Charge<'a> {
        let mut charge = self.limiter.charge(key, cost);
        charge.claim.plan = Some(&self.prepared);
        charge
    }

    /// The plan's policy.
    pub fn policy(&self) -> &Policy {
        &self.prepared.policy
    }

    /// Sets the plan that replaces this one once an update has changed the limiter's window.
    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn precede(&self, next: &Self) {
        if self.limiter.shared.id == next.limiter.shared.id {
            let _ = self.prepared.successor.set(Arc::clone(&next.prepared));
        }
    }

    #[inline(always)]
    fn decide(&self, key: impl Key, operation: impl Fn() -> Operation<'static>) -> Decision {
        let plan = &*self.prepared;
        (self.limiter.shared).decide(key, move || operation().under(plan))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("limiter", &self.limiter.name())
            .field("policy", self.policy())
            .finish()
    }
}
