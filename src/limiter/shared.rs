//! The limiter behind all its handles. Each operation is here once, for any source of time.

use std::sync::Arc;

use smallvec::SmallVec;

use super::RateLimiter;
use super::stats::Counters;
use crate::model::decision::{Decision, Denial};
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::store::probe::Probe;
use crate::store::upkeep::Treatment;
use crate::store::{Found, Keys, Store};
use crate::strategies::Demand;
use crate::sync::SHARDS;

/// Keys whose cache misses overlap in `check_many`.
const LOOKAHEAD: usize = 32;

/// Keys decided under one set of guards, which hold back the freeing of memory.
const KEYS_PER_PIN: usize = 1_024;

pub(super) struct Shared {
    pub(super) store: Store,
    pub(super) counters: Counters,
    pub(super) name: Box<str>,
    /// Tells this limiter's reservations from others.
    pub(super) id: u64,
}

impl Shared {
    #[inline(always)]
    pub(super) fn probe<'k>(&self, key: KeyRef<'k>) -> Probe<'k> {
        self.store.hasher.probe(key)
    }

    pub(super) fn check_whole(&self, when: When) -> Decision {
        let probe = self.store.hasher.whole();
        let keys = self.store.pin(Store::shard_of(&probe));
        self.check_found(&keys, &probe, keys.cell(&probe), when)
    }

    #[inline(always)]
    fn check_found<'g>(
        &self,
        keys: &'g Keys<'_>,
        probe: &Probe<'_>,
        mut cell: Found<'g>,
        when: When,
    ) -> Decision {
        let found = (keys, probe, &mut cell);
        self.store
            .decide_found::<(), _>(found, Demand::spend(1), when, |answer| {
                self.counters.count_on(keys.thread_id(), &answer.decision);
                answer.decision
            })
    }

    #[inline]
    pub(super) fn check_many(&self, keys: &[impl Key], when: When) -> Vec<Decision> {
        let mut decisions = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_PER_PIN) {
            let tables = [const { std::cell::OnceCell::new() }; SHARDS];
            let table = |probe: &Probe<'_>| -> &Keys<'_> {
                let shard = Store::shard_of(probe);
                tables[shard].get_or_init(|| self.store.pin(shard))
            };
            for keys in keys.chunks(LOOKAHEAD) {
                let probes: SmallVec<[_; LOOKAHEAD]> =
                    keys.iter().map(|key| self.probe(key.as_key())).collect();
                let cells: SmallVec<[Found<'_>; LOOKAHEAD]> = probes
                    .iter()
                    .map(|probe| table(probe).cell(probe).inspect(|cell| cell.warm()))
                    .collect();
                let when = when.sampled();
                let found = probes.iter().zip(cells);
                decisions.extend(
                    found.map(|(probe, cell)| self.check_found(table(probe), probe, cell, when)),
                );
            }
        }
        decisions
    }

    pub(super) fn treat(&self, key: KeyRef<'_>, treatment: Treatment, at: Option<u64>) {
        self.store.treat(&self.probe(key), treatment, at);
    }

    #[cold]
    pub(super) fn time_out_of_range(&self) -> Decision {
        self.store.rules().terms.refusal(Denial::TimeOutOfRange)
    }
}

/// Frees a limiter's keys when its last user is gone. A registry needs this because an idle
/// thread's cached resource table keeps the limiter itself alive.
pub(crate) struct Lease(RateLimiter);

impl Lease {
    pub(crate) fn new(limiter: RateLimiter) -> Arc<Self> {
        Arc::new(Self(limiter))
    }

    /// The limiter, as a handle that does not keep its keys.
    pub(crate) fn limiter(&self) -> &RateLimiter {
        &self.0
    }

    pub(crate) fn into_handle(self: Arc<Self>) -> RateLimiter {
        RateLimiter {
            shared: Arc::clone(&self.0.shared),
            _lease: Some(self),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0.shared) > 1 {
            self.0.replace(self.0.policy());
        }
    }
}
