//! One request against several stores, all or nothing.
//!
//! Assess all, charge in a fixed order, and roll back on a lost race. Each charge is an ordinary
//! decision, so no limit is ever exceeded. The fixed order means that of two racing requests for
//! the last units of the same limits, one gets them all.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{mem, ptr};

use smallvec::SmallVec;

use super::request::by_path;
use crate::clock;
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::time::{Now, When};
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Charged, Decided, Provisional, Receipt, Ticket};
use crate::store::tables::entry::Entry;
use crate::store::words::frame::Effort;
use crate::store::words::swap::Swap;
use crate::store::{Pinned, Store};
use crate::strategies::Demand;
use crate::sync::Guard;

/// Up to this many limits need no allocation.
pub(crate) const FEW: usize = 4;

/// A cost for one key of one store.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) store: &'a Store,
    pub(crate) key: KeyRef<'a>,
    pub(crate) cost: u32,
    pub(crate) when: When,
    pub(crate) plan: Option<&'a PreparedPlan>,
    /// Whether a denial may start a lockout.
    pub(crate) may_lock: bool,
    /// Whether the caller wants a ticket for the charge.
    pub(crate) is_reserved: bool,
}

/// The tickets of a group's reserved claims, each with the claim's position.
pub(crate) type Tickets = Vec<(usize, Ticket)>;

impl Claim<'_> {
    /// Orders claims by store and then by key, in the same way on all threads. Two claims on the
    /// same key of the same store are equal.
    #[inline(always)]
    pub(crate) fn cmp_target(&self, other: &Self) -> Ordering {
        (ptr::from_ref(self.store).cmp(&ptr::from_ref(other.store)))
            .then_with(|| self.cmp_key(other))
    }

    #[inline(always)]
    fn demand(&self) -> Demand {
        let demand = Demand::spend(self.cost);
        Demand {
            may_lock: demand.may_lock && self.may_lock,
            ..demand
        }
    }

    #[inline(never)]
    fn cmp_key(&self, other: &Self) -> Ordering {
        let hasher = &self.store.hasher;
        hasher.hash(&self.key).cmp(&hasher.hash(&other.key))
    }
}

/// A claim in progress. Its entry stays pinned, so a rollback reaches the state that was charged.
struct Member<'g> {
    claim: &'g Claim<'g>,
    store: Pinned<'g>,
    entry: Option<Entry<'g>>,
    progress: ChargeState<'g>,
}

enum ChargeState<'g> {
    Uncharged,
    /// The fast path has decided that it passes, and this swap is all that is left to do.
    Ready(Swap<'g>, Charged),
    Charged(Provisional),
}

impl Member<'_> {
    /// Finds out whether the claim fits, and charges nothing.
    #[inline(always)]
    fn assess(&mut self, demand: Demand, live: Now, decision: &mut Decision) {
        let now = match self.claim.when {
            When::Live => live,
            When::At(millis) => Now::at(millis),
        };
        let mut kept = None;
        let keep = |swap| kept.replace(swap).is_none();
        if let Some(entry) = self.entry
            && let Ok(decided) = by_path!(self.claim.store, PATH => {
                let (view, plan) = (entry.load(), self.claim.plan);
                (self.store).attempt::<PATH, _>(Effort::Full, view, plan, demand, now, keep)
            })
        {
            *decision = decided.decision;
            if let Some((swap, charged)) = kept.zip(decided.receipt) {
                self.progress = ChargeState::Ready(swap, charged);
            }
        } else {
            self.decide_generally::<()>(
                Demand {
                    spends: false,
                    ..demand
                },
                decision,
            );
        }
    }

    /// Charges the claim, and says whether it passed.
    #[inline(always)]
    fn charge(&mut self, decision: &mut Decision) -> bool {
        match self.progress {
            _ if self.claim.is_reserved => {
                let ticket = self.decide_generally(self.claim.demand(), decision);
                self.progress = ticket.map_or(ChargeState::Uncharged, |Ticket(charged)| {
                    ChargeState::Charged(charged)
                });
            }
            ChargeState::Ready(swap, charged) if swap.make() => {
                self.progress = ChargeState::Charged(Provisional {
                    charged,
                    hold: None,
                });
            }
            _ => {
                let charged = self.decide_generally(self.claim.demand(), decision);
                self.progress = charged.map_or(ChargeState::Uncharged, ChargeState::Charged);
            }
        }
        decision.is_allowed()
    }

    #[cold]
    #[inline(never)]
    fn decide_generally<R: Receipt>(
        &mut self,
        demand: Demand,
        decision: &mut Decision,
    ) -> Option<R> {
        let key = self.claim.store.hasher.hash(&self.claim.key);
        let (decided, entry): (Decided<R>, _) =
            (self.store).decide(&key, self.entry, self.claim.plan, demand, self.claim.when);
        (*decision, self.entry) = (decided.decision, entry);
        decided.receipt
    }

    /// Rolls the charge back, or drops it if it was only prepared. True if there was one, in which
    /// case the member's decision no longer shows where the key stands.
    fn withdraw(&mut self) -> bool {
        let progress = mem::replace(&mut self.progress, ChargeState::Uncharged);
        if let ChargeState::Charged(Provisional { charged, .. }) = &progress {
            // This fails only for a custom strategy with no refund, and those are charged last.
            let (plan, at) = (self.claim.plan, When::At(charged.at));
            let _ = (self.store).refund(self.entry, plan, charged, charged.cost, at);
        }
        !matches!(progress, ChargeState::Uncharged)
    }
}

