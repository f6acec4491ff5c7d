//! One request against several stores, all or nothing.
//!
//! Peek at all, charge in a fixed order, and roll back on a lost race. Each charge is an ordinary
//! decision, so no limit is ever exceeded. The fixed order means that of two racing requests for
//! the last units of the same limits, one gets them all.

use smallvec::SmallVec;

use super::probe::Probe;
use super::receipt::{Answer, Charged, Receipt};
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

/// A claim in progress. Its cell stays pinned, so a rollback reaches the state that was charged.
struct Part<'g> {
    claim: &'g Claim<'g>,
    keys: &'g Keys<'g>,
    cell: Found<'g>,
    charged: Option<Charged>,
}

impl Part<'_> {
    #[inline]
    fn decide<R: Receipt>(&mut self, demand: Demand) -> Answer<R> {
        let Claim {
            store, probe, when, ..
        } = self.claim;
        store.decide_found(self.keys, probe, &mut self.cell, demand, *when)
    }

    #[inline]
    fn peek(&mut self) -> Decision {
        self.decide::<()>(Demand::peek(self.claim.cost)).decision
    }

    #[inline]
    fn charge(&mut self) -> Decision {
        let answer = self.decide(Demand::spend(self.claim.cost));
        self.charged = answer.receipt;
        answer.decision
    }

    /// Undoes the charge, if there was one, and says where the key then stands.
    #[cold]
    fn roll_back(&mut self) -> Option<Decision> {
        let (charged, cell) = self.charged.zip(self.cell)?;
        // This fails only for a custom strategy with no refund, and those are charged last.
        let _ = cell.refund(&charged.into(), charged.cost, When::At(charged.at));
        Some(self.peek())
    }
}

/// Gives each claim's decision. They were all charged if all are allowed, and none otherwise.
///
/// Claims are distinct, and come in an order that all callers share.
#[inline]
pub(crate) fn decide_jointly(claims: &[Claim<'_>]) -> SmallVec<[Decision; FEW]> {
    let tables: SmallVec<[_; FEW]> = claims
        .iter()
        .map(|c| c.store.pin(Store::shard_of(&c.probe)))
        .collect();
    let mut parts: SmallVec<[_; FEW]> = (claims.iter().zip(&tables))
        .map(|(claim, keys)| Part {
            claim,
            keys,
            cell: keys.cell(&claim.probe),
            charged: None,
        })
        .collect();

    let mut decisions: SmallVec<[_; FEW]> = parts.iter_mut().map(Part::peek).collect();
    if !decisions.iter().all(Decision::is_allowed) {
        return decisions;
    }
    let peeks = decisions.clone();
    let charged_all = [false, true].into_iter().all(|custom| {
        let mut turn = (0..parts.len()).filter(|&index| peeks[index].is_custom() == custom);
        turn.all(|index| {
            decisions[index] = parts[index].charge();
            decisions[index].is_allowed()
        })
    });
    if !charged_all {
        for (part, decision) in parts.iter_mut().zip(&mut decisions) {
            *decision = part.roll_back().unwrap_or(*decision);
        }
    }
    decisions
}
