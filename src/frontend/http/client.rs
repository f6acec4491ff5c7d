//! What a gate tells closures and handlers about a request.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::Extensions;

use super::attempt::LimitDecision;
use super::quota::Quota;
use super::settlement::Unsettled;
use crate::Decision;
use crate::frontend::routing::ip::Ip;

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
    /// The unsettled charges of each gate that the request has passed.
    unsettled: Vec<Arc<Unsettled>>,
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
    /// each limit with [`settle_in_handler`](super::Limit::settle_in_handler), a `cost_header` or
    /// `settle_by` that the response has not settled already.
    pub fn settle(&self, cost: u32) {
        self.unsettled
            .iter()
            .for_each(|charges| charges.settle_at(cost));
    }

    #[inline(always)]
    pub(super) fn new(address: Option<Ip>, decisions: &[LimitDecision<'_>], quota: &Quota) -> Self {
        let advertised = decisions.iter().filter(|decided| decided.is_advertised());
        Self {
            address,
            quota: (advertised
                .map(|decided| &decided.decision)
                .min_by_key(|decision| decision.remaining()))
            .copied(),
            unsettled: quota
                .unsettled()
                .map_or_else(Vec::new, |charges| vec![Arc::clone(charges)]),
        }
    }

    /// Adds this to a request's extensions, merged with what an earlier gate has put there.
    #[inline(always)]
    pub(super) fn insert_into(self, extensions: &mut Extensions) {
        if let Some(earlier) = extensions.insert(self)
            && let Some(own) = extensions.get_mut::<Self>()
        {
            own.address = own.address.or(earlier.address);
            own.quota =
                (own.quota.into_iter().chain(earlier.quota)).min_by_key(Decision::remaining);
            own.unsettled.extend(earlier.unsettled);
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
