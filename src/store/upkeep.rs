//! What operators do to a store: change its policy, override keys and sweep.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use super::Store;
use super::horizon::trailing;
use super::probe::{Probe, StoredKey};
use super::rules::{Handover, Rules};
use crate::model::policy::Policy;
use crate::model::time::Clock;
use crate::sync::{MutexGuard, SHARDS};

/// Keys examined under one hold of a shard's lock, so that a new key need not sleep on it.
const SWEEP_BATCH: usize = 8;

/// Keys that an update examines, in one shard after another. Without it, a key that stays idle
/// through endless updates would keep all their rules alive.
const EXAMINED_PER_UPDATE: usize = 4;

/// How one key is treated.
pub(crate) enum Treatment {
    Default,
    Own(Policy),
    Exempt,
}

impl Store {
    /// Changes the policy and keeps usage, unless the strategy changes.
    pub(crate) fn update(&self, policy: &Policy, at: Option<u64>) {
        let handover = self.supersede(&self.begin_change(), policy, self.carry_at(at));
        match handover {
            Some(Handover::CarryAt(_)) => {
                let (turn, horizon) = (self.rules().serial as usize, self.now().map(trailing));
                for shard in 0..SHARDS {
                    // Even with nothing to examine, the shard learns of the change.
                    let is_turn = shard == turn % SHARDS;
                    self.evict(
                        shard,
                        horizon,
                        if is_turn { EXAMINED_PER_UPDATE } else { 0 },
                    );
                }
                self.flush(turn % SHARDS);
            }
            Some(Handover::Afresh) => drop(self.evict_all(Some(0))),
            None => {}
        }
    }

    /// Changes the policy and forgets all usage. The caller frees it, so that no request does.
    pub(crate) fn replace(&self, policy: &Policy) {
        let change = self.begin_change();
        self.supersede(&change, policy, Handover::Afresh);
        for shard in 0..SHARDS {
            let overridden: Vec<StoredKey> =
                self.lock(shard).ledger.overrides.keys().cloned().collect();
            for key in &overridden {
                self.reset(&self.hasher.reprobe(key));
            }
        }
        drop(change);
        self.evict_all(Some(0));
    }

    /// Changes how one key is treated, and keeps its usage unless the strategy changes.
    pub(crate) fn treat(&self, probe: &Probe<'_>, treatment: Treatment, at: Option<u64>) {
        let _change = self.begin_change();
        let shard = Self::shard_of(probe);
        let (keys, mut locked) = (self.pin(shard), self.lock(shard));
        let ledger = &mut *locked.ledger;
        let own_policy = match treatment {
            Treatment::Default => None,
            Treatment::Own(policy) => Some(Some(policy)),
            Treatment::Exempt => Some(None),
        };
        if ledger.override_for(probe).map(|rules| &rules.policy) == own_policy.as_ref() {
            return;
        }
        let own_rules = own_policy.map(|policy| Arc::new(Rules::new(policy)));
        let rules = Arc::clone(own_rules.as_ref().unwrap_or(&ledger.rules));
        let (key, overridden) = (probe.to_stored(), self.overridden.pin());
        if let Some(rules) = own_rules {
            if ledger.overrides.insert(key.clone(), rules).is_none() {
                overridden.insert(key, ());
            }
        } else {
            ledger.overrides.remove(&key);
            overridden.remove(&key);
        }
        if let Some(cell) = keys.cell(probe) {
            cell.move_to(&rules, self.carry_at(at));
            locked.remind(&keys, probe);
        }
    }

    #[cfg(any(feature = "tower", feature = "pingora"))]
    pub(crate) fn has_override(&self, probe: &Probe<'_>) -> bool {
        let is_it = |key: &StoredKey| probe.matches(key);
        (self.overridden.pin_if_used())
            .is_some_and(|keys| keys.find(probe.wide_hash(), is_it).is_some())
    }

    /// Evicts every expired key, and says how many there were.
    pub(crate) fn sweep(&self, at: Option<u64>) -> usize {
        for shard in 0..SHARDS {
            self.lock(shard).ledger.reminders.distrust();
        }
        self.evict_all(at.or_else(|| self.now()).map(trailing))
    }

    /// The present, if the time line is the live clock's.
    fn now(&self) -> Option<u64> {
        (self.is_live.load(Relaxed)).then(|| Clock::precise().exactly().millis)
    }

    /// With no time to go by, each key carries over as of its own newest request.
    fn carry_at(&self, at: Option<u64>) -> Handover {
        Handover::CarryAt(at.or_else(|| self.now()).unwrap_or(0))
    }

    fn begin_change(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn supersede(
        &self,
        _: &MutexGuard<'_, ()>,
        policy: &Policy,
        wanted: Handover,
    ) -> Option<Handover> {
        let handover = self.rules().supersede(policy, wanted)?;
        let rules = self.rules();
        self.routes.store(rules.routes(), Relaxed);
        self.guess.store(Arc::as_ptr(&rules).addr(), Relaxed);
        self.rules.store(rules);
        // No reminder leads to the state of the whole resource.
        let whole = self.hasher.whole();
        if let Some(keys) = self.shards[Self::shard_of(&whole)].table.pin_if_used()
            && let Some(cell) = keys.cell(&whole)
        {
            cell.catch_up();
        }
        Some(handover)
    }

    /// Acts on every reminder that is due, with the shards taking turns.
    fn evict_all(&self, horizon: Option<u64>) -> usize {
        // Twice over, for reminders that are distrusted a second time. The bound ends the work
        // even if other threads keep adding to it.
        let batches = |shard| {
            2 * self
                .lock(shard)
                .ledger
                .reminders
                .len()
                .div_ceil(SWEEP_BATCH)
        };
        let mut batches_left: [usize; SHARDS] = std::array::from_fn(batches);
        let mut evicted = 0;
        while batches_left.iter().any(|&left| left != 0) {
            for (shard, left) in batches_left
                .iter_mut()
                .enumerate()
                .filter(|(_, left)| **left != 0)
            {
                let (count, is_done) = self.evict(shard, horizon, SWEEP_BATCH);
                evicted += count;
                *left = if is_done { 0 } else { *left - 1 };
            }
        }
        (0..SHARDS).for_each(|shard| self.flush(shard));
        evicted
    }

    fn flush(&self, shard: usize) {
        if let Some(keys) = self.shards[shard].table.pin_if_used() {
            keys.flush();
        }
    }

    /// Gives the number of keys evicted, and whether nothing more is due.
    /// With no horizon given, the shard goes by the times of its own inserts.
    fn evict(&self, shard: usize, horizon: Option<u64>, budget: usize) -> (usize, bool) {
        let keys = self.shards[shard].table.pin_if_used();
        let mut locked = self.lock(shard);
        let horizon = horizon.unwrap_or(locked.ledger.horizon.get());
        let evicted = keys.map_or(0, |keys| locked.evict(&keys, horizon, budget));
        (evicted, !locked.has_due(horizon))
    }
}
