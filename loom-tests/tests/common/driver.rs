//! Runs a scenario's operations on the real store. No other file uses the store's interface.

use std::iter;
use std::sync::{Arc, LazyLock, Mutex};

use super::clock;
use super::scenario::{Key, Op, Outcome, Reply, Scenario};
use super::stand_ins::{Garbage, RETIRED, pinned};
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::policy::Policy;
use crate::model::time::{MAX_TIME_MILLIS, When};
use crate::store::calls::group::{Claim, decide_group};
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Decided, Receipt, Ticket};
use crate::store::tables::key::{HashedKey, KeyHasher};
use crate::store::{Budget, Override, RetryReason, Store, WhenFull, by_path};
use crate::strategies::Demand;

/// How many refills of each key's quota are looked at after a race.
const REFILLS_AUDITED: usize = 6;

/// Loom repeats a run and needs the same steps, so each key is always in the same place.
static HASHER: LazyLock<KeyHasher> = LazyLock::new(|| {
    let mut hashers = iter::repeat_with(KeyHasher::new);
    hashers
        .find(|hasher| place(&hasher.whole()) == (1, 0, 0))
        .unwrap()
});

/// A key's shard, its half of a split, and its first slot of four.
fn place(key: &HashedKey) -> (usize, u64, u64) {
    (key.shard(), key.hash >> 31 & 1, key.hash >> 62)
}

/// The numbers of the keys `A` to `E`: narrow ones, and ones too large for a narrow slot.
static NUMBERS: LazyLock<[[u128; 5]; 2]> = LazyLock::new(|| {
    [1, 1 << 64].map(|first| {
        [(0, 0, 3), (0, 1, 3), (1, 0, 2), (0, 0, 1), (0, 1, 2)].map(|wanted| {
            let is_there =
                |&number: &u128| place(&HASHER.hash(&KeyRef::Unsigned(number))) == wanted;
            (first..).find(is_there).unwrap()
        })
    })
});

pub(crate) struct Driver {
    stores: Vec<Store>,
    keys: Vec<Key>,
    numbers: [u128; 5],
    plans: Mutex<Vec<Arc<PreparedPlan>>>,
    reservations: Mutex<Vec<(Key, Ticket)>>,
    garbage: Mutex<Garbage>,
}

