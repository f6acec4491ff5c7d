//! One request against several stores, all or nothing.
//!
//! Peek at all, charge in a fixed order, and roll back on a lost race. Each charge is an ordinary
//! decision, so no limit is ever exceeded. The fixed order means that of two racing requests for
//! the last units of the same limits, one gets them all.

use smallvec::SmallVec;

use super::probe::Probe;
use super::receipt::Charged;
use super::{Found, Keys, Store};
use crate::model::decision::Decision;
use crate::model::time::When;
use crate::strategies::Demand;

/// Up to this many limits need no allocation.
pub(crate) const FEW: usize = 4;

/// A cost for one key of one store.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) store: &'a Store,
    pub(crate) probe: Probe<'a>,
    pub(crate) cost: u32,
    pub(crate) when: When,
}

impl Claim<'_> {
    /// Equal for two claims on the same key of the same store, and an order that all callers share.
    #[inline]
    pub(crate) fn target(&self) -> (*const Store, &Probe<'_>) {
        (self.store, &self.probe)
    }
}

/// A claim in progress. Its cell stays pinned, so a rollback reaches the state that was charged.
struct Part<'g> {
    claim: &'g Claim<'g>,
    keys: &'g Keys<'g>,
    cell: Found<'g>,
    charged: Option<Charged>,
}

impl Part<'_> {
    /// Writes the decision in place, which spares a copy, and says whether it allows.
    #[inline(always)]
    fn decide(&mut self, demand: fn(u32) -> Demand, now: When, decision: &mut Decision) -> bool {
        let Claim {
            store,
            probe,
            cost,
            when,
        } = self.claim;
        let when = if *when == When::Live { now } else { *when };
        store.decide_found(
            (self.keys, probe, &mut self.cell),
            demand(*cost),
            when,
            |answer| {
                (*decision, self.charged) = (answer.decision, answer.receipt);
                answer.decision.is_allowed()
            },
        )
    }

    /// Undoes the charge, if there was one, and says where the key then stands.
    #[cold]
    fn roll_back(&mut self, decision: &mut Decision) {
        if let Some((charged, cell)) = self.charged.zip(self.cell) {
            // This fails only for a custom strategy with no refund, and those are charged last.
            let _ = cell.refund(&charged.into(), charged.cost, When::At(charged.at));
            self.decide(Demand::peek, When::Live, decision);
        }
    }
}

/// Fills the empty `decisions` with one for each claim. The claims were all charged if all are
/// allowed, and none otherwise. No two claims have the same target.
#[inline]
pub(crate) fn decide_jointly<'a>(
    claims: impl Iterator<Item = &'a Claim<'a>> + Clone,
    decisions: &mut SmallVec<[Decision; FEW]>,
) {
    let now = When::Live.sampled();
    let mut tables = SmallVec::<[_; FEW]>::new();
    for claim in claims.clone() {
        tables.push(claim.store.pin(Store::shard_of(&claim.probe)));
    }
    let mut parts = SmallVec::<[_; FEW]>::new();
    for (claim, keys) in claims.zip(&tables) {
        let cell = keys.cell(&claim.probe);
        parts.push(Part {
            claim,
            keys,
            cell,
            charged: None,
        });
    }
    let parts = &mut parts[..];

    let (mut order, mut all_fit) = (SmallVec::<[_; FEW]>::new(), true);
    for (index, part) in parts.iter_mut().enumerate() {
        decisions.push(Decision::of_class(0));
        all_fit &= part.decide(Demand::peek, now, &mut decisions[index]);
        order.push(index);
    }
    if !all_fit {
        return;
    }

    let decisions = &mut decisions[..];
    order
        .sort_unstable_by_key(|&index| (decisions[index].is_custom(), parts[index].claim.target()));
    let charged_all =
        (order.iter()).all(|&index| parts[index].decide(Demand::spend, now, &mut decisions[index]));
    if !charged_all {
        for (part, decision) in parts.iter_mut().zip(decisions) {
            part.roll_back(decision);
        }
    }
}
