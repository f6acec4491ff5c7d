//! Keeps the few heaviest of many keys.

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub(crate) struct Heaviest<K> {
    most: usize,
    /// Heaviest first. A set, since a listing may give a key twice.
    kept: BTreeSet<(Reverse<u64>, K)>,
}

impl<K: Ord> Heaviest<K> {
    pub(crate) fn new(most: usize) -> Self {
        let kept = BTreeSet::new();
        Self { most, kept }
    }

    /// A key that has used nothing is left out.
    pub(crate) fn offer(&mut self, used: u64, key: impl FnOnce() -> K) {
        let lightest = self.kept.last().filter(|_| self.kept.len() >= self.most);
        if used > lightest.map_or(0, |(Reverse(used), _)| *used) {
            self.kept.insert((Reverse(used), key()));
            if self.kept.len() > self.most {
                self.kept.pop_last();
            }
        }
    }

    /// Each key once, heaviest first.
    pub(crate) fn into_sorted(self) -> Vec<(K, u64)>
    where
        K: Clone,
    {
        let mut seen = BTreeSet::new();
        let firsts = self
            .kept
            .into_iter()
            .filter(|(_, key)| seen.insert(key.clone()));
        firsts.map(|(Reverse(used), key)| (key, used)).collect()
    }
}
