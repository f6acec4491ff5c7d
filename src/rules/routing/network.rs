//! Ranges of addresses, as people write them.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// An address or a range. IPv4 that is mapped into IPv6 becomes IPv4, as addresses do.
pub(crate) fn parse(text: &str) -> Option<IpNet> {
    let text = text.trim();
    let range = (text.parse().ok()).or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
    if let IpAddr::V4(address) = range.addr().to_canonical()
        && let Some(length) = range.prefix_len().checked_sub(96)
    {
        return Ipv4Net::new(address, length).ok().map(IpNet::from);
    }
    Some(range)
}

/// As [`parse`], for an override. It refuses text such as `10.0.0.7/24`, which could mean either the
/// address or its network.
pub(crate) fn parse_exact(text: &str) -> Result<IpNet, String> {
    match parse(text) {
        Some(range) if range == range.trunc() => Ok(range),
        Some(range) => Err(format!(
            "{text:?} is ambiguous: write \"{}\" for the network, or \"{}\" for the address",
            range.trunc(),
            range.addr()
        )),
        None => Err(format!(
            r#"{text:?} is not an address or a network such as "198.51.100.0/24""#
        )),
    }
}
