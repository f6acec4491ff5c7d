//! Single requests and batches.
//!
//! The fast path is compiled separately for each key type and operation, to keep it short. Only a
//! short path lets the processor overlap one call's cache misses with those of the next.

use super::shared::LimiterCore;
use crate::clock;
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::Decided;
use crate::store::{Entry, Pinned, RetryReason, by_path, path};
use crate::strategies::Demand;
use crate::sync::Pin;

/// Keys whose cache misses overlap in `check_many`. They share one reading of the clock.
const LOOKAHEAD: usize = 32;

/// What is asked of a key.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub(super) demand: Demand,
    pub(super) when: When,
    pub(super) plan: Option<&'a PreparedPlan>,
    pub(super) is_counted: bool,
}

impl<'a> Operation<'a> {
    #[inline(always)]
    pub(super) fn spend(cost: u32, when: When) -> Self {
        Self {
            is_counted: true,
            ..Self::uncounted(Demand::spend(cost), when)
        }
    }

    /// A check or a peek that is left out of the statistics.
    #[inline(always)]
    pub(super) fn uncounted(demand: Demand, when: When) -> Self {
        Self {
            demand,
            when,
            plan: None,
            is_counted: false,
        }
    }

    #[inline(always)]
    pub(super) fn under(self, plan: &'a PreparedPlan) -> Self {
        let plan = Some(plan);
        Self { plan, ..self }
    }
}

/// What the general path does about finding the key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    Again,
    /// The fast path has just found it absent.
    Failed,
}

/// The cost and the time are passed as closures. The compiler then still sees that they are
/// constants inside a function that is not inlined.
impl LimiterCore {
    #[inline(always)]
    pub(super) fn check(&self, key: impl Key, cost_and_time: impl Fn() -> (u32, When)) -> Decision {
        self.decide(key, move || {
            let (cost, when) = cost_and_time();
            Operation::spend(cost, when)
        })
    }

    #[inline(always)]
    pub(super) fn peek(&self, key: impl Key, time: impl Fn() -> When) -> Decision {
        self.decide(key, move || Operation::uncounted(Demand::peek(1), time()))
    }

    pub(super) fn check_whole(&self, when: When) -> Decision {
        let (key, operation) = (self.store.hasher.whole(), Operation::spend(1, when));
        self.store.pinned(|store| {
            let found = store.find(&key);
            let decided = by_path!(self.store, PATH => {
                found.and_then(|entry| store.try_decide::<PATH, ()>(entry, None, operation.demand, clock::read(when)))
            });
            let decided = decided.unwrap_or_else(|| store.decide(&key, found, None, operation.demand, when).0);
            self.counted(store, decided, operation)
        })
    }

    #[inline]
    pub(super) fn check_many(&self, keys: &[impl Key], when: When) -> Vec<Decision> {
        let mut decisions = Vec::with_capacity(keys.len());
        for keys in keys.chunks(LOOKAHEAD) {
            by_path!(self.store, PATH => self.check_few::<PATH>(keys, when, &mut decisions));
        }
        decisions
    }

    /// Each step runs over all the keys, and starts loading what the next step reads.
    #[inline(never)]
    fn check_few<const PATH: usize>(
        &self,
        keys: &[impl Key],
        when: When,
        decisions: &mut Vec<Decision>,
    ) {
        self.store.pinned(|store| {
            for key in keys {
                store.prefetch_slot(&key.as_key());
            }
            let mut entries = [None; LOOKAHEAD];
            for (key, entry) in keys.iter().zip(&mut entries) {
                *entry = store.find_key(&key.as_key());
                if PATH == path::SLIDING_LOG {
                    entry.inspect(Entry::prefetch_ring);
                }
            }
            let (operation, mut now) = (Operation::spend(1, when), clock::read(when));
            for (key, &entry) in keys.iter().zip(&entries) {
                if let Some(entry) = entry
                    && let Some(decided) =
                        store.try_decide::<PATH, ()>(entry, None, operation.demand, now)
                {
                    decisions.push(self.counted(store, decided, operation));
                } else {
                    decisions.push(self.decide_generally(
                        store,
                        &key.as_key(),
                        Lookup::Again,
                        operation,
                    ));
                    now = clock::read(when);
                }
            }
        });
    }

