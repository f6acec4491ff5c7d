//! What a gate tells closures and handlers about a request.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use http::Extensions;

use super::quota::Quota;
use crate::Decision;
use crate::http::decision::attempt::{HeldPermit, LimitDecision};
use crate::http::decision::told::Told;
use crate::http::settlement::Unsettled;
use crate::rules::routing::ip::Ip;

/// What a gate knows about a request. It is in the request's extensions, for the gate's own
/// closures and for all that comes after the gate.
///
/// ```
/// use axum::Extension;
/// use ringlimit::http::Client;
///
/// async fn handler(Extension(client): Extension<Client>) -> String {
///     let left = client.quota().map(|quota| quota.remaining());
///     format!("{:?} has {left:?} requests left", client.address())
/// }
/// ```
#[derive(Clone)]
pub struct Client {
    address: Option<Ip>,
    quota: Option<Decision>,
    /// What the request holds at each gate that it has passed.
    held: Vec<Holding>,
}

#[derive(Clone)]
struct Holding {
    unsettled: Option<Arc<Unsettled>>,
    /// Weak, so that a handler which keeps its `Client` does not keep them by accident.
    permits: Option<Weak<[HeldPermit]>>,
}

/// Keeps a request counted as in flight until this is dropped. It comes from [`Client::permits`].
#[derive(Clone)]
#[must_use = "dropping it frees the permits with the response"]
pub struct Permits(#[allow(dead_code, reason = "only its drop matters")] Vec<Arc<[HeldPermit]>>);

impl fmt::Debug for Permits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permits").finish_non_exhaustive()
    }
}

impl Client {
    /// The client's address, from behind any trusted proxies. `None` if the server gave no peer.
    pub fn address(&self) -> Option<IpAddr> {
        self.address.map(Ip::get)
    }

    /// The decision of the enforced limit with the least left. `None` if no such limit applies, and
    /// in the closures that choose a key, a cost or a tier, which run before the decision.
    pub fn quota(&self) -> Option<Decision> {
        self.quota
    }

    /// Changes the request's charge to its true `cost`, such as after a streamed body. It reaches
    /// each limit with [`settle_in_handler`](crate::http::Limit::settle_in_handler), a `cost_header` or
    /// `settle_by` that the response has not settled already.
    pub fn settle(&self, cost: u32) {
        (self.held.iter().flat_map(|held| &held.unsettled))
            .for_each(|charges| charges.settle_at(cost));
    }

    /// The request's permits under `in_flight`, to keep past its response. Take them in the handler, and
    /// move them into the task of a WebSocket or of other work that goes on.
    pub fn permits(&self) -> Permits {
        Permits(
            self.held
                .iter()
                .filter_map(|held| held.permits.as_ref()?.upgrade())
                .collect(),
        )
    }

    #[inline(always)]
    pub(crate) fn new(address: Option<Ip>, decisions: &[LimitDecision<'_>], quota: &Quota) -> Self {
        let advertised = decisions.iter().filter(|decided| decided.is_advertised());
        Self {
            address,
            quota: (advertised
                .map(|decided| &decided.decision)
                .min_by_key(|decision| decision.remaining()))
            .copied(),
            held: match (quota.unsettled(), quota.permits()) {
                (None, None) => Vec::new(),
                (unsettled, permits) => vec![Holding {
                    unsettled: unsettled.cloned(),
                    permits: permits.map(Arc::downgrade),
                }],
            },
        }
    }

    /// Adds this to a request's extensions, merged with what an earlier gate has put there.
    #[inline(always)]
    pub(crate) fn insert_into(self, extensions: &mut Extensions) {
        match extensions.get_mut::<Self>() {
            Some(own) => {
                own.address = self.address.or(own.address);
                own.quota =
                    (self.quota.into_iter().chain(own.quota)).min_by_key(Decision::remaining);
                own.held.extend(self.held);
            }
            None => _ = extensions.insert(self),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("address", &self.address())
            .field("quota", &self.quota)
            .finish_non_exhaustive()
    }
}
