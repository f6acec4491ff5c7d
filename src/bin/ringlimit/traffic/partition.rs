//! The requests of a share of the users, and each user's history.

use hashbrown::HashTable;

use super::name::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub millis: u64,
    pub cost: u32,
}

/// A request on its way into a partition.
pub(super) struct Entry {
    pub(super) millis: u64,
    pub(super) cost: u32,
    pub(super) hash: u32,
    pub(super) name: Name,
}

/// A span is an earliest and a latest time.
pub fn join_spans(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
    (a.0.min(b.0), a.1.max(b.1))
}

/// The requests of a share of the users, in input order.
#[derive(Default)]
pub struct Partition {
    /// Each key's hash and user number.
    index: HashTable<(u32, u32)>,
    names: Vec<Name>,
    spill: Vec<u8>,
    users: Vec<u32>,
    times: Vec<u64>,
    /// Each request's cost. The list stops after the last cost that is not 1, so it is mostly
    /// empty.
    costs: Vec<u32>,
    pub(super) span: Option<(u64, u64)>,
}

impl Partition {
    /// Lists this large get pages of their own, which cost nothing until they are written and
    /// leave no holes in the heap when they grow.
    pub(super) fn new() -> Self {
        const CAPACITY: usize = 1 << 15;
        Self {
            users: Vec::with_capacity(CAPACITY),
            times: Vec::with_capacity(CAPACITY),
            ..Self::default()
        }
    }

    pub fn requests(&self) -> usize {
        self.times.len()
    }

    pub fn users(&self) -> usize {
        self.names.len()
    }

    pub fn key(&self, user: usize) -> &[u8] {
        self.names[user].key(&self.spill)
    }

    /// Visits each user's requests, in the order of the users' numbers.
    pub fn for_each_history(&self, mut visit: impl FnMut(History<'_>)) {
        let mut cursors = vec![0_u32; self.users()];
        for &user in &self.users {
            cursors[user as usize] += 1;
        }
        let mut total = 0;
        for cursor in &mut cursors {
            total += std::mem::replace(cursor, total);
        }
        let mut positions = vec![0; self.requests()];
        for (position, &user) in self.users.iter().enumerate() {
            let cursor = &mut cursors[user as usize];
            positions[*cursor as usize] = position as u32;
            *cursor += 1;
        }

        let mut start = 0;
        for end in cursors {
            let positions = &mut positions[start..end as usize];
            positions.sort_by_key(|&position| self.times[position as usize]);
            visit(History {
                times: &self.times,
                costs: &self.costs,
                positions,
            });
            start = end as usize;
        }
    }

    pub(super) fn append(&mut self, entries: &[Entry], spill: &[u8]) {
        for (position, entry) in (self.requests()..).zip(entries) {
            let user = self.find_or_add(entry, spill);
            self.users.push(user);
            if entry.cost != 1 {
                self.costs.resize(position, 1);
                self.costs.push(entry.cost);
            }
        }
        self.times.extend(entries.iter().map(|entry| entry.millis));
        let instants = entries.iter().map(|entry| (entry.millis, entry.millis));
        self.span = instants.chain(self.span).reduce(join_spans);
    }

    #[inline(always)]
    fn has_name(&self, user: u32, name: &Name, spill: &[u8]) -> bool {
        (self.names.get(user as usize)).is_some_and(|known| match name.inline() {
            Some(number) => known.inline() == Some(number),
            None => known.key(&self.spill) == name.key(spill),
        })
    }

    fn find_or_add(&mut self, Entry { name, hash, .. }: &Entry, spill: &[u8]) -> u32 {
        let is_it = |&(_, user): &(u32, u32)| self.has_name(user, name, spill);
        if let Some(&(_, user)) = self.index.find(widen(*hash), is_it) {
            return user;
        }
        let user = self.users() as u32;
        self.names.push(Name::new(name.key(spill), &mut self.spill));
        (self.index).insert_unique(widen(*hash), (*hash, user), |&(hash, _)| widen(hash));
        user
    }
}

/// The table takes bits from both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// One user's requests by time, with equal times in input order. It is never empty.
#[derive(Clone, Copy)]
pub struct History<'a> {
    times: &'a [u64],
    costs: &'a [u32],
    positions: &'a [u32],
}

impl History<'_> {
    /// Where the requests stand in their partition.
    pub fn positions(&self) -> &[u32] {
        self.positions
    }

    #[inline]
    pub fn get(&self, index: usize) -> Request {
        self.at(self.positions[index])
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Request> {
        self.positions.iter().map(|&position| self.at(position))
    }

    #[inline]
    fn at(&self, position: u32) -> Request {
        Request {
            millis: self.times[position as usize],
            cost: self.costs.get(position as usize).map_or(1, |&cost| cost),
        }
    }
}
