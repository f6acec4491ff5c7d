//! Finds the client behind a connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

use super::error::BuildError;
use super::forwarded::hops;
use crate::RateLimiter;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// The most hops of a forwarding header that are examined.
const MAX_HOPS: usize = 32;

/// `64:ff9b::/96`, under which a translator presents IPv4 clients (RFC 6052).
const TRANSLATED_IPV4: u128 = 0x0064_ff9b << 96;

/// What a gate's log says, and its reply, when the server gives no peer address.
pub(super) const NO_PEER: &str = "The rate limiter needs the client's address, but the server \
    gave none. With axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`. With \
    hyper, or on a Unix socket, insert the peer's `SocketAddr` into the request's extensions.";

/// Counts of requests that point to a mistake in the setup, from
/// [`Gate::address_stats`](super::Gate::address_stats). The first of each kind is logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddressStats {
    /// Requests with a forwarding header from a peer that is not a trusted proxy.
    /// They were keyed by the peer.
    pub untrusted_forwarding: u64,
    /// Requests from a trusted proxy whose header named no client. They were keyed by the proxy.
    pub unresolved_forwarding: u64,
    /// Requests for which the server gave no peer address. They were answered with a 500.
    pub missing_peer: u64,
}

/// A client's address, and the network that it is counted under.
#[derive(Clone, Copy)]
pub(super) struct Client {
    address: IpAddr,
    pub(super) network: IpAddr,
}

impl Client {
    /// The network, unless the limiter has an override for this very address.
    #[inline(always)]
    pub(super) fn key_in(self, limiter: &RateLimiter) -> IpAddr {
        self.key_given(|address| limiter.has_override(address))
    }

    #[inline(always)]
    pub(super) fn key_given(self, has_override: impl FnOnce(IpAddr) -> bool) -> IpAddr {
        if self.address.is_ipv6() && has_override(self.address) {
            self.address
        } else {
            self.network
        }
    }
}

/// Counts an event, and tells the first occurrence from the rest.
#[derive(Default)]
struct Occurrences(CachePadded<AtomicU64>);

impl Occurrences {
    fn is_first(&self) -> bool {
        self.0.fetch_add(1, Relaxed) == 0
    }
}

pub(super) struct Addresses {
    proxies: Vec<IpNet>,
    header: HeaderName,
    ipv6_mask: u128,
    untrusted: Occurrences,
    unresolved: Occurrences,
    missing: Occurrences,
}

impl Default for Addresses {
    fn default() -> Self {
        Self {
            proxies: Vec::new(),
            header: X_FORWARDED_FOR,
            ipv6_mask: u128::MAX << (128 - 56),
            untrusted: Occurrences::default(),
            unresolved: Occurrences::default(),
            missing: Occurrences::default(),
        }
    }
}

impl Addresses {
    pub(super) fn trust(&mut self, text: &str) -> Result<(), BuildError> {
        let range = (text.trim().parse().ok())
            .or_else(|| text.trim().parse::<IpAddr>().ok().map(IpNet::from))
            .map(canonical)
            .ok_or_else(|| BuildError::InvalidProxy(text.to_owned()))?;
        if range.prefix_len() == 0 {
            return Err(BuildError::TrustsEveryone(text.to_owned()));
        }
        self.proxies.push(range);
        Ok(())
    }

    pub(super) fn set_header(&mut self, header: HeaderName) {
        self.header = header;
    }

    pub(super) fn set_ipv6_prefix(&mut self, length: u8) -> Result<(), BuildError> {
        if !(1..=128).contains(&length) {
            return Err(BuildError::InvalidIpv6Prefix(length));
        }
        self.ipv6_mask = u128::MAX << (128 - length);
        Ok(())
    }

    pub(super) fn stats(&self) -> AddressStats {
        AddressStats {
            untrusted_forwarding: self.untrusted.0.load(Relaxed),
            unresolved_forwarding: self.unresolved.0.load(Relaxed),
            missing_peer: self.missing.0.load(Relaxed),
        }
    }

    /// The client of a request, or `None` if there is no peer. Call it once for each request.
    #[inline(always)]
    pub(super) fn client(&self, peer: Option<IpAddr>, headers: &HeaderMap) -> Option<Client> {
        let Some(mut address) = peer.map(|peer| peer.to_canonical()) else {
            self.report_missing();
            return None;
        };
        if self.is_trusted(address) {
            address = self.behind(address, headers);
        } else if let Some(header) = headers.keys().find(|name| self.is_forwarding(name)) {
            self.report_untrusted(address, header);
        }
        let network = match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(address) => self.network_of(address),
        };
        Some(Client { address, network })
    }

    #[inline(always)]
    fn is_trusted(&self, address: IpAddr) -> bool {
        self.proxies.iter().any(|range| range.contains(&address))
    }

    /// Comparing a request's names with these is quicker than hashing these to look them up.
    #[inline(always)]
    fn is_forwarding(&self, name: &HeaderName) -> bool {
        *name == FORWARDED || *name == X_FORWARDED_FOR || *name == X_REAL_IP || *name == self.header
    }

    /// The first hop that is not a trusted proxy. If that is no address, whatever lies further
    /// left may be the client's own writing, so the proxy stands in.
    fn behind(&self, proxy: IpAddr, headers: &HeaderMap) -> IpAddr {
        let mut hops = hops(headers, &self.header).take(MAX_HOPS);
        let first_untrusted = hops.find(|hop| !hop.is_some_and(|hop| self.is_trusted(hop)));
        first_untrusted.flatten().unwrap_or_else(|| {
            if self.unresolved.is_first() {
                log::warn!(
                    "the trusted proxy {proxy} named no client in {}, so the request counts as \
                     the proxy's own; further ones are only counted",
                    self.header
                );
            }
            proxy
        })
    }

    fn network_of(&self, address: Ipv6Addr) -> IpAddr {
        let bits = address.to_bits();
        if bits >> 32 == TRANSLATED_IPV4 >> 32 {
            Ipv4Addr::from_bits(bits as u32).into()
        } else {
            Ipv6Addr::from_bits(bits & self.ipv6_mask).into()
        }
    }

    #[cold]
    fn report_untrusted(&self, peer: IpAddr, header: &HeaderName) {
        if self.untrusted.is_first() {
            log::warn!(
                "ignoring {header} from {peer}, which is not a trusted proxy. If it is your load \
                 balancer, all its clients share one limit until you trust it; further such \
                 requests are only counted"
            );
        }
    }

    #[cold]
    fn report_missing(&self) {
        if self.missing.is_first() {
            log::error!("{NO_PEER}");
        }
    }
}

/// Addresses are compared as IPv4 where they can be, so a range of mapped ones must be too.
fn canonical(range: IpNet) -> IpNet {
    if let IpAddr::V4(address) = range.addr().to_canonical()
        && let Some(length) = range.prefix_len().checked_sub(96)
        && let Ok(range) = Ipv4Net::new(address, length)
    {
        return range.into();
    }
    range
}
