//! What it takes to give a charge back without creating quota.

use super::rules::{Rules, unique_id};
use crate::model::decision::Decision;
use crate::model::time::Now;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::{Assessment, Demand};

/// The identity of one key's usage. It survives updates and rewrites, and ends when the key is
/// reset, evicted or started afresh. A key gets one at its first reservation or override.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lineage {
    id: u64,
    /// The epoch of the key's rules when it got this lineage. Charges from before then name that
    /// epoch.
    origin: u64,
    /// The time at which the key's present rules took over.
    since: u64,
    /// The time of the oldest charge that a counter may have carried over into the present rules.
    carried_from: u64,
    /// Whether the key has had a refund, and so is likely to have more.
    pub(super) has_refunds: bool,
}

impl Lineage {
    pub(super) fn new(rules: &Rules) -> Self {
        let origin = rules.epoch;
        Self {
            origin,
            ..Self::unrelated()
        }
    }

    /// A lineage that no earlier charge belongs to.
    pub(super) fn unrelated() -> Self {
        let id = unique_id();
        Self {
            id,
            origin: id,
            since: 0,
            carried_from: 0,
            has_refunds: false,
        }
    }

    /// Records that the key changes from `counter` to another policy at the time `at`.
    pub(super) fn hand_over(&mut self, counter: &dyn Counter, at: u64) {
        (self.carried_from, self.since) = (self.oldest_charge_from(counter.refunds_from(at)), at);
    }

    /// The time of the oldest charge that still counts in the window from `window_start`. If the
    /// policy changed within that window, older charges were carried into it.
    #[inline]
    fn oldest_charge_from(&self, window_start: u64) -> u64 {
        if window_start <= self.since {
            self.carried_from
        } else {
            window_start
        }
    }
}

/// A charge that was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charged {
    pub(super) at: u64,
    pub(crate) cost: u32,
    /// The id of the key's lineage or, if it had none, the epoch of its rules.
    owner: u64,
}

impl Charged {
    /// Takes up to `units` off the tally that it went into, unless its window is over.
    #[inline(always)]
    pub(super) fn refund(
        &self,
        counter: &(impl Counter + ?Sized),
        tally: &mut Tally,
        lineage: Option<&Lineage>,
        units: u32,
        now: Now,
    ) -> u32 {
        let now = counter.time(now).max(tally.at);
        let from = counter.refunds_from(now.millis);
        let from = lineage.map_or(from, |lineage| lineage.oldest_charge_from(from));
        counter.refund(tally, now, if self.at >= from { units } else { 0 })
    }

    /// Whether the charge went into the usage that has these rules and this lineage now.
    #[inline]
    pub(super) fn belongs_to(&self, rules: &Rules, lineage: Option<&Lineage>) -> bool {
        lineage.map_or(self.owner == rules.epoch, |now| {
            self.owner == now.id || self.owner == now.origin
        })
    }
}

/// A charge that can be refunded later, after the key's entry is no longer pinned. Its key has a
/// lineage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket(pub(crate) Charged);

/// Asks for a charge to be recorded whether or not it fits.
pub(crate) struct Overdraft;

/// Asks for a peek whose denial starts a lockout, as the first pass over a group needs.
pub(super) struct LockoutPeek;

/// What a caller gets back for a charge, and any special treatment that its request needs. Each
/// case is a type, so that a plain check compiles to none of this code.
pub(crate) trait Receipt: Sized {
    const NEEDS_LINEAGE: bool = false;
    const OVERDRAWS: bool = false;
    const STARTS_LOCKOUT: bool = false;

    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self;
}

impl Receipt for () {
    #[inline(always)]
    fn issue(_: &Rules, _: Option<&Lineage>, _: u64, _: u32) {}
}

impl Receipt for Charged {
    #[inline(always)]
    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self {
        let owner = lineage.map_or(rules.epoch, |lineage| lineage.id);
        Self { at, cost, owner }
    }
}

impl Receipt for Ticket {
    const NEEDS_LINEAGE: bool = true;

    #[inline(always)]
    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self {
        Self(Charged::issue(rules, lineage, at, cost))
    }
}

impl Receipt for Overdraft {
    /// A lineage moves a log to a node of its own, where its cached [`deadline`](super::deadline)
    /// is not read. An overdraft would make that wrong.
    const NEEDS_LINEAGE: bool = true;
    const OVERDRAWS: bool = true;

    fn issue(_: &Rules, _: Option<&Lineage>, _: u64, _: u32) -> Self {
        Self
    }
}

impl Receipt for LockoutPeek {
    const STARTS_LOCKOUT: bool = true;

    fn issue(_: &Rules, _: Option<&Lineage>, _: u64, _: u32) -> Self {
        Self
    }
}

/// A decision, with a receipt if it charged anything.
pub(crate) struct Decided<R> {
    pub(crate) decision: Decision,
    pub(crate) receipt: Option<R>,
}

impl<R: Receipt> Decided<R> {
    #[inline(always)]
    pub(super) fn new(
        rules: &Rules,
        lineage: Option<&Lineage>,
        assessment: Assessment,
        demand: Demand,
    ) -> Self {
        Self {
            decision: assessment.decision(rules.info),
            receipt: (assessment.charged_at).map(|at| R::issue(rules, lineage, at, demand.cost)),
        }
    }
}

impl<R> From<Decision> for Decided<R> {
    #[inline(always)]
    fn from(decision: Decision) -> Self {
        Self {
            decision,
            receipt: None,
        }
    }
}
