//! The path of a single request.
//!
//! The common case is a known key under a built-in strategy, on the coarse clock or the caller's.
//! It costs one clock reading, one hash, one guard and at most one swap. Its length in
//! instructions also decides whether the processor overlaps one call's cache misses with the
//! next, so it is compiled apart for each strategy, key type and operation.

use super::shared::Shared;
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::store::Store;
use crate::store::rules::route;
use crate::strategies::Demand;

/// What is asked of a key.
#[derive(Clone, Copy)]
struct Ask {
    demand: Demand,
    when: When,
    is_counted: bool,
}

/// Cost and time come as closures, so that constants stay constants behind a call.
impl Shared {
    #[inline(always)]
    pub(super) fn check(&self, key: impl Key, cost_and_time: impl Fn() -> (u32, When)) -> Decision {
        self.decide(key, move || {
            let (cost, when) = cost_and_time();
            Ask {
                demand: Demand::spend(cost),
                when,
                is_counted: true,
            }
        })
    }

    #[inline(always)]
    pub(super) fn peek(&self, key: impl Key, time: impl Fn() -> When) -> Decision {
        self.decide(key, move || Ask {
            demand: Demand::peek(1),
            when: time(),
            is_counted: false,
        })
    }

    #[inline(always)]
    fn decide(&self, key: impl Key, ask: impl Fn() -> Ask) -> Decision {
        match self.store.route(ask().when) {
            route::SLIDING_LOG => self.quickly::<{ route::SLIDING_LOG }>(key, ask),
            route::TOKEN_BUCKET => self.quickly::<{ route::TOKEN_BUCKET }>(key, ask),
            route::FIXED_WINDOW => self.quickly::<{ route::FIXED_WINDOW }>(key, ask),
            _ => self.fully(key, ask),
        }
    }

    #[inline(never)]
    fn quickly<const ROUTE: u8>(&self, key: impl Key, ask: impl Fn() -> Ask) -> Decision {
        let when = ask().when.sampled();
        let probe = self.probe(key.as_key());
        let keys = self.store.pin(Store::shard_of(&probe));
        // The other cases start again from the key, which keeps few values alive here. Under
        // this call's guard, another is nearly free.
        let Some(cell) = keys.cell(&probe) else {
            return self.fully(key, ask);
        };
        let Some(answer) = cell.decide_quickly::<ROUTE, ()>(self.store.guess(), ask().demand, when)
        else {
            return self.fully(key, move || Ask {
                when: ask().when.precisely(),
                ..ask()
            });
        };
        if ask().is_counted {
            self.counters.count_on(keys.thread_id(), &answer.decision);
        }
        answer.decision
    }

    #[cold]
    #[inline(never)]
    fn fully(&self, key: impl Key, ask: impl Fn() -> Ask) -> Decision {
        self.decide_any(key.as_key(), ask())
    }

    fn decide_any(&self, key: KeyRef<'_>, ask: Ask) -> Decision {
        let answer = self
            .store
            .decide::<()>(&self.probe(key), ask.demand, ask.when);
        if ask.is_counted {
            self.counters.count(&answer.decision);
        }
        answer.decision
    }
}
