//! Ranges of addresses, and finding the smallest that holds an address.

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

/// As [`parse`], for an override, where an address with a short prefix could mean either.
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

#[cfg(feature = "http")]
pub(crate) use self::table::Networks;

#[cfg(feature = "http")]
mod table {
    use super::{IpAddr, IpNet};

    /// Networks with a value each. Where they nest, the longest prefix wins.
    #[derive(Clone, Default)]
    pub(crate) struct Networks<T> {
        entries: Vec<(IpNet, T)>,
        ipv4: Runs<u32>,
        ipv6: Runs<u128>,
    }

    /// The address space, cut wherever the winning network changes.
    #[derive(Clone, Default)]
    struct Runs<A> {
        starts: Vec<A>,
        /// The winner's position among the entries.
        winners: Vec<Option<u32>>,
    }

    impl<T> Networks<T> {
        /// Of two equal networks, the later wins.
        pub(crate) fn new(entries: impl IntoIterator<Item = (IpNet, T)>) -> Self {
            let mut entries = Vec::from_iter(entries);
            entries.sort_by_key(|(range, _)| (range.network(), range.prefix_len()));
            let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
            for ((range, _), position) in entries.iter().zip(0..) {
                match range {
                    IpNet::V4(range) => ipv4.push((
                        range.network().to_bits(),
                        range.broadcast().to_bits(),
                        position,
                    )),
                    IpNet::V6(range) => ipv6.push((
                        range.network().to_bits(),
                        range.broadcast().to_bits(),
                        position,
                    )),
                }
            }
            Self {
                entries,
                ipv4: Runs::new(&ipv4, |last| last.checked_add(1)),
                ipv6: Runs::new(&ipv6, |last| last.checked_add(1)),
            }
        }

        #[inline(always)]
        pub(crate) fn find(&self, address: IpAddr) -> Option<&(IpNet, T)> {
            if self.entries.is_empty() {
                return None;
            }
            let position = match address {
                IpAddr::V4(address) => self.ipv4.find(address.to_bits()),
                IpAddr::V6(address) => self.ipv6.find(address.to_bits()),
            };
            self.entries.get(position? as usize)
        }

        pub(crate) fn entries(&self) -> &[(IpNet, T)] {
            &self.entries
        }
    }

    impl<A: Copy + Ord + Default> Runs<A> {
        /// Takes first and last addresses, sorted so that a network comes before those within it.
        fn new(ranges: &[(A, A, u32)], next: impl Fn(A) -> Option<A>) -> Self {
            let (mut runs, mut open) = (Self::default(), Vec::<(A, u32)>::new());
            for range in ranges.iter().map(Some).chain([None]) {
                while let Some((last, _)) =
                    open.pop_if(|(last, _)| range.is_none_or(|range| *last < range.0))
                {
                    if let Some(start) = next(last) {
                        runs.push(start, open.last().map(|&(_, position)| position));
                    }
                }
                if let Some(&(first, last, position)) = range {
                    runs.push(first, Some(position));
                    open.push((last, position));
                }
            }
            runs
        }

        /// Of several runs with one start, a search finds the last.
        fn push(&mut self, start: A, winner: Option<u32>) {
            self.starts.push(start);
            self.winners.push(winner);
        }

        #[inline]
        fn find(&self, address: A) -> Option<u32> {
            self.winners[self
                .starts
                .partition_point(|&start| start <= address)
                .checked_sub(1)?]
        }
    }
}
