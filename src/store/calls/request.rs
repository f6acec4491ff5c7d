//! The two ways in which a request is decided.
//!
//! The *fast path* takes a known key in a plain form. It costs a hash, a lookup, a reading of the
//! clock and at most one swap, unless it must grow a ring. The *general path* takes any request.

use std::hint::cold_path;
use std::ptr;

use crate::clock;
use crate::model::error::Error;
use crate::model::time::{Now, When};
use crate::store::Pinned;
use crate::store::state::judge::Judge;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Charged, Decided, Receipt};
use crate::store::state::timeline::Timeline;
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::key::HashedKey;
use crate::store::words::frame::{Effort, RetryReason, require};
use crate::store::words::swap::{Commit, Swap};
use crate::strategies::Demand;
use crate::sync::Backoff;

/// Evaluates an expression with a constant for the path that a store's requests take.
macro_rules! by_path {
    ($store:expr, $path:ident => $expression:expr) => {
        by_path!($store, $path => $expression; FIXED_WINDOW, TOKEN_BUCKET, SLIDING_LOG, CALENDAR)
    };
    ($store:expr, $path:ident => $expression:expr; $($name:ident),*) => {
        match $store.current.path() {
            $($crate::store::path::$name => {
                const $path: usize = $crate::store::path::$name;
                $expression
            })*
            _ => {
                const $path: usize = $crate::store::path::GENERAL;
                $expression
            }
        }
    };
}
pub(crate) use by_path;

impl<'g> Pinned<'g> {
    /// The fast path for one algorithm. `None` if the request needs the general path.
    #[inline(always)]
    pub(crate) fn try_decide<const PATH: usize, R: Receipt>(
        self,
        mut entry: Entry<'g>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        let mut has_grown = false;
        loop {
            let view = entry.load();
            match self.attempt::<PATH, R>(Effort::Full, view, plan, demand, now, Swap::make) {
                Ok(decided) => return Some(decided),
                Err(RetryReason::NeedsRoom) if !has_grown && self.grow(view) => {
                    (entry, has_grown) = (entry.with_fresh_tag(), true);
                }
                Err(_) => return None,
            }
        }
    }

    /// As [`try_decide`](Self::try_decide), but it makes one [quick](Effort::Quick) attempt. After
    /// [`RetryReason::NeedsRewrite`] only the general path can help.
    #[inline(always)]
    pub(crate) fn try_quickly<const PATH: usize, R: Receipt>(
        self,
        entry: Entry<'g>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> Result<Decided<R>, RetryReason> {
        // A peek has no quick form, as it has no swap to check what it has read.
        let effort = if demand.spends {
            Effort::Quick
        } else {
            Effort::Full
        };
        self.attempt::<PATH, R>(effort, entry.load(), plan, demand, now, Swap::make)
    }

    /// One attempt on the fast path.
    #[inline(always)]
    pub(crate) fn attempt<const PATH: usize, R: Receipt>(
        self,
        effort: Effort,
        view: View<'g>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Result<Decided<R>, RetryReason> {
        let rules = self.store.current.for_path::<PATH>(self.guard);
        let rules = rules.ok_or(RetryReason::NeedsRewrite)?;
        let is_on_its_timeline = match view.timeline() {
            Timeline::Live => now.is_live,
            Timeline::Near => !now.is_live && is_near(now.steady.millis),
            Timeline::Far => !now.is_live,
        };
        let is_plain = |condition| require(condition, RetryReason::NeedsRewrite);
        is_plain(is_on_its_timeline && !R::NEEDS_LINEAGE)?;
        is_plain(ptr::eq(rules, &**view.entry.segment.rules()))?;
        is_plain(plan.is_none_or(|plan| rules.takes(plan)))?;
        is_plain(!self.is_upkeep_due())?;

        let judge = Judge::new(rules, plan);
        let assessment = view.attempt_plain::<PATH>(effort, judge, demand, now, commit);
        let assessment = assessment.inspect_err(|&reason| {
            cold_path();
            if reason == RetryReason::LostRace {
                back_off();
            }
        })?;
        // A denial may have to start a lockout.
        is_plain(assessment.denial.is_none() || !demand.may_lock || judge.lockout_millis() == 0)?;
        Ok(Decided::new(judge, None, assessment, demand))
    }

    /// The general path, given what a lookup found. Also returns the key's entry, if it has one
    /// afterwards.
    #[inline(always)]
    pub(crate) fn decide<R: Receipt>(
        self,
        key: &HashedKey,
        found: Option<Entry<'g>>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        when: When,
    ) -> (Decided<R>, Option<Entry<'g>>) {
        let when = self.store.resolve(when);
        let (decided, entry) = if let Some(entry) = found
            && let Some(decided) = self.decide_known(entry, plan, demand, clock::read(when))
        {
            (decided, found)
        } else {
            self.decide_absent(key, plan, demand, when)
        };
        if let Some(entry) = entry {
            self.count_temporary_use(key, entry);
        }
        if self.is_upkeep_due() {
            self.take_turn();
        }
        (decided, entry)
    }

    /// The units that count for a key, rounded up. It takes no lock and changes nothing.
    #[cfg(any(feature = "http", feature = "redis"))]
    pub(crate) fn used(self, key: &HashedKey, plan: Option<&PreparedPlan>, when: When) -> u64 {
        self.find(key)
            .and_then(|entry| entry.view())
            .map_or(0, |view| {
                let mut usage = view.read();
                usage.catch_up_fully(self.guard);
                usage.units(plan, clock::read(self.store.resolve(when)))
            })
    }

    /// Gives back up to `units` of a charge, and says how many whole units that came to.
    #[inline(always)]
    pub(crate) fn refund(
        self,
        entry: Option<Entry<'g>>,
        plan: Option<&PreparedPlan>,
        charged: &Charged,
        units: u32,
        when: When,
    ) -> Result<u32, Error> {
        let Some(entry) = entry else { return Ok(0) };
        let now = clock::read(self.store.resolve(when));
        (self.refund_known(entry, plan, charged, units, now)).unwrap_or(Ok(0))
    }
}

/// This is not inlined, because it would put a second reading of the clock into the fast path's
/// code.
#[inline(never)]
fn is_near(millis: u64) -> bool {
    Timeline::of(Now::at(millis)) == Timeline::Near
}

/// Pauses after a lost race, so that the winner keeps the key's cache line for a moment. With two
/// threads on one key, a fixed window takes 19 ns a decision with this and 46 ns without.
#[cold]
#[inline(never)]
fn back_off() {
    let backoff = Backoff::new();
    for _ in 0..4 {
        backoff.spin();
    }
}
