//! Finds the client behind a connection.

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

use super::forwarded::hops;
use crate::rules::routing::ip::Ip;
use crate::rules::routing::prefixes::Networks;

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// The most hops of a forwarding header that are examined.
const MAX_HOPS: usize = 32;

/// What a gate's log says, and its reply, when the server gives no peer address.
pub(crate) const NO_PEER: &str = "The rate limiter needs the client's address, but the server \
    gave none. With axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`. With \
    hyper, or on a Unix socket, insert the peer's `SocketAddr` into the request's extensions.";

/// Counts of requests that point to a mistake in the setup, from
/// [`Gate::address_stats`](crate::http::Gate::address_stats). The first of each kind is logged.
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

/// Counts an event, and tells the first occurrence from the rest.
#[derive(Default)]
struct Occurrences(CachePadded<AtomicU64>);

impl Occurrences {
    fn is_first(&self) -> bool {
        self.0.fetch_add(1, Relaxed) == 0
    }
}

#[derive(Default)]
pub(crate) struct AddressCounts {
    untrusted: Occurrences,
    unresolved: Occurrences,
    missing: Occurrences,
}

impl AddressCounts {
    pub(crate) fn stats(&self) -> AddressStats {
        AddressStats {
            untrusted_forwarding: self.untrusted.0.load(Relaxed),
            unresolved_forwarding: self.unresolved.0.load(Relaxed),
            missing_peer: self.missing.0.load(Relaxed),
        }
    }

    #[cold]
    pub(crate) fn report_missing(&self) {
        if self.missing.is_first() {
            log::error!("{NO_PEER}");
        }
    }

    #[cold]
    fn report_untrusted(&self, peer: Ip, header: &HeaderName) {
        if self.untrusted.is_first() {
            let peer = peer.get();
            log::warn!(
                "ignoring {header} from {peer}, which is not a trusted proxy. If it is your load \
                 balancer, all its clients share one limit until you trust it; further such \
                 requests are only counted"
            );
        }
    }

    #[cold]
    fn report_unresolved(&self, proxy: IpAddr, header: &HeaderName) {
        if self.unresolved.is_first() {
            log::warn!(
                "the trusted proxy {proxy} named no client in {header}, so the request counts as \
                 the proxy's own; further ones are only counted"
            );
        }
    }
}

/// How to find a request's client.
#[derive(Clone)]
pub(crate) struct Addresses {
    proxies: Networks<()>,
    pub(crate) header: HeaderName,
    /// From 1 to 128.
    pub(crate) ipv6_prefix: u8,
}

impl Default for Addresses {
    fn default() -> Self {
        Self {
            proxies: Networks::default(),
            header: X_FORWARDED_FOR,
            ipv6_prefix: 56,
        }
    }
}

impl Addresses {
    pub(crate) fn trust(&mut self, proxies: impl IntoIterator<Item = IpNet>) {
        let known = self.proxies.entries().iter().copied();
        self.proxies = Networks::new(known.chain(proxies.into_iter().map(|range| (range, ()))));
    }

    /// Indexes networks for lookup. The first address of an IPv6 prefix is that prefix's key, so an
    /// entry for that one address is widened to the whole prefix.
    pub(crate) fn networks<T>(&self, networks: Vec<(IpNet, T)>) -> Networks<T> {
        Networks::new(networks.into_iter().map(|(range, value)| {
            let prefix = IpNet::new(range.addr(), self.ipv6_prefix).ok();
            let whole = prefix
                .filter(|prefix| range.prefix_len() == 128 && prefix.network() == range.addr());
            (whole.unwrap_or(range), value)
        }))
    }

    /// The client behind `peer`. It counts signs of a wrong setup, so call it only once for each
    /// request.
    #[inline(always)]
    pub(crate) fn client(&self, mut peer: Ip, headers: &HeaderMap, counts: &AddressCounts) -> Ip {
        if self.is_trusted(peer) {
            peer = self.behind(peer, headers, counts);
        } else if let Some(header) = headers.keys().find(|name| self.is_forwarding(name)) {
            counts.report_untrusted(peer, header);
        }
        peer
    }

