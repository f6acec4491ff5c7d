//! Clients' addresses as logs write them.

use std::net::{IpAddr, SocketAddr};

/// `192.0.2.1:5001` and `[2001:db8::1]:5001` lose their ports. All else stays as it is.
pub fn without_port(address: &[u8]) -> &[u8] {
    let is_socket = || str::from_utf8(address).is_ok_and(|text| text.parse::<SocketAddr>().is_ok());
    match memchr::memrchr(b':', address) {
        Some(colon) if is_socket() => match &address[..colon] {
            [b'[', host @ .., b']'] => host,
            host => host,
        },
        _ => address,
    }
}

pub fn is_address(text: &[u8]) -> bool {
    str::from_utf8(without_port(text)).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}
