//! Finds the smallest network that holds an address, by one binary search.

use ipnet::IpNet;

use super::ip::Ip;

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
    pub(crate) fn find(&self, address: Ip) -> Option<&(IpNet, T)> {
        if self.entries.is_empty() {
            return None;
        }
        let position = match address.is_ipv4() {
            true => self.ipv4.find(address.bits() as u32),
            false => self.ipv6.find(address.bits()),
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

    /// Starts a run. If several have the same start, a search finds the last of them.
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
