//! Charges that are corrected once the response is known.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http::response::Parts;

use crate::http::closures::FindTrueCost;
use crate::rules::description::Settling;
use crate::{RateLimiter, Reservation};

pub(crate) type Clock = Arc<dyn Fn() -> Duration + Send + Sync>;

/// The HTTP status that stands for each gRPC status, as `google/rpc/code.proto` has it.
const GRPC_STATUSES: [u16; 17] = [
    200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401,
];

/// How a rule learns a request's true cost.
pub(crate) struct Settlement {
    pub(crate) by: Settling,
    pub(crate) closure: Option<FindTrueCost>,
}

impl Settlement {
    pub(crate) fn cost_of(&self, response: &Parts) -> Option<u32> {
        let status = grpc_status(&response.headers).unwrap_or(response.status.as_u16());
        if self.by.statuses.is_some() && status_is_in_trailers(response) {
            return None;
        }
        (self.cost_of_status(status))
            .or_else(|| self.closure.as_ref().and_then(|cost| cost(response)))
            .or_else(|| self.cost_in(&response.headers))
    }

    /// Nothing, if the status is not one that counts.
    fn cost_of_status(&self, status: u16) -> Option<u32> {
        (!self.by.statuses.as_ref()?.contains(&status)).then_some(0)
    }

    /// A fraction is rounded up, and a number too large to charge counts as the largest.
    fn cost_in(&self, headers: &HeaderMap) -> Option<u32> {
        let text = headers.get(self.by.header.as_ref()?)?.to_str().ok()?.trim();
        let cost = text.parse::<f64>().ok().filter(|_| {
            text.starts_with(|first: char| first.is_ascii_digit() || "+.".contains(first))
        })?;
        (!cost.is_nan()).then(|| cost.ceil() as u32)
    }
}

fn grpc_status(headers: &HeaderMap) -> Option<u16> {
    let code: usize = headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
    Some(GRPC_STATUSES.get(code).copied().unwrap_or(500))
}

/// gRPC-Web has its trailers inside the body, where a gate does not look.
fn status_is_in_trailers(response: &Parts) -> bool {
    let rest = (response.headers.get(CONTENT_TYPE))
        .and_then(|given| given.as_bytes().strip_prefix(b"application/grpc"));
    response.status == 200
        && rest.is_some_and(|rest| !rest.starts_with(b"-"))
        && !response.headers.contains_key("grpc-status")
}

/// A charge that can still be changed.
pub(crate) enum Reserved {
    Local(RateLimiter, Reservation),
    #[cfg(feature = "redis")]
    Redis(crate::redis::RedisLimiter, Box<crate::redis::Reservation>),
}

impl Reserved {
    /// Changes the charge to `cost`. If that fails the charge stays, since the response no longer
    /// depends on it.
    pub(crate) fn settle(self, cost: u32, now: Option<Duration>) {
        match (self, now) {
            (Self::Local(limiter, held), Some(now)) => _ = limiter.at(now).settle(held, cost),
            (Self::Local(limiter, held), None) => _ = limiter.settle(held, cost),
            #[cfg(feature = "redis")]
            (Self::Redis(limiter, held), _) => limiter.settle_later(*held, cost),
        }
    }
}

/// One limit's charge of a request that has passed.
pub(crate) struct OpenCharge {
    settlement: Arc<Settlement>,
    /// `None` once it is settled.
    reserved: Option<Reserved>,
    /// The place of its decision among the request's.
    place: usize,
    /// What it was reserved at, and what it is now.
    costs: [u32; 2],
    /// The head of a gRPC response that has its status in the trailers: what it would cost by itself.
    awaits_status: Option<Option<u32>>,
}

impl OpenCharge {
    pub(crate) fn new(
        settlement: Arc<Settlement>,
        reserved: Reserved,
        place: usize,
        cost: u32,
    ) -> Self {
        Self {
            settlement,
            reserved: Some(reserved),
            place,
            costs: [cost; 2],
            awaits_status: None,
        }
    }
}

/// One request's charges that are not settled yet. The response and the handler both reach them,
/// and the first to name a cost settles.
pub(crate) struct Unsettled {
    charges: Mutex<Vec<OpenCharge>>,
    clock: Option<Clock>,
}

impl Unsettled {
    pub(crate) fn new(charges: Vec<OpenCharge>, clock: Option<Clock>) -> Self {
        let charges = Mutex::new(charges);
        Self { charges, clock }
    }

    /// Settles the charges that the response's head decides. True if some are waiting for a trailer.
    pub(crate) fn settle_by_response(&self, response: &Parts) -> bool {
        self.settle(|charge| {
            let Settlement { by, closure } = &*charge.settlement;
            if by.statuses.is_some() && status_is_in_trailers(response) {
                let by_closure = closure.as_ref().and_then(|cost| cost(response));
                charge.awaits_status =
                    Some(by_closure.or_else(|| charge.settlement.cost_in(&response.headers)));
            }
            charge.settlement.cost_of(response)
        });
        let mut charges = self.charges();
        for charge in charges
            .iter_mut()
            .filter(|charge| !charge.settlement.by.in_handler && charge.awaits_status.is_none())
        {
            // Nothing can change it any more. While it is open, it keeps a lockout from starting.
            charge.reserved = None;
        }
        let awaits_trailers = |charge: &OpenCharge| {
            charge.settlement.by.header.is_some() || charge.awaits_status.is_some()
        };
        charges
            .iter()
            .any(|charge| charge.reserved.is_some() && awaits_trailers(charge))
    }

    pub(crate) fn settle_by_trailers(&self, trailers: &HeaderMap) {
        self.settle(|charge| {
            let (settlement, by_head) = (&charge.settlement, charge.awaits_status.take());
            let by_status = by_head
                .and_then(|_| settlement.cost_of_status(grpc_status(trailers).unwrap_or(200)));
            by_status
                .or(by_head.flatten())
                .or_else(|| settlement.cost_in(trailers))
        });
    }

    pub(crate) fn settle_at(&self, cost: u32) {
        self.settle(|charge| charge.settlement.by.in_handler.then_some(cost));
    }

    /// The place of each charge that has changed, what it was reserved at, and what it is now.
    pub(crate) fn changes(&self) -> Vec<(usize, [u32; 2])> {
        let charges = self.charges();
        let changed = charges
            .iter()
            .filter(|charge| charge.costs[0] != charge.costs[1]);
        changed.map(|charge| (charge.place, charge.costs)).collect()
    }

    fn settle(&self, cost_of: impl Fn(&mut OpenCharge) -> Option<u32>) {
        let now = self.clock.as_ref().map(|clock| clock());
        for charge in self
            .charges()
            .iter_mut()
            .filter(|charge| charge.reserved.is_some())
        {
            if let Some(cost) = cost_of(charge)
                && let Some(reserved) = charge.reserved.take()
            {
                reserved.settle(cost, now);
                charge.costs[1] = cost;
            }
        }
    }

    fn charges(&self) -> MutexGuard<'_, Vec<OpenCharge>> {
        self.charges.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A gRPC response whose trailers never reached the gate counts as its head said.
impl Drop for Unsettled {
    fn drop(&mut self) {
        if self
            .charges()
            .iter()
            .any(|charge| charge.awaits_status.is_some())
        {
            self.settle_by_trailers(&HeaderMap::new());
        }
    }
}
