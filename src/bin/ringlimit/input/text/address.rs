//! Telling addresses from other text.

use std::net::{IpAddr, SocketAddr};

pub fn has_port(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<SocketAddr>().is_ok())
}

/// An address with any port or brackets, or a list that ends in one.
pub fn is_address(text: &[u8]) -> bool {
    let last = (text.rsplit(|&byte| byte == b',').next().unwrap_or_default()).trim_ascii();
    let is_bare = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    has_port(last) || str::from_utf8(last).is_ok_and(is_bare)
}

/// For formats that always write a port, and no brackets around an IPv6 address.
#[inline]
pub fn before_port(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte == b':').unwrap_or(0)]
}
