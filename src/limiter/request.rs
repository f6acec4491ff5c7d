//! Single requests and batches.
//!
//! The fast path is compiled separately for each key type and operation, to keep it short. Only a
//! short path lets the processor overlap one call's cache misses with those of the next.

use super::shared::Shared;
use crate::clock;
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::store::receipt::Decided;
use crate::store::{Entry, Pinned, path};
use crate::strategies::Demand;

/// Keys whose cache misses overlap in `check_many`. They share one reading of the clock.
const LOOKAHEAD: usize = 32;

/// What is asked of a key.
#[derive(Clone, Copy)]
struct Operation {
    demand: Demand,
    when: When,
    is_counted: bool,
}

impl Operation {
    #[inline(always)]
    fn spend(cost: u32, when: When) -> Self {
        Self {
            demand: Demand::spend(cost),
            when,
            is_counted: true,
        }
    }
}

/// What the general path does about finding the key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    Again,
    /// The fast path has just found it absent.
    Failed,
}

/// Evaluates an expression with a constant for the path that the limiter's requests take.
macro_rules! by_path {
    ($shared:expr, $path:ident => $expression:expr) => {
        by_path!($shared, $path => $expression; FIXED_WINDOW, TOKEN_BUCKET, SLIDING_LOG)
    };
    ($shared:expr, $path:ident => $expression:expr; $($name:ident),*) => {
        match $shared.store.current.path() {
            $(path::$name => {
                const $path: usize = path::$name;
                $expression
            })*
            _ => {
                const $path: usize = path::GENERAL;
                $expression
            }
        }
    };
}

/// The cost and the time are passed as closures. The compiler then still sees that they are
/// constants inside a function that is not inlined.
impl Shared {
    #[inline(always)]
    pub(super) fn check(&self, key: impl Key, cost_and_time: impl Fn() -> (u32, When)) -> Decision {
        self.decide(key, move || {
            let (cost, when) = cost_and_time();
            Operation::spend(cost, when)
        })
    }

    #[inline(always)]
    pub(super) fn peek(&self, key: impl Key, time: impl Fn() -> When) -> Decision {
        self.decide(key, move || Operation {
            demand: Demand::peek(1),
            when: time(),
            is_counted: false,
        })
    }

    /// A check or a peek that is left out of the statistics.
    #[inline(always)]
    pub(super) fn decide_uncounted(
        &self,
        key: impl Key,
        operation: impl Fn() -> (Demand, When),
    ) -> Decision {
        self.decide(key, move || {
            let ((demand, when), is_counted) = (operation(), false);
            Operation {
                demand,
                when,
                is_counted,
            }
        })
    }

    pub(super) fn check_whole(&self, when: When) -> Decision {
        let (key, operation) = (self.store.hasher.whole(), Operation::spend(1, when));
        self.store.pinned(|store| {
            let found = store.find(&key);
            let decided = by_path!(self, PATH => {
                found.and_then(|entry| store.try_decide::<PATH, ()>(entry, operation.demand, clock::read(when)))
            });
            let decided = decided.unwrap_or_else(|| store.decide(&key, found, operation.demand, when).0);
            self.counted(store, decided, operation)
        })
    }

    #[inline]
    pub(super) fn check_many(&self, keys: &[impl Key], when: When) -> Vec<Decision> {
        let mut decisions = Vec::with_capacity(keys.len());
        for keys in keys.chunks(LOOKAHEAD) {
            by_path!(self, PATH => self.check_few::<PATH>(keys, when, &mut decisions));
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
                    entry.inspect(Entry::prefetch_node);
                }
            }
            let (operation, mut now) = (Operation::spend(1, when), clock::read(when));
            for (key, &entry) in keys.iter().zip(&entries) {
                if let Some(entry) = entry
                    && let Some(decided) =
                        store.try_decide::<PATH, ()>(entry, operation.demand, now)
                {
                    decisions.push(self.counted(store, decided, operation));
                } else {
                    decisions.push(self.fall_back(key.as_key(), Lookup::Again, || operation));
                    now = clock::read(when);
                }
            }
        });
    }

    #[inline(always)]
    fn decide(&self, key: impl Key, operation: impl Fn() -> Operation) -> Decision {
        // A key that does not fit in two registers would be copied, and reading the copy stalls
        // the processor. By reference, a check on a tuple takes 16 ns instead of 27.
        if size_of_val(&key) > 2 * size_of::<usize>() {
            return by_path!(self, PATH => self.decide_on_path::<PATH>(&key, operation));
        }
        by_path!(self, PATH => self.decide_on_path::<PATH>(key, operation))
    }

    #[inline(never)]
    fn decide_on_path<const PATH: usize>(
        &self,
        key: impl Key,
        operation: impl Fn() -> Operation,
    ) -> Decision {
        if PATH == path::GENERAL {
            return self.decide_generally(&key.as_key(), Lookup::Again, operation());
        }
        self.store.pinned(
            #[inline(always)]
            |store| {
                let Some(entry) = store.find_key(&key.as_key()) else {
                    return self.fall_back(key, Lookup::Failed, operation);
                };
                match store.try_decide::<PATH, ()>(
                    entry,
                    operation().demand,
                    clock::read(operation().when),
                ) {
                    Some(decided) => self.counted(store, decided, operation()),
                    None => self.fall_back(key, Lookup::Again, operation),
                }
            },
        )
    }

    /// Takes the general path. It hashes the key again, so that the fast path need not keep the
    /// hash in a register.
    #[cold]
    #[inline(never)]
    fn fall_back(
        &self,
        key: impl Key,
        lookup: Lookup,
        operation: impl Fn() -> Operation,
    ) -> Decision {
        self.decide_generally(&key.as_key(), lookup, operation())
    }

    #[inline(never)]
    fn decide_generally(&self, key: &KeyRef<'_>, lookup: Lookup, operation: Operation) -> Decision {
        self.store.pinned(|store| {
            let key = self.store.hasher.hash(key);
            let found = (lookup == Lookup::Again)
                .then(|| store.find(&key))
                .flatten();
            self.counted(
                store,
                store
                    .decide(&key, found, operation.demand, operation.when)
                    .0,
                operation,
            )
        })
    }

    #[inline(always)]
    fn counted(&self, store: Pinned<'_>, decided: Decided<()>, operation: Operation) -> Decision {
        if operation.is_counted {
            self.counters.count(&decided.decision, store.guard);
        }
        decided.decision
    }
}