    #[inline(always)]
    pub(super) fn decide<'a>(
        &self,
        key: impl Key,
        operation: impl Fn() -> Operation<'a>,
    ) -> Decision {
        // A key that does not fit in two registers would be copied, and reading the copy stalls
        // the processor. By reference, a check on a tuple takes 16 ns instead of 27.
        if size_of_val(&key) > 2 * size_of::<usize>() {
            return by_path!(self.store, PATH => self.decide_on_path::<PATH>(&key, operation));
        }
        by_path!(self.store, PATH => self.decide_on_path::<PATH>(key, operation))
    }

    #[inline(never)]
    fn decide_on_path<'a, const PATH: usize>(
        &self,
        key: impl Key,
        operation: impl Fn() -> Operation<'a>,
    ) -> Decision {
        let Some(pin) = (PATH != path::GENERAL).then(Pin::try_new).flatten() else {
            return self.fall_back(None, key, Lookup::Again, operation);
        };
        let store = self.store.pinned_by(pin.guard());
        let Some(entry) = store.find_key(&key.as_key()) else {
            return self.fall_back(Some(pin), key, Lookup::Failed, operation);
        };
        let Operation {
            demand, when, plan, ..
        } = operation();
        let Some(now) = clock::try_read(when) else {
            return self.try_again::<PATH>(pin, key, operation);
        };
        match store.try_quickly::<PATH, ()>(entry, plan, demand, now) {
            Ok(decided) => self.counted(store, decided, operation()),
            Err(RetryReason::NeedsRewrite) => {
                self.fall_back(Some(pin), key, Lookup::Again, operation)
            }
            Err(_) => self.try_again::<PATH>(pin, key, operation),
        }
    }

    /// Takes the fast path again, including the cases that a quick attempt leaves out.
    #[cold]
    #[inline(never)]
    fn try_again<'a, const PATH: usize>(
        &self,
        pin: Pin,
        key: impl Key,
        operation: impl Fn() -> Operation<'a>,
    ) -> Decision {
        let store = self.store.pinned_by(pin.guard());
        let Operation {
            demand, when, plan, ..
        } = operation();
        if let Some(entry) = store.find_key(&key.as_key())
            && let Some(decided) =
                store.try_decide::<PATH, ()>(entry, plan, demand, clock::read(when))
        {
            return self.counted(store, decided, operation());
        }
        self.fall_back(Some(pin), key, Lookup::Again, operation)
    }

    /// Takes the general path. It hashes the key again, so that the fast path need not keep the
    /// hash in a register.
    #[cold]
    #[inline(never)]
    fn fall_back<'a>(
        &self,
        pin: Option<Pin>,
        key: impl Key,
        lookup: Lookup,
        operation: impl Fn() -> Operation<'a>,
    ) -> Decision {
        let decide =
            |store: Pinned<'_>| self.decide_generally(store, &key.as_key(), lookup, operation());
        match pin {
            Some(pin) => decide(self.store.pinned_by(pin.guard())),
            None => self.store.pinned(decide),
        }
    }

    #[inline(never)]
    fn decide_generally(
        &self,
        store: Pinned<'_>,
        key: &KeyRef<'_>,
        lookup: Lookup,
        operation: Operation<'_>,
    ) -> Decision {
        let key = self.store.hasher.hash(key);
        let found = (lookup == Lookup::Again)
            .then(|| store.find(&key))
            .flatten();
        let (decided, _) = store.decide(
            &key,
            found,
            operation.plan,
            operation.demand,
            operation.when,
        );
        self.counted(store, decided, operation)
    }

    #[inline(always)]
    fn counted(
        &self,
        store: Pinned<'_>,
        decided: Decided<()>,
        operation: Operation<'_>,
    ) -> Decision {
        if operation.is_counted {
            self.counters.count(&decided.decision, store.guard);
        }
        decided.decision
    }
}
