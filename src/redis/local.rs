//! A wrapper around an in-process limiter that takes times and keys in the form that the Redis
//! client has them.

use super::error::Error;
use super::keys::UserKey;
use super::terms::Time;
use crate::limiter::{Plan, RateLimiter, Reservation, Uncounted};
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::store::Override;
use crate::strategies::Demand;

pub(super) struct LocalLimiter(pub(super) RateLimiter);

impl LocalLimiter {
    pub(super) fn new(policy: Policy, max_keys: usize) -> Result<Self, Error> {
        Ok(Self(
            RateLimiter::builder(policy).max_keys(max_keys).build()?,
        ))
    }

    pub(super) fn update(&self, policy: Policy, time: Time) {
        self.0.store().update(&policy, time.when());
    }

    pub(super) fn set_override(&self, key: &UserKey, policy: Option<Policy>, time: Time) {
        let store = self.0.store();
        store.set_override(
            &store.hasher.hash(&key.as_key()),
            policy.map(Override::Policy),
            time.when(),
        );
    }

    pub(super) fn at<'a>(&'a self, plan: Option<&'a Plan>, time: Time) -> Uncounted<'a> {
        self.0.uncounted(plan, time.when())
    }

    pub(super) fn peek(&self, plan: Option<&Plan>, key: &UserKey, time: Time) -> Decision {
        self.at(plan, time).decide(key, Demand::peek(1))
    }

    /// Charges `units`. If `keep` is given, the charge is reserved and the reservation is stored
    /// there.
    pub(super) fn spend(
        &self,
        plan: Option<&Plan>,
        key: &UserKey,
        time: Time,
        units: u32,
        keep: Option<&mut Option<Reservation>>,
    ) -> Decision {
        let Some(keep) = keep else {
            return self.at(plan, time).decide(key, Demand::spend(units));
        };
        match self.at(plan, time).reserve(key, units) {
            Ok(reservation) => keep.insert(reservation).decision(),
            Err(denial) => denial,
        }
    }

    /// Refunds `units` of a request that cost `cost`, and says how many came back. The charge that
    /// was made here may be smaller or larger than that cost, so it is lowered to at most what is
    /// left of the cost.
    pub(super) fn refund(
        &self,
        charge: Option<Reservation>,
        cost: u32,
        units: u32,
        time: Time,
    ) -> u32 {
        charge.map_or(0, |charge| {
            let units = charge.cost().saturating_sub(cost - units).min(units);
            let returned = match time.is_live {
                true => self.0.refund(charge, units),
                false => self
                    .0
                    .at(std::time::Duration::from_millis(time.millis))
                    .refund(charge, units),
            };
            returned.unwrap_or(0)
        })
    }

    pub(super) fn reset(&self, key: &UserKey) {
        self.0.reset(key);
    }
}
