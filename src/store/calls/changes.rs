//! What operators do to a store: change its policy, override and reset keys, and sweep.

use std::sync::{Arc, PoisonError};

use crate::clock;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::Store;
use crate::store::shards::eviction::Cutoff;
use crate::store::shards::shard::Locked;
use crate::store::state::plan::{PlanList, Plans, PreparedPlan};
use crate::store::state::rules::{Handover, Rules};
use crate::store::tables::directory::Position;
use crate::store::tables::entry::Entry;
use crate::store::tables::key::{HashedKey, Width};
use crate::sync::{MutexGuard, SHARDS, reclaim};

/// What one key gets in place of the store's policy.
pub(crate) enum Override {
    Policy(Policy),
    Exempt,
}

impl Override {
    /// `None` for an exemption.
    pub(crate) fn into_policy(self) -> Option<Policy> {
        match self {
            Self::Policy(policy) => Some(policy),
            Self::Exempt => None,
        }
    }
}

/// State that only changes of policy use. The lock around it serialises those changes.
#[derive(Default)]
pub(crate) struct Changes {
    plans: PlanList,
    /// How many keys earlier updates have converted beyond their `KEYS_PER_UPDATE` each.
    converted_ahead: usize,
}

/// A segment keeps its rules and all their successors alive until it is converted. So that this chain
/// stays small beside the keys even if no request comes, updates convert this many keys each, on
/// average.
const KEYS_PER_UPDATE: usize = 16;

impl Store {
    /// Changes the policy and keeps usage, unless the strategy changes.
    pub(crate) fn update(&self, policy: &Policy, when: When) {
        let change = self.begin_change();
        if self.rules().policy.as_ref() != Some(policy) {
            let plans = change.plans.suiting(policy);
            self.carry_over(change, policy, plans, when);
        }
    }

    /// Prepares a [plan](crate::store::state::plan) of a built-in strategy. If the states have no room
    /// for it, the store is updated to its own policy with a wider layout. A plan with another window
    /// applies only once the store is updated to that window.
    pub(crate) fn plan(&self, policy: Policy) -> Arc<PreparedPlan> {
        let (mut change, own) = (self.begin_change(), self.policy());
        if !policy.counts_like(&own) {
            let present = change.plans.one_suiting(&policy);
            return change.plans.add(policy, present).0;
        }
        let present = self.rules().plans();
        let (plan, plans) = change.plans.add(policy, present);
        if present != Some(plans) {
            self.carry_over(change, &own, Some(plans), When::Live);
        }
        plan
    }

    fn carry_over(
        &self,
        mut change: MutexGuard<'_, Changes>,
        policy: &Policy,
        plans: Option<Plans>,
        when: When,
    ) {
        let wanted = Handover::Carry(clock::read(self.resolve(when)));
        if self.supersede(&change, policy, plans, wanted) == Some(Handover::Afresh) {
            drop(change);
            self.evict_everywhere(Cutoff::ENDED);
        } else {
            change.converted_ahead = match change.converted_ahead.checked_sub(KEYS_PER_UPDATE) {
                Some(ahead @ 1..) => ahead,
                _ => self.pinned(|store| store.convert_next()),
            };
            drop(change);
        }
        reclaim();
    }

    /// Changes the policy and forgets all usage. This call frees the old states, so that no request has to.
    pub(crate) fn replace(&self, policy: &Policy) {
        let change = self.begin_change();
        self.supersede(
            &change,
            policy,
            change.plans.suiting(policy),
            Handover::Afresh,
        );
        for key in self.overrides.keys() {
            self.reset(&key);
        }
        drop(change);
        self.evict_everywhere(Cutoff::ENDED);
        reclaim();
    }

    /// Sets or ends one key's override, and keeps its usage unless the strategy changes.
    pub(crate) fn set_override(&self, key: &HashedKey, wanted: Option<Override>, when: When) {
        let _change = self.begin_change();
        let policy = wanted.map(Override::into_policy);
        let present = self.overrides.get(key);
        if present.as_ref().map(|rules| &rules.policy) == policy.as_ref() {
            return;
        }
        let own_rules = policy.map(|policy| Arc::new(Rules::for_one_key(policy)));
        let rules = own_rules.clone().unwrap_or_else(|| self.rules());
        self.pinned(|store| {
            let mut locked = store.lock(key.shard());
            self.overrides.set(key, own_rules);
            if let Some(entry) = store.find(key) {
                let now = clock::read(self.resolve(when));
                store.move_to(entry, &rules, Handover::Carry(now));
                locked.expect_expiry(entry.segment, 0);
            }
        });
    }

    /// The keys that have an override or an exemption.
    pub(crate) fn overridden(&self) -> Vec<HashedKey> {
        self.overrides.keys()
    }

    /// The policy of a key's override, or `Some(None)` for an exemption. It takes no lock.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn override_of(&self, key: impl FnOnce() -> HashedKey) -> Option<Option<Policy>> {
        Some(self.overrides.get_with(key)?.policy.clone())
    }

    /// Forgets a key's usage. False if it had none.
    pub(crate) fn reset(&self, key: &HashedKey) -> bool {
        self.pinned(|store| store.lock(key.shard()).discard(key))
    }

    /// Evicts every idle key, and says how many there were.
    pub(crate) fn sweep(&self, when: When) -> usize {
        let evicted = self.evict_everywhere(Cutoff::idle(clock::read(self.resolve(when))));
        reclaim();
        evicted
    }

    fn begin_change(&self) -> MutexGuard<'_, Changes> {
        self.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn supersede(
        &self,
        _: &Changes,
        policy: &Policy,
        plans: Option<Plans>,
        wanted: Handover,
    ) -> Option<Handover> {
        self.pinned(|store| {
            let handover = (self.current).change(self.clock.is_none(), store.guard, |rules| {
                rules.supersede(policy, plans, wanted)
            })?;
            // Keys may expire sooner under the new policy.
            (0..SHARDS).for_each(|shard| store.lock(shard).set_earliest_expiry(0));
            Some(handover)
        })
    }

    fn evict_everywhere(&self, cutoff: Cutoff) -> usize {
        let evict = |locked: &mut Locked<'_>, width, position| {
            let evicted =
                (locked.segment(width, position)).map(|segment| locked.evict_all(segment, cutoff));
            locked.compact(width, position);
            evicted.unwrap_or(0)
        };
        self.each_segment(evict).sum()
    }

    /// The keys of one segment after another.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Vec<HashedKey>> {
        self.each_segment(|locked, width, position| {
            let entries = (locked.segment(width, position).into_iter())
                .flat_map(|segment| Entry::all(segment, 0));
            entries
                .map(|(_, entry)| entry.key(locked.shard, &self.hasher))
                .collect()
        })
    }

    /// Visits all segments. The shard's lock is released between them, so that new keys can be
    /// added meanwhile.
    fn each_segment<T>(
        &self,
        visit: impl Fn(&mut Locked<'_>, Width, Position) -> T + Copy,
    ) -> impl Iterator<Item = T> {
        let tables = (0..SHARDS).flat_map(|shard| Width::ALL.map(|width| (shard, width)));
        tables.flat_map(move |(shard, width)| {
            let mut next = Some(Position::default());
            std::iter::from_fn(move || {
                let position = next?;
                self.pinned(|store| {
                    let mut locked = store.lock(shard);
                    next = position.after(locked.segment(width, position)?.depth());
                    Some(visit(&mut locked, width, position))
                })
            })
        })
    }
}
