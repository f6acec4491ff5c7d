//! Charges that are corrected once the response is known.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::response::Parts;
use http::{HeaderMap, HeaderName};

use crate::{RateLimiter, Reservation};

pub(super) type Clock = Arc<dyn Fn() -> Duration + Send + Sync>;
type CostOf = Box<dyn Fn(&Parts) -> Option<u32> + Send + Sync>;

/// How a limit learns a request's true cost.
#[derive(Default)]
pub(super) struct Settlement {
    /// If set, a response with any other status costs nothing.
    pub(super) statuses: Option<Vec<u16>>,
    pub(super) header: Option<HeaderName>,
    pub(super) closure: Option<CostOf>,
    /// Whether the handler may set the cost. It may not under a limit that only counts statuses.
    pub(super) takes_cost: bool,
}

impl Settlement {
    pub(super) fn cost_of(&self, response: &Parts) -> Option<u32> {
        if (self.statuses.as_ref())
            .is_some_and(|counted| !counted.contains(&response.status.as_u16()))
        {
            return Some(0);
        }
        (self.closure.as_ref().and_then(|cost| cost(response)))
            .or_else(|| self.cost_in(&response.headers))
    }

    /// A number too large to charge counts as the largest.
    fn cost_in(&self, headers: &HeaderMap) -> Option<u32> {
        let cost: u128 = headers
            .get(self.header.as_ref()?)?
            .to_str()
            .ok()?
            .trim()
            .parse()
            .ok()?;
        Some(cost.try_into().unwrap_or(u32::MAX))
    }
}

/// A charge that can still be changed.
pub(super) enum Reserved {
    Local(RateLimiter, Reservation),
    #[cfg(feature = "redis")]
    Redis(crate::redis::RedisLimiter, Box<crate::redis::Reservation>),
}

impl Reserved {
    /// Changes the charge to `cost`. If that fails the charge stays, since the response no longer
    /// depends on it.
    pub(super) fn settle(self, cost: u32, now: Option<Duration>) {
        match (self, now) {
            (Self::Local(limiter, held), Some(now)) => _ = limiter.at(now).settle(held, cost),
            (Self::Local(limiter, held), None) => _ = limiter.settle(held, cost),
            #[cfg(feature = "redis")]
            (Self::Redis(limiter, held), _) => limiter.settle_later(*held, cost),
        }
    }
}

/// One request's charges that are not settled yet. The response and the handler both reach them,
/// and the first to name a cost settles.
pub(super) struct Unsettled {
    charges: Mutex<Vec<(Arc<Settlement>, Reserved)>>,
    clock: Option<Clock>,
}

impl Unsettled {
    pub(super) fn new(charges: Vec<(Arc<Settlement>, Reserved)>, clock: Option<Clock>) -> Self {
        let charges = Mutex::new(charges);
        Self { charges, clock }
    }

    /// Settles the charges that the response's head decides. True if some are waiting for a
    /// trailer.
    pub(super) fn settle_by_response(&self, response: &Parts) -> bool {
        self.settle(|settlement| settlement.cost_of(response))
    }

    pub(super) fn settle_by_trailers(&self, trailers: &HeaderMap) {
        self.settle(|settlement| settlement.cost_in(trailers));
    }

    pub(super) fn settle_at(&self, cost: u32) {
        self.settle(|settlement| settlement.takes_cost.then_some(cost));
    }

    fn settle(&self, cost_of: impl Fn(&Settlement) -> Option<u32>) -> bool {
        let mut charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.clock.as_ref().map(|clock| clock());
        for (settlement, reserved) in std::mem::take(&mut *charges) {
            match cost_of(&settlement) {
                Some(cost) => reserved.settle(cost, now),
                None => charges.push((settlement, reserved)),
            }
        }
        charges
            .iter()
            .any(|(settlement, _)| settlement.header.is_some())
    }
}
