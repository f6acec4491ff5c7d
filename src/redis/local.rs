//! A wrapper around an in-process limiter that takes times and keys in the form that the Redis
//! client has them.

use super::error::Error;
use super::keys::UserKey;
use super::rules::Time;
use crate::limiter::{Charge, RateLimiter, Reservation};
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::store::Override;

/// Calls a method that a limiter has both on the live clock and at a given time.
macro_rules! at {
    ($limiter:expr, $time:expr, $($call:tt)*) => {
        if $time.is_live {
            $limiter.$($call)*
        } else {
            $limiter.at(std::time::Duration::from_millis($time.millis)).$($call)*
        }
    };
}

pub(super) struct LocalLimiter(pub(super) RateLimiter);

impl LocalLimiter {
    pub(super) fn new(policy: Policy, max_keys: usize) -> Result<Self, Error> {
        Ok(Self(
            RateLimiter::builder(policy).max_keys(max_keys).build()?,
        ))
    }

    pub(super) fn update(&self, policy: Policy, time: Time) {
        if time.is_live {
            return self.0.update(policy);
        }
        let updated = (self.0.at(std::time::Duration::from_millis(time.millis))).update(policy);
        updated.expect("Redis takes no time that is out of range in process");
    }

    pub(super) fn set_override(&self, key: &UserKey, policy: Option<Policy>, time: Time) {
        let store = self.0.store();
        store.set_override(
            &store.hasher.hash(&key.as_key()),
            policy.map(Override::Policy),
            time.when(),
        );
    }

    pub(super) fn peek(&self, key: &UserKey, time: Time) -> Decision {
        at!(self.0, time, peek(key))
    }

    pub(super) fn charge<'a>(&'a self, key: &'a UserKey, time: Time, cost: u32) -> Charge<'a> {
        at!(self.0, time, charge(key, cost))
    }

    /// Charges `units`. If `keep` is given, the charge is reserved and the reservation is stored
    /// there.
    pub(super) fn spend(
        &self,
        key: &UserKey,
        time: Time,
        units: u32,
        keep: Option<&mut Option<Reservation>>,
    ) -> Decision {
        let Some(keep) = keep else {
            return at!(self.0, time, check_n(key, units));
        };
        match at!(self.0, time, reserve(key, units)) {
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
            at!(self.0, time, refund(charge, units)).unwrap_or(0)
        })
    }

    pub(super) fn overdraw(&self, key: &UserKey, time: Time, units: u32) {
        self.0.overdraw(key, units, time.when());
    }

    pub(super) fn reset(&self, key: &UserKey) {
        self.0.reset(key);
    }
}
