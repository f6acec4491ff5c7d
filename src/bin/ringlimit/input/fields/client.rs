//! The fields that name a request's client.

use std::net::IpAddr;

use ringlimit::http::replay::Clients;

use super::choose::Chooser;
use crate::input::text::address::is_address;
use crate::input::text::names;

#[derive(Clone, Copy)]
pub struct ClientFields {
    /// The connection's peer, or a list that ends with it.
    pub peer: usize,
    /// The forwarding header, if a trusted proxy could have written it.
    pub forwarded: Option<usize>,
}

impl ClientFields {
    /// If a field holds addresses: the fields to read, and which hop will count if there are several.
    pub fn of(
        chooser: &Chooser<'_>,
        peer: usize,
        clients: &Clients,
    ) -> Option<(Self, Option<&'static str>)> {
        let fields = chooser.fields;
        let holds_addresses =
            fields[peer].mostly(is_address) && !fields[peer].has_name(names::is_user);
        if !fields[peer].has_name(names::is_address) && !holds_addresses {
            return None;
        }
        let forwarded = match clients.header().as_str() {
            "x-forwarded-for" => chooser.header("forwarded-for"),
            name => chooser.header(name),
        };
        let forwarded = forwarded.filter(|&field| field != peer);
        let has_header = forwarded
            .is_some_and(|field| fields[field].mostly(is_address) || clients.has_proxies());
        let has_lists = fields[peer]
            .values
            .iter()
            .any(|value| value.contains(&b','));
        let hop = match (has_header, has_lists, clients.has_proxies()) {
            (false, false, _) => None,
            (_, _, true) => Some("the last hop that is not a trusted proxy counted"),
            (_, true, false) => Some(
                "the last hop of each list counted, as no proxy is trusted (see --trusted-proxy)",
            ),
            (true, ..) => Some(
                "the peer counted and no forwarded hop, as no proxy is trusted (see --trusted-proxy)",
            ),
        };
        let forwarded = forwarded.filter(|_| clients.has_proxies());
        Some((Self { peer, forwarded }, hop))
    }

    #[inline]
    pub fn address<'a>(
        self,
        field: &impl Fn(usize) -> &'a [u8],
        clients: &Clients,
    ) -> Option<IpAddr> {
        clients.address(field(self.peer), self.forwarded.map_or(b"", field))
    }
}
