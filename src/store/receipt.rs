//! What it takes to give a charge back without creating quota.

use super::rules::{Rules, unique_id};
use crate::model::decision::Decision;
use crate::strategies::counter::{Counter, DRAINED_UNIT};
use crate::strategies::{Assessment, Demand};

/// The identity of one key's usage. It survives updates and rewrites, and ends when the key is
/// reset, evicted or started afresh. A key gets one at its first reservation or override.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lineage {
    id: u64,
    /// The epoch of the rules that the key had until then.
    origin: u64,
    /// When the present rules took over.
    since: u64,
    /// What all earlier rules let drain from a counter. See [`Counter::drained`].
    drained: u128,
}

impl Lineage {
    pub(super) fn new(rules: &Rules, since: u64) -> Self {
        Self {
            id: unique_id(),
            origin: rules.epoch,
            since,
            drained: 0,
        }
    }

    /// One that no earlier charge belongs to.
    pub(super) fn unrelated() -> Self {
        let id = unique_id();
        Self {
            id,
            origin: id,
            since: 0,
            drained: 0,
        }
    }

    /// Accounts for the time up to `at`, which was spent under `counter`.
    pub(super) fn advance(&mut self, counter: &dyn Counter, at: u64) {
        self.drained = self.drained.saturating_add(counter.drained(self.since, at));
        self.since = at;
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

/// A charge and the usage that it went into.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) charged: Charged,
    /// As of the charge. `None` while the holder keeps the key's entry pinned instead.
    lineage: Option<Lineage>,
}

impl Ticket {
    /// Whether the charge went into the usage that has these rules and this lineage now.
    pub(super) fn belongs_to(&self, rules: &Rules, lineage: Option<&Lineage>) -> bool {
        let owner = self.charged.owner;
        lineage.map_or(owner == rules.epoch, |now| {
            owner == now.id || owner == now.origin
        })
    }

    /// How much of the charge counted at some time under the present rules, and that time.
    pub(super) fn outstanding(&self, lineage: Option<&Lineage>) -> (u128, u64) {
        let cost = u128::from(self.charged.cost) * DRAINED_UNIT;
        match (&self.lineage, lineage) {
            (Some(then), Some(now)) if now.since > self.charged.at => {
                let drained = now.drained.saturating_sub(then.drained);
                (cost.saturating_sub(drained), now.since)
            }
            _ => (cost, self.charged.at),
        }
    }
}

impl From<Charged> for Ticket {
    fn from(charged: Charged) -> Self {
        Self {
            charged,
            lineage: None,
        }
    }
}

/// What a caller wants to keep of a charge. Those who want nothing pay nothing.
pub(crate) trait Receipt: Sized {
    const NEEDS_LINEAGE: bool = false;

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

    fn issue(rules: &Rules, lineage: Option<&Lineage>, at: u64, cost: u32) -> Self {
        let mut lineage = lineage.copied();
        if let (Some(lineage), Some(counter)) = (&mut lineage, rules.algorithm.counter()) {
            lineage.advance(counter, at);
        }
        Self {
            charged: Charged::issue(rules, lineage.as_ref(), at, cost),
            lineage,
        }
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
