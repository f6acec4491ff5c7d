//! Reads forwarding headers from the right.
//!
//! The right end is what the nearest proxy wrote, and the left is whatever the client sent. So
//! nothing here looks at a byte to the left of the hop it returns.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

/// It always ends in a port, and has no brackets to set that apart from an IPv6 address.
const CLOUDFRONT_VIEWER_ADDRESS: HeaderName = HeaderName::from_static("cloudfront-viewer-address");

/// The hops in all lines of a header, nearest first. `None` is a hop that is not an address.
pub(crate) fn hops<'a>(
    headers: &'a HeaderMap,
    name: &'a HeaderName,
) -> impl Iterator<Item = Option<IpAddr>> {
    (headers.get_all(name).into_iter().rev()).flat_map(move |line| hops_in(line.as_bytes(), name))
}

/// `Forwarded` is read by RFC 7239, and any other header as a list of addresses.
pub(crate) fn hops_in<'a>(
    line: &'a [u8],
    name: &HeaderName,
) -> impl Iterator<Item = Option<IpAddr>> + use<'a> {
    let (has_pairs, has_port) = (name == FORWARDED, name == CLOUDFRONT_VIEWER_ADDRESS);
    items_from_right(line, b',').map(move |hop| match (has_pairs, has_port) {
        (true, _) => address(node(hop)?),
        (_, true) => address(&hop[..hop.iter().rposition(|&byte| byte == b':')?]),
        _ => address(hop),
    })
}

/// The trimmed, non-empty items of a list. A separator inside a quoted string is text.
fn items_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut position, mut is_quoted) = (list.len(), false);
    list.rsplit(move |&byte| {
        position -= 1;
        if byte == b'"' {
            let escapes = list[..position].iter().rev().take_while(|&&b| b == b'\\');
            is_quoted ^= escapes.count() % 2 == 0;
        }
        byte == separator && !is_quoted
    })
    .map(<[u8]>::trim_ascii)
    .filter(|item| !item.is_empty())
}

/// The value of the one `for` pair of a `Forwarded` hop.
fn node(hop: &[u8]) -> Option<&[u8]> {
    let mut values = items_from_right(hop, b';').filter_map(|pair| {
        let (name, value) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    match (values.next()?, values.next()) {
        (_, Some(_)) => None,
        ([b'"', value @ .., b'"'] | value, None) => Some(value),
    }
}

/// An address with any port and zone dropped.
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?;
    let host = match node.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            // RFC 7239 lets a proxy hide the port behind a name that starts with `_`.
            (port.parse::<u16>().is_ok() || port.starts_with('_')).then_some(host)?
        }
        _ => node,
    };
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None => host,
    };
    let address: IpAddr = host.split('%').next()?.parse().ok()?;
    Some(address.to_canonical())
}