    /// What a client is counted under. One on IPv6 is counted apart from the rest of its prefix if it
    /// is in a `network` that is smaller, or if there is an override for its very address.
    #[inline(always)]
    pub(crate) fn key(
        &self,
        client: Ip,
        network: Option<&IpNet>,
        has_override: impl FnOnce(IpAddr) -> bool,
    ) -> Ip {
        if client.is_ipv4() {
            return client;
        }
        let group = self.group_of(client);
        match network {
            Some(IpNet::V6(range)) if range.prefix_len() > self.ipv6_prefix && !group.is_ipv4() => {
                Ip::from_bits(range.network().to_bits())
            }
            _ if has_override(client.get()) => client,
            _ => group,
        }
    }

    /// The smallest of `networks` that holds a client, or the IPv4 address that it carries.
    #[inline(always)]
    pub(crate) fn find_in<'n, T>(
        &self,
        client: Ip,
        networks: &'n Networks<T>,
    ) -> Option<&'n (IpNet, T)> {
        match networks.find(client) {
            None if !client.is_ipv4() => {
                networks.find(Some(self.group_of(client)).filter(|group| group.is_ipv4())?)
            }
            found => found,
        }
    }

    #[inline(always)]
    pub(crate) fn is_trusted(&self, address: Ip) -> bool {
        self.proxies.find(address).is_some()
    }

    /// Comparing each of a request's header names with these takes 35 ns less than four lookups in
    /// the header map.
    #[inline(always)]
    fn is_forwarding(&self, name: &HeaderName) -> bool {
        *name == FORWARDED || *name == X_FORWARDED_FOR || *name == X_REAL_IP || *name == self.header
    }

    /// The client behind a trusted proxy. If the header names none, the proxy counts as the client.
    fn behind(&self, proxy: Ip, headers: &HeaderMap, counts: &AddressCounts) -> Ip {
        (self.first_untrusted(hops(headers, &self.header))).unwrap_or_else(|| {
            counts.report_unresolved(proxy.get(), &self.header);
            proxy
        })
    }

    /// The first hop that is not a trusted proxy. `None` if that is no address, since whatever lies
    /// further left may be the client's own writing.
    pub(crate) fn first_untrusted(&self, hops: impl Iterator<Item = Option<IpAddr>>) -> Option<Ip> {
        let mut hops = hops.take(MAX_HOPS).map(|hop| hop.map(Ip::from));
        hops.find(|hop| !hop.is_some_and(|hop| self.is_trusted(hop)))?
    }

    #[cfg(feature = "cli")]
    pub(crate) fn has_proxies(&self) -> bool {
        !self.proxies.entries().is_empty()
    }

    /// The address that a client on IPv6 is counted under. That is mostly its prefix. But where an
    /// IPv6 address carries an IPv4 client, a prefix would hold many clients or only part of one,
    /// so the IPv4 address is taken.
    fn group_of(&self, address: Ip) -> Ip {
        let bits = address.bits();
        let ipv4 = match address.as_ipv6().segments() {
            // NAT64 (RFC 6052), SIIT (RFC 2765) and IPv4-compatible addresses (RFC 4291).
            [0x64, 0xff9b, 0, 0, 0, 0, ..]
            | [0, 0, 0, 0, 0xffff, 0, ..]
            | [0, 0, 0, 0, 0, 0, 0x100..=0xffff, _] => bits,
            // Teredo (RFC 4380) flips the client's bits.
            [0x2001, 0, ..] => !bits,
            // 6to4 (RFC 3056).
            [0x2002, ..] => bits >> 80,
            // NAT64 under a local prefix (RFC 8215), where the client's place is not fixed.
            [0x64, 0xff9b, 1, ..] => return address,
            _ => return Ip::from_bits(bits & u128::MAX << (128 - self.ipv6_prefix)),
        };
        Ip::from_ipv4_bits(ipv4 as u32)
    }
}
