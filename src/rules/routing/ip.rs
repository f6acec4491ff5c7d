//! An address in the form that is quickest to pass around.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// An address, with IPv4 mapped into IPv6. It stays in two registers, where the 17 bytes of an
/// [`IpAddr`] are copied through memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ip {
    high: u64,
    low: u64,
}

impl Ip {
    #[inline(always)]
    pub(crate) fn from_bits(bits: u128) -> Self {
        let (high, low) = ((bits >> 64) as u64, bits as u64);
        Self { high, low }
    }

    #[inline(always)]
    pub(crate) fn from_ipv4_bits(bits: u32) -> Self {
        Self::from_bits(0xffff << 32 | u128::from(bits))
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }

    #[inline(always)]
    pub(crate) fn is_ipv4(self) -> bool {
        self.bits() >> 32 == 0xffff
    }

    #[inline(always)]
    pub(crate) fn as_ipv6(self) -> Ipv6Addr {
        Ipv6Addr::from_bits(self.bits())
    }

    #[inline(always)]
    pub(crate) fn get(self) -> IpAddr {
        self.as_ipv6().to_canonical()
    }
}

impl From<IpAddr> for Ip {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_ipv4_bits(address.to_bits()),
            IpAddr::V6(address) => Self::from_bits(address.to_bits()),
        }
    }
}

impl From<&SocketAddr> for Ip {
    #[inline(always)]
    fn from(peer: &SocketAddr) -> Self {
        match peer {
            SocketAddr::V4(peer) => Self::from_ipv4_bits(peer.ip().to_bits()),
            SocketAddr::V6(peer) => Self::from_bits(peer.ip().to_bits()),
        }
    }
}
