//! What it takes to give a charge back without creating quota.

use super::judge::Judge;
use super::lineage::{Hold, Lineage};
use super::lockout::LockoutLeft;
use super::rules::Rules;
use crate::model::decision::Decision;
use crate::model::time::Now;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::log::Refund;
use crate::strategies::{Assessment, Demand};

/// A charge that was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charged {
    pub(crate) at: u64,
    pub(crate) cost: u32,
    /// The id of the key's lineage or, if it had none, the epoch of its rules.
    owner: u64,
}

impl Charged {
    /// Takes up to `units` off the tally that this charge went into, unless the charge's window is over.
    #[inline(always)]
    pub(crate) fn refund(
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

    /// A refund of `units` to a log.
    #[inline]
    pub(crate) fn part(&self, units: u32) -> Refund {
        let (charged_at, units) = (self.at, units.into());
        Refund { charged_at, units }
    }

    /// Whether the charge went into the usage that has these rules and this lineage now.
    #[inline]
    pub(crate) fn belongs_to(&self, rules: &Rules, lineage: Option<&Lineage>) -> bool {
        lineage.map_or(self.owner == rules.epoch, |now| {
            self.owner == now.id || self.owner == now.origin
        })
    }
}

/// A charge that a group may roll back before it returns.
pub(crate) struct Provisional {
    pub(crate) charged: Charged,
    /// `None` if the key has no lineage.
    pub(crate) hold: Option<Hold>,
}

/// The charge of a reservation, which can be refunded at any time. Its key has a lineage.
pub(crate) struct Ticket(pub(crate) Provisional);

impl Ticket {
    /// A ticket for a part of this one's cost.
    pub(crate) fn part(&self, cost: u32) -> Self {
        Self(Provisional {
            charged: Charged {
                cost,
                ..self.0.charged
            },
            hold: self.0.hold.as_ref().map(|hold| hold.part(cost)),
        })
    }
}

/// Asks for a charge to be recorded whether or not it fits.
pub(crate) struct Overdraft;

/// What a caller gets back for a charge, and any special treatment that its request needs. Each
/// case is a type, so that a plain check compiles to none of this code.
pub(crate) trait Receipt: Sized {
    const NEEDS_LINEAGE: bool = false;
    const OVERDRAWS: bool = false;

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

impl Receipt for Provisional {
    #[inline(always)]
    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self {
        Self {
            charged: Charged::issue(rules, lineage, at, cost),
            hold: lineage.map(Lineage::pin),
        }
    }
}

impl Receipt for Ticket {
    const NEEDS_LINEAGE: bool = true;

    #[inline(always)]
    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self {
        Self(Provisional {
            charged: Charged::issue(rules, lineage, at, cost),
            hold: lineage.map(|lineage| lineage.reserve(at, cost)),
        })
    }
}

impl Receipt for Overdraft {
    /// An overdraft would make a log's cached deadline wrong. A lineage moves the log to a node of its
    /// own, where the deadline is not read.
    const NEEDS_LINEAGE: bool = true;
    const OVERDRAWS: bool = true;

    fn issue(_: &Rules, lineage: Option<&Lineage>, at: u64, _: u32) -> Self {
        // This counts as a recent reservation, so that the next check does not take the lineage away.
        drop(lineage.map(|lineage| lineage.reserve(at, 0)));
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
    pub(crate) fn new(
        judge: Judge<'_>,
        lineage: Option<&Lineage>,
        assessment: Assessment,
        demand: Demand,
    ) -> Self {
        Self {
            decision: assessment.decision(judge.info()),
            receipt: (assessment.charged_at)
                .map(|at| R::issue(judge.rules, lineage, at, demand.cost)),
        }
    }
}

impl<R> Decided<R> {
    /// Marks the decision as locked out if the lockout has time left.
    #[inline(always)]
    pub(crate) fn during(mut self, left: LockoutLeft) -> Self {
        self.decision = self.decision.with_lockout(left.0 != 0);
        self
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