/// Rolls its members back if a custom strategy panics while they are being charged.
struct RollbackGuard<'m, 'g>(&'m mut [Member<'g>]);

impl Drop for RollbackGuard<'_, '_> {
    fn drop(&mut self) {
        for member in &mut *self.0 {
            // A second panic would abort the process.
            let _ = catch_unwind(AssertUnwindSafe(|| member.withdraw()));
        }
    }
}

/// Gives each claim its decision. The claims were all charged if all are allowed, and none
/// otherwise. No two claims have the same target.
#[inline(always)]
pub(crate) fn decide_group<'a>(
    claims: impl Iterator<Item = &'a Claim<'a>>,
    decisions: &mut [Decision],
    guard: &'a Guard,
) -> Tickets {
    let (mut members, mut order) = (SmallVec::<[_; FEW]>::new(), SmallVec::<[_; FEW]>::new());
    for claim in claims {
        let store = claim.store.pinned_by(guard);
        order.push(members.len());
        members.push(Member {
            claim,
            store,
            entry: store.find_key(&claim.key),
            progress: ChargeState::Uncharged,
        });
    }
    let (members, live) = (&mut members[..], clock::now());
    let mut passes = true;
    for (member, decision) in members.iter_mut().zip(&mut *decisions) {
        member.assess(member.claim.demand(), live, decision);
        passes &= decision.is_allowed();
    }

    if passes {
        order.sort_unstable_by(|&a, &b| {
            (decisions[a].is_custom().cmp(&decisions[b].is_custom()))
                .then_with(|| members[a].claim.cmp_target(members[b].claim))
        });
        let charging = RollbackGuard(members);
        passes = (order.iter()).all(|&index| charging.0[index].charge(&mut decisions[index]));
        mem::forget(charging);
    }
    if !passes {
        report_uncharged(members, decisions, live);
    }
    let mut tickets = Tickets::new();
    for (index, member) in members.iter_mut().enumerate() {
        if member.claim.is_reserved
            && let ChargeState::Charged(charge) =
                mem::replace(&mut member.progress, ChargeState::Uncharged)
        {
            tickets.push((index, Ticket(charge)));
        }
    }
    tickets
}

/// Rolls all charges back, and updates the decisions to show where each key stands without them.
#[inline(never)]
fn report_uncharged(members: &mut [Member<'_>], decisions: &mut [Decision], live: Now) {
    let counted_on: SmallVec<[_; FEW]> = members.iter_mut().map(Member::withdraw).collect();
    for ((member, decision), is_outdated) in members.iter_mut().zip(decisions).zip(counted_on) {
        if is_outdated {
            member.assess(Demand::peek(member.claim.cost), live, decision);
        }
    }
}
