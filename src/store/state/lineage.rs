//! Which charges a key's usage can still give back.
//!
//! A charge that may yet be refunded has a [`Hold`], which is taken before the charge takes effect
//! and dropped after any refund has. So whoever has sealed a state sees a hold for each such charge in
//! it. It may also see one whose charge is about to fail, which can only put off a lockout.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::rules::Rules;
use crate::model::id::unique_id;
use crate::model::time::Now;
use crate::strategies::counter::Counter;
use crate::sync::AtomicU64;

/// Reservations are counted in this many lanes, each with the time of its newest reservation. A
/// reservation that stays open for long then keeps its own age, apart from that of later ones.
const LANES: usize = 2;

/// A key keeps its lineage for this long after a reservation, and a millisecond more for each place
/// of its ring. That keeps a key which reserves now and then from being copied back and forth.
const QUIET_MILLIS: u64 = 1_000;

/// The identity of one key's usage. It survives updates and rewrites, and ends when the key is
/// reset, evicted or started afresh. A key gets one at a reservation or an override.
#[derive(Clone)]
pub(crate) struct Lineage {
    pub(super) id: u64,
    /// The epoch of the key's rules when it got this lineage. Charges from before then name that
    /// epoch.
    pub(super) origin: u64,
    /// The time at which the key's present rules took over.
    pub(super) since: u64,
    /// The time of the oldest charge that a counter may have carried over into the present rules.
    pub(super) carried_from: u64,
    /// Whether the key has had a refund, and so is likely to have more.
    pub(crate) has_refunds: bool,
    holds: Arc<Holds>,
}

struct Holds {
    /// The units that are reserved in each lane, and last the number of [pins](Lineage::pin).
    counts: [AtomicU64; LANES + 1],
    newest_at: [AtomicU64; LANES],
}

/// Keeps a key from losing its lineage, until it is dropped.
pub(crate) struct Hold {
    holds: Arc<Holds>,
    lane: u8,
    count: u32,
}

impl Lineage {
    /// What a lineage takes on the heap, beside its node.
    pub(crate) const BYTES: usize = size_of::<Holds>() + 2 * size_of::<usize>();

    pub(crate) fn new(rules: &Rules) -> Self {
        let origin = rules.epoch;
        Self {
            origin,
            ..Self::unrelated()
        }
    }

    /// A lineage that no earlier charge belongs to.
    pub(crate) fn unrelated() -> Self {
        let id = unique_id();
        Self {
            id,
            origin: id,
            since: 0,
            carried_from: 0,
            has_refunds: false,
            holds: Arc::new(Holds {
                counts: std::array::from_fn(|_| AtomicU64::new(0)),
                newest_at: std::array::from_fn(|_| AtomicU64::new(0)),
            }),
        }
    }

    /// Records that the key changes from `counter` to another policy at the time `at`.
    pub(super) fn hand_over(&mut self, counter: &dyn Counter, at: u64) {
        (self.carried_from, self.since) = (self.oldest_charge_from(counter.refunds_from(at)), at);
    }

    /// The time of the oldest charge that still counts in the window from `window_start`. If the
    /// policy changed within that window, older charges were carried into it.
    #[inline]
    pub(super) fn oldest_charge_from(&self, window_start: u64) -> u64 {
        if window_start <= self.since {
            self.carried_from
        } else {
            window_start
        }
    }

    /// The hold of a reservation that is charged in the millisecond `at`.
    #[inline]
    pub(super) fn reserve(&self, at: u64, units: u32) -> Hold {
        let Holds { counts, newest_at } = &*self.holds;
        let free = (0..LANES).find(|&lane| counts[lane].load(Relaxed) == 0);
        let youngest = || (0..LANES).max_by_key(|&lane| newest_at[lane].load(Relaxed));
        let lane = free.or_else(youngest).unwrap_or(0);
        if newest_at[lane].load(Relaxed) < at {
            newest_at[lane].fetch_max(at, Relaxed);
        }
        Hold::new(&self.holds, lane as u8, units)
    }

    /// A hold for a charge that a group may still roll back.
    #[inline]
    pub(crate) fn pin(&self) -> Hold {
        Hold::new(&self.holds, LANES as u8, 1)
    }

    /// The units of open reservations that could still be refunded. It may be too high, never too
    /// low.
    pub(super) fn open_units(&self, rules: &Rules, now: Now) -> u64 {
        let from = match rules.algorithm.counter() {
            Some(counter) => self.oldest_charge_from(counter.refunds_from(rules.time(now))),
            // A live charge may have come at the very end of its millisecond.
            None => {
                (rules.time(now) + u64::from(!now.is_live)).saturating_sub(rules.window_millis())
            }
        };
        let Holds { counts, newest_at } = &*self.holds;
        let open =
            (0..LANES).map(|lane| (counts[lane].load(Acquire), newest_at[lane].load(Relaxed)));
        open.filter(|&(_, at)| at >= from)
            .map(|(units, _)| units)
            .sum()
    }

    /// Whether nothing can be refunded any more, and no reservation has come for a while. `places`
    /// is the size of the key's state.
    #[inline]
    pub(crate) fn is_idle(&self, rules: &Rules, places: usize, now: Now) -> bool {
        let Holds { counts, newest_at } = &*self.holds;
        let quiet_since = rules.time(now).saturating_sub(QUIET_MILLIS + places as u64);
        // A caller's time can go back, so by that clock no reservation has expired for good.
        let latest = if now.is_live { now } else { Now::at(0) };
        newest_at.iter().all(|at| at.load(Relaxed) < quiet_since)
            && counts[LANES].load(Acquire) == 0
            && self.open_units(rules, latest) == 0
    }
}

impl Hold {
    #[inline]
    fn new(holds: &Arc<Holds>, lane: u8, count: u32) -> Self {
        holds.counts[usize::from(lane)].fetch_add(count.into(), Relaxed);
        let holds = Arc::clone(holds);
        Self { holds, lane, count }
    }

    /// Another hold of the same kind, for a part of this one's charge.
    pub(super) fn part(&self, units: u32) -> Self {
        Self::new(&self.holds, self.lane, units)
    }
}

impl Drop for Hold {
    /// `Release`, so that whoever finds the hold gone also sees its refund.
    #[inline]
    fn drop(&mut self) {
        self.holds.counts[usize::from(self.lane)].fetch_sub(self.count.into(), Release);
    }
}