impl Driver {
    /// The stores as the scenario's threads find them.
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let store = |policy: &Policy| {
            let budget = Budget::new(scenario.max_keys, scenario.max_bytes, WhenFull::Deny);
            let mut store = Store::new(policy.clone(), budget, None);
            store.hasher = HASHER.clone();
            store
        };
        let policies = iter::once(&scenario.policy).chain(&scenario.tenant_policy);
        let driver = Self {
            stores: policies.map(store).collect(),
            keys: scenario.keys(),
            numbers: NUMBERS[usize::from(scenario.has_wide_keys)],
            plans: Mutex::default(),
            reservations: Mutex::default(),
            garbage: Mutex::default(),
        };
        driver.run(&scenario.before);
        driver
    }

    pub(crate) fn run(&self, ops: &[Op]) -> Vec<Reply> {
        let replies = ops.iter().map(|op| self.apply(op)).collect();
        self.garbage.lock().unwrap().extend(RETIRED.take());
        replies
    }

    pub(crate) fn apply(&self, op: &Op) -> Reply {
        let first = &self.stores[0];
        let set = |key, wanted, at| {
            self.store(key)
                .set_override(&self.hashed(key), wanted, When::At(at))
        };
        match *op {
            Op::Check(key, cost, at) => {
                return Reply::Checked(
                    self.decide::<()>(key, Demand::spend(cost), When::At(at))
                        .decision,
                );
            }
            Op::Live(key, after) => {
                let decide = || self.decide::<()>(key, Demand::spend(1), When::Live);
                return Reply::Checked(clock::later_by(after, decide).decision);
            }
            Op::Prepare(ref policy) => {
                let plan = first.plan(policy.clone());
                self.plans.lock().unwrap().push(plan);
            }
            Op::InPlan(key, at) => {
                let plan = self.plans.lock().unwrap().last().unwrap().clone();
                let decided =
                    self.decide_by::<()>(key, Some(&plan), Demand::spend(1), When::At(at));
                return Reply::Checked(decided.decision);
            }
            Op::Settle => {
                // The lock must not be held while the ticket is dropped, which is an atomic step.
                let reservation = self.reservations.lock().unwrap().pop();
                drop(reservation);
            }
            Op::Peek(key, at) => return Reply::Peeked(self.peek(key, at)),
            Op::Reserve(key, cost, at) => return Reply::Checked(self.reserve(key, cost, at)),
            Op::Refund(units, at) => return Reply::Count(self.refund(units, at) as usize),
            Op::Reset(key) => return Reply::Count(self.store(key).reset(&self.hashed(key)).into()),
            Op::Sweep(at) => return Reply::Count(first.sweep(When::At(at))),
            Op::Group(keys, at) => return Reply::Group(self.group(keys, at)),
            Op::DeniedGroup => return Reply::Group(false),
            Op::Update(ref policy, at) => first.update(policy, When::At(at)),
            Op::Replace(ref policy) => first.replace(policy),
            Op::Override(key, ref own, at) => set(key, Some(Override::Policy(own.clone())), at),
            Op::Exempt(key) => set(key, Some(Override::Exempt), 0),
            Op::ClearOverride(key, at) => set(key, None, at),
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
        let mut last_rules = Vec::new();
        drop(self.reservations);
        for store in self.stores {
            let counts = [
                store.budget.keys(),
                store.sweep(When::At(MAX_TIME_MILLIS)),
                store.budget.keys(),
            ];
            afterwards.extend(counts.map(Reply::Count));
            if store.budget.keys() == 0 && !self.keys.contains(&Key::Whole) {
                assert_eq!(store.budget.bytes(), 0, "bytes are counted for no key");
            }
            last_rules.push(Arc::downgrade(&store.rules()));
        }
        let garbage = self.garbage.into_inner().unwrap().into_iter();
        garbage.chain(RETIRED.take()).for_each(|free| free());
        // Every segment and every node of a key's own holds its rules, and they hold their successors.
        let is_leaked = last_rules.iter().any(|rules| rules.strong_count() != 0);
        assert!(!is_leaked, "a segment or a node was never freed");
        Outcome {
            replies,
            afterwards,
        }
    }

    fn key_ref(&self, key: Key) -> KeyRef<'static> {
        let key = if key == Key::Tenant { Key::A } else { key };
        KeyRef::Unsigned(self.numbers[key as usize])
    }

    fn hashed(&self, key: Key) -> HashedKey {
        match key {
            Key::Whole => HASHER.whole(),
            key => HASHER.hash(&self.key_ref(key)),
        }
    }

    fn store(&self, key: Key) -> &Store {
        &self.stores[usize::from(key == Key::Tenant)]
    }

    fn decide<R: Receipt>(&self, key: Key, demand: Demand, when: When) -> Decided<R> {
        self.decide_by(key, None, demand, when)
    }

    /// The fast path and then the general one, as a limiter takes them.
    fn decide_by<R: Receipt>(
        &self,
        key: Key,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        when: When,
    ) -> Decided<R> {
        let (store, key) = (self.store(key), self.hashed(key));
        store.pinned(|pinned| {
            let found = pinned.find(&key);
            let decided = found.and_then(|entry| {
                let now = clock::read(when);
                by_path!(store, PATH => {
                    match pinned.try_quickly::<PATH, R>(entry, plan, demand, now) {
                        Ok(decided) => Some(decided),
                        Err(RetryReason::NeedsRewrite) => None,
                        Err(_) => pinned.try_decide::<PATH, R>(entry.with_fresh_tag(), plan, demand, now),
                    }
                })
            });
            decided.unwrap_or_else(|| pinned.decide(&key, found, plan, demand, when).0)
        })
    }

    fn peek(&self, key: Key, at: u64) -> Decision {
        self.decide::<()>(key, Demand::peek(1), When::At(at))
            .decision
    }

    fn reserve(&self, key: Key, cost: u32, at: u64) -> Decision {
        let decided = self.decide(key, Demand::spend(cost), When::At(at));
        (self.reservations.lock().unwrap()).extend(decided.receipt.map(|ticket| (key, ticket)));
        decided.decision
    }

    fn refund(&self, units: u32, at: u64) -> u32 {
        let reservation = self.reservations.lock().unwrap().pop();
        reservation.map_or(0, |(key, ticket)| {
            self.store(key).pinned(|store| {
                (store.refund(
                    store.find(&self.hashed(key)),
                    None,
                    &ticket.0.charged,
                    units,
                    When::At(at),
                ))
                .unwrap()
            })
        })
    }

    fn group(&self, keys: &[Key], at: u64) -> bool {
        let claim = |&key| Claim {
            store: self.store(key),
            key: self.key_ref(key),
            cost: 1,
            when: When::At(at),
            plan: None,
            may_lock: true,
            is_reserved: false,
        };
        let claims: Vec<_> = keys.iter().map(claim).collect();
        let mut decisions = vec![Decision::PLACEHOLDER; claims.len()];
        pinned(|guard| decide_group(claims.iter(), &mut decisions, guard));
        decisions.iter().all(Decision::is_allowed)
    }
}
