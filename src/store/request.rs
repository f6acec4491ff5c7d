//! The two ways in which a request is decided.
//!
//! The *fast path* takes a known key in a plain form, and makes one attempt. It costs a hash, a
//! lookup, a reading of the clock and at most one swap. The *general path* takes any request.

use std::hint::cold_path;
use std::ptr;

use super::entry::Entry;
use super::frame::RetryReason;
use super::key::HashedKey;
use super::receipt::{Charged, Decided, Receipt};
use super::swap::{Commit, Swap};
use super::tier::NamedRules;
use super::timeline::Timeline;
use super::{Pinned, path};
use crate::clock;
use crate::model::error::Error;
use crate::model::time::{Now, When};
use crate::strategies::Demand;
use crate::sync::Backoff;

impl<'g> Pinned<'g> {
    /// The fast path for one algorithm. `None` if the request needs the general path.
    #[inline(always)]
    pub(crate) fn try_decide<const PATH: usize, R: Receipt>(
        self,
        entry: Entry<'g>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        self.try_with::<PATH, R>(entry, demand, now, Swap::make)
    }

    /// As [`try_decide`](Self::try_decide), for whichever algorithm is in force.
    #[inline(always)]
    pub(super) fn try_decide_any<R: Receipt>(
        self,
        entry: Entry<'g>,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Option<Decided<R>> {
        match self.store.current.path() {
            path::FIXED_WINDOW => {
                self.try_with::<{ path::FIXED_WINDOW }, R>(entry, demand, now, commit)
            }
            path::TOKEN_BUCKET => {
                self.try_with::<{ path::TOKEN_BUCKET }, R>(entry, demand, now, commit)
            }
            _ => self.try_with::<{ path::SLIDING_LOG }, R>(entry, demand, now, commit),
        }
    }

    #[inline(always)]
    fn try_with<const PATH: usize, R: Receipt>(
        self,
        entry: Entry<'g>,
        demand: Demand,
        now: Now,
        commit: impl Commit<'g>,
    ) -> Option<Decided<R>> {
        let rules = self.store.current.for_path::<PATH>(self.guard)?;
        let is_on_its_timeline = match entry.tag.timeline() {
            Timeline::Live => now.is_live,
            Timeline::Near => !now.is_live && is_near(now.steady.millis),
            Timeline::Far => !now.is_live,
        };
        let is_current = ptr::eq(rules, &**entry.segment.rules());
        if !is_on_its_timeline || !is_current || R::NEEDS_LINEAGE || self.is_upkeep_due() {
            cold_path();
            return None;
        }
        match entry
            .load()
            .attempt_plain::<PATH>(rules, demand, now, commit)
        {
            Ok(assessment) => Some(Decided::new(rules, None, assessment, demand)),
            Err(reason) => {
                cold_path();
                if reason == RetryReason::LostRace {
                    back_off();
                }
                None
            }
        }
    }

    /// The general path, given what a lookup found. Also returns the key's entry, if it has one
    /// afterwards.
    #[inline(always)]
    pub(crate) fn decide<R: Receipt>(
        self,
        key: &HashedKey,
        found: Option<Entry<'g>>,
        demand: Demand,
        when: When,
    ) -> (Decided<R>, Option<Entry<'g>>) {
        self.decide_in(None, key, found, demand, when)
    }

    /// As [`decide`](Self::decide), for a request that may name a tier.
    #[inline(always)]
    pub(crate) fn decide_in<R: Receipt>(
        self,
        tier: NamedRules<'_>,
        key: &HashedKey,
        found: Option<Entry<'g>>,
        demand: Demand,
        when: When,
    ) -> (Decided<R>, Option<Entry<'g>>) {
        let when = self.store.resolve(when);
        let (decided, entry) = if let Some(entry) = found
            && let Some(decided) = self.decide_known(key, entry, tier, demand, clock::read(when))
        {
            (decided, found)
        } else {
            self.decide_absent(key, tier, demand, when)
        };
        if let Some(entry) = entry {
            self.count_temporary_use(key, entry);
        }
        if self.is_upkeep_due() {
            self.take_turn();
        }
        (decided, entry)
    }

    /// Gives back up to `units` of a charge, and says how many whole units that came to.
    #[inline(always)]
    pub(crate) fn refund(
        self,
        entry: Option<Entry<'g>>,
        charged: &Charged,
        units: u32,
        when: When,
    ) -> Result<u32, Error> {
        let Some(entry) = entry else { return Ok(0) };
        let now = clock::read(self.store.resolve(when));
        (self.refund_known(entry, charged, units, now)).unwrap_or(Ok(0))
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
