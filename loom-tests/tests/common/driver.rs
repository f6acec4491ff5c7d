//! Runs a scenario's operations on the real store. No other file uses the store's interface.

use std::iter;
use std::sync::{Arc, LazyLock, Mutex};

use super::scenario::{Key, Op, Outcome, Reply, Scenario};
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::policy::Policy;
use crate::model::time::{MAX_TIME_MILLIS, When};
use crate::store::joint::{Claim, decide_jointly};
use crate::store::probe::{KeyHasher, Probe};
use crate::store::receipt::{Answer, Receipt, Ticket};
use crate::store::upkeep::Treatment;
use crate::store::{Store, WhenFull};
use crate::strategies::Demand;

/// How many refills of each key's quota are looked at after a race.
const REFILLS_AUDITED: usize = 6;

/// Loom repeats a run and needs the same steps, so each key is always in the same shard.
static HASHER: LazyLock<KeyHasher> = LazyLock::new(|| {
    iter::repeat_with(KeyHasher::new)
        .take(10_000)
        .find(|hasher| {
            let shard = |key| Store::shard_of(&probe_with(hasher, key));
            [Key::A, Key::B, Key::C, Key::Whole].map(shard) == [0, 0, 1, 1]
        })
        .expect("one hasher in 16 places the keys so")
});

fn probe_with(hasher: &KeyHasher, key: Key) -> Probe<'static> {
    match key {
        Key::Whole => hasher.whole(),
        Key::Tenant => probe_with(hasher, Key::A),
        key => hasher.probe(KeyRef::Unsigned(key as u128)),
    }
}

fn probe(key: Key) -> Probe<'static> {
    probe_with(&HASHER, key)
}

pub(crate) struct Driver {
    stores: Vec<Store>,
    keys: Vec<Key>,
    reservation: Mutex<Option<(Key, Ticket)>>,
}

impl Driver {
    /// The stores as the scenario's threads find them.
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let store = |policy: &Policy| {
            let mut store = Store::new(policy.clone(), scenario.max_keys, WhenFull::Deny);
            store.hasher = HASHER.clone();
            store
        };
        let policies = iter::once(&scenario.policy).chain(&scenario.tenant_policy);
        let driver = Self {
            stores: policies.map(store).collect(),
            keys: scenario.keys(),
            reservation: Mutex::default(),
        };
        driver.run(&scenario.before);
        driver
    }

    pub(crate) fn run(&self, ops: &[Op]) -> Vec<Reply> {
        ops.iter().map(|op| self.apply(op)).collect()
    }

    pub(crate) fn apply(&self, op: &Op) -> Reply {
        let first = &self.stores[0];
        let treat = |key, treatment, at| self.store(key).treat(&probe(key), treatment, at);
        match *op {
            Op::Check(key, cost, at) => {
                return Reply::Checked(self.decide::<()>(key, Demand::spend(cost), at).decision);
            }
            Op::Peek(key, at) => return Reply::Peeked(self.peek(key, at)),
            Op::Reserve(key, cost, at) => return Reply::Checked(self.reserve(key, cost, at)),
            Op::Refund(units, at) => return Reply::Count(self.refund(units, at) as usize),
            Op::Reset(key) => return Reply::Count(self.store(key).reset(&probe(key)).into()),
            Op::Sweep(at) => return Reply::Count(first.sweep(Some(at))),
            Op::Group(keys, at) => return Reply::Group(self.group(keys, at)),
            Op::DeniedGroup => return Reply::Group(false),
            Op::Update(ref policy, at) => first.update(policy, Some(at)),
            Op::Replace(ref policy) => first.replace(policy),
            Op::Override(key, ref own, at) => treat(key, Treatment::Own(own.clone()), Some(at)),
            Op::Exempt(key) => treat(key, Treatment::Exempt, None),
            Op::ClearOverride(key, at) => treat(key, Treatment::Default, Some(at)),
        }
        Reply::Done
    }

    /// Adds what the race left behind: each key's usage, whether the key still takes requests
    /// and is still evicted in the end, and the count of keys. Then checks that all is freed.
    pub(crate) fn finish(self, replies: Vec<Vec<Reply>>) -> Outcome {
        let mut afterwards = Vec::new();
        for &key in &self.keys {
            // Time 0 is late, so it shows the key as of its newest request.
            let mut at = 0;
            for _ in 0..REFILLS_AUDITED {
                let standing = self.peek(key, at);
                afterwards.push(Reply::Peeked(standing));
                match standing.refill_after().as_millis() as u64 {
                    0 => break,
                    wait => at += wait,
                }
            }
            afterwards.push(self.apply(&Op::Check(key, 1, 0)));
        }
        for store in self.stores {
            let counts = [store.len(), store.sweep(Some(MAX_TIME_MILLIS)), store.len()];
            afterwards.extend(counts.map(Reply::Count));
            // Every state holds its rules, and they hold their successors.
            let rules = Arc::downgrade(&store.rules());
            drop(store);
            assert_eq!(rules.strong_count(), 0, "a state was never freed");
        }
        Outcome {
            replies,
            afterwards,
        }
    }

    fn store(&self, key: Key) -> &Store {
        &self.stores[usize::from(key == Key::Tenant)]
    }

    fn decide<R: Receipt>(&self, key: Key, demand: Demand, at: u64) -> Answer<R> {
        let (store, probe) = (self.store(key), probe(key));
        let keys = store.pin(Store::shard_of(&probe));
        let found = (&keys, &probe, &mut keys.cell(&probe));
        store.decide_found(found, demand, When::At(at), |answer| answer)
    }

    fn peek(&self, key: Key, at: u64) -> Decision {
        self.decide::<()>(key, Demand::peek(1), at).decision
    }

    fn reserve(&self, key: Key, cost: u32, at: u64) -> Decision {
        let answer = self.decide(key, Demand::spend(cost), at);
        *self.reservation.lock().unwrap() = answer.receipt.map(|ticket| (key, ticket));
        answer.decision
    }

    fn refund(&self, units: u32, at: u64) -> u32 {
        let reservation = self.reservation.lock().unwrap().take();
        reservation.map_or(0, |(key, ticket)| {
            let store = self.store(key);
            (store.refund(&probe(key), &ticket, units, When::At(at))).unwrap()
        })
    }

    fn group(&self, keys: &[Key], at: u64) -> bool {
        let claim = |&key| Claim {
            store: self.store(key),
            probe: probe(key),
            cost: 1,
            when: When::At(at),
        };
        let claims: Vec<_> = keys.iter().map(claim).collect();
        let mut decisions = Default::default();
        decide_jointly(claims.iter(), &mut decisions);
        decisions.iter().all(Decision::is_allowed)
    }
}
