//! Requests in memory.
//!
//! Keys are hashed into partitions, so that threads share nothing and a partition's requests stay in cache
//! while they are sorted and decided. A request takes 13 bytes, and 4 more if it has a cost.

mod name;
mod partition;

use ahash::RandomState;
use rayon::prelude::*;

use self::name::Name;
use self::partition::Entry;
pub use self::partition::{History, Partition, Request, join_spans};

const PARTITIONS: usize = 64;

pub struct Traffic {
    hasher: RandomState,
    partitions: Vec<Partition>,
    /// The partition of each request, in input order.
    route: Vec<u8>,
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            partitions: (0..PARTITIONS).map(|_| Partition::new()).collect(),
            route: Vec::new(),
        }
    }

    pub fn new_batch(&self) -> Batch {
        Batch {
            hasher: self.hasher.clone(),
            spill: Vec::new(),
            entries: std::array::from_fn(|_| Vec::new()),
            route: Vec::new(),
        }
    }

    pub fn append(&mut self, batches: &[&mut Batch]) {
        (self.partitions.par_iter_mut().enumerate()).for_each(|(number, partition)| {
            for batch in batches {
                partition.append(&batch.entries[number], &batch.spill);
            }
        });
        for batch in batches {
            self.route.extend_from_slice(&batch.route);
        }
    }

    pub fn requests(&self) -> u64 {
        self.route.len() as u64
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// The earliest and the latest time.
    pub fn span(&self) -> Option<(u64, u64)> {
        let spans = self
            .partitions
            .iter()
            .filter_map(|partition| partition.span);
        spans.reduce(join_spans)
    }

    /// Each request's partition and its position there, in input order.
    pub fn input_order(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut seen = [0; PARTITIONS];
        self.route.iter().map(move |&partition| {
            let partition = usize::from(partition);
            seen[partition] += 1;
            (partition, seen[partition] - 1)
        })
    }
}

/// Requests that one thread has read, on their way into [`Traffic`].
pub struct Batch {
    hasher: RandomState,
    spill: Vec<u8>,
    entries: [Vec<Entry>; PARTITIONS],
    route: Vec<u8>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, key: &[u8], Request { millis, cost }: Request) {
        let name = Name::new(key, &mut self.spill);
        let hash = match name.inline() {
            Some(number) => self.hasher.hash_one(number),
            None => self.hasher.hash_one(key),
        };
        let partition = (hash >> 32) as usize % PARTITIONS;
        self.entries[partition].push(Entry {
            millis,
            cost,
            hash: hash as u32,
            name,
        });
        self.route.push(partition as u8);
    }

    pub fn clear(&mut self) {
        self.spill.clear();
        self.entries.iter_mut().for_each(Vec::clear);
        self.route.clear();
    }
}
