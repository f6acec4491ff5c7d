//! The general path for a known key.
//!
//! Most requests are decided [in place](super::in_place). Every rare change (a new frame, a
//! lockout, a new policy, a log's first refund) takes the same three steps:
//!
//! 1. Seal the state, so that nothing more is admitted in place.
//! 2. Copy it to a [`Usage`] and make the change there.
//! 3. Swap the slot's state word for the result. The change takes effect at this swap.
//!
//! A thread that meets a sealed state does not wait for the one that sealed it. It takes the same
//! steps with its own request. The loser of the swap starts again, so some thread always
//! finishes. A sealed state is still the key's true state until the swap, so it can deny.

use std::sync::Arc;

use super::encode::{Destination, Encoded};
use crate::model::error::Error;
use crate::model::time::Now;
use crate::store::Pinned;
use crate::store::state::judge::Judge;
use crate::store::state::lineage::Lineage;
use crate::store::state::lockout::shortfall;
use crate::store::state::plan::PreparedPlan;
use crate::store::state::receipt::{Charged, Decided, Receipt};
use crate::store::state::rules::{Algorithm, Handover, Rules};
use crate::store::state::timeline::Timeline;
use crate::store::state::usage::{State, Usage};
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::node::NewState;
use crate::store::tables::slot::Form;
use crate::store::words::frame::RetryReason;
use crate::store::words::ring;
use crate::strategies::Demand;
use crate::sync::{Backoff, Guard};

/// What a change did to its copy of the state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Edit {
    None,
    /// A charge or a lockout.
    Tightened,
    /// A change that a log's deadline would not show, such as a refund.
    Amended,
}

/// Operations on a known key. Each returns `None` if the key has been removed meanwhile.
impl<'g> Pinned<'g> {
    #[inline(always)]
    pub(crate) fn decide_known<R: Receipt>(
        self,
        mut entry: Entry<'g>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        mut now: Now,
    ) -> Option<Decided<R>> {
        let (backoff, as_given) = (Backoff::new(), now);
        loop {
            let view = entry.view()?;
            entry = view.entry;
            if demand.spends
                && view.timeline() != Timeline::Far
                && let timeline = Timeline::of(as_given)
                && timeline > view.timeline()
            {
                view.raise_timeline(timeline);
                continue;
            }
            now.is_live &= view.timeline() == Timeline::Live;
            match view.attempt(plan, demand, now) {
                Ok(decided) if !view.must_record(&decided, plan, demand, now) => {
                    return Some(decided);
                }
                Err(RetryReason::LostRace) => backoff.spin(),
                Ok(_) | Err(_) => {
                    if let Some(decided) = self.decide_on_copy(view, plan, demand, now) {
                        return Some(decided);
                    }
                }
            }
        }
    }

    /// `None` if another thread replaced the state first.
    #[inline(never)]
    fn decide_on_copy<R: Receipt>(
        self,
        view: View<'g>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        // A peek needs no rewrite, unless the state is under outdated rules. Then it must be
        // sealed, or another thread could still admit a request by those rules after this peek.
        if !demand.spends && !demand.may_lock {
            let mut usage = view.read();
            if !usage.rules.is_outdated() {
                return Some(usage.decide(plan, demand, now));
            }
        }
        self.try_rewrite(view, |usage| {
            // Check again after the seal, because by then every reservation in this state is visible.
            if (view.node()).is_some_and(|node| node.can_drop_lineage::<R>(demand, now)) {
                usage.lineage = None;
            }
            let lockout = usage.lockout;
            let decided = usage.decide::<R>(plan, demand, now);
            let is_same = decided.receipt.is_none() && usage.lockout == lockout;
            (if is_same { Edit::None } else { Edit::Tightened }, decided)
        })
    }

    #[inline(always)]
    pub(crate) fn refund_known(
        self,
        entry: Entry<'g>,
        plan: Option<&PreparedPlan>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Option<Result<u32, Error>> {
        loop {
            match entry.view()?.attempt_refund(plan, charged, units, now) {
                Ok(returned) => return Some(Ok(returned)),
                Err(RetryReason::LostRace) => {}
                Err(_) => return self.refund_on_copy(entry, plan, charged, units, now),
            }
        }
    }

    #[inline(never)]
    fn refund_on_copy(
        self,
        entry: Entry<'g>,
        plan: Option<&PreparedPlan>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Option<Result<u32, Error>> {
        self.rewrite(entry, |usage| {
            match usage.refund(plan, charged, units, now) {
                Ok(returned) => (Edit::Amended, Ok(returned)),
                Err(error) => (Edit::None, Err(error)),
            }
        })
    }

    #[cfg(feature = "snapshot")]
    pub(crate) fn amend(self, entry: Entry<'g>, change: impl Fn(&mut Usage<'_>)) -> Option<()> {
        self.rewrite(entry, |usage| (Edit::Amended, change(usage)))
    }

    /// Moves a key to other rules, as an override needs.
    pub(crate) fn move_to(self, entry: Entry<'g>, rules: &Arc<Rules>, handover: Handover) {
        while let Some(view) = entry.view() {
            let mut usage = view.seal_and_read(self.guard);
            // The new rules have another epoch. A lineage remembers the old one, so that a group
            // can still roll back a charge that it made under the old rules.
            usage.start_lineage();
            usage.hand_over(rules, handover);
            // After a fresh start the key may be back under rules that it had before. A new lineage
            // keeps charges from that time from being refunded.
            let lineage = usage.lineage.get_or_insert_with(Lineage::unrelated);
            // So the lineage must stay until the groups that are under way have returned.
            self.guard.drop_later(lineage.pin());
            if self.publish(view, &mut usage, Destination::replacing(view)) {
                return;
            }
        }
    }

    #[inline]
    fn rewrite<T>(
        self,
        entry: Entry<'g>,
        change: impl Fn(&mut Usage<'_>) -> (Edit, T),
    ) -> Option<T> {
        loop {
            if let Some(result) = self.try_rewrite(entry.view()?, &change) {
                return Some(result);
            }
        }
    }

    /// `None` if another thread replaced the state first.
    #[inline]
    fn try_rewrite<T>(
        self,
        view: View<'g>,
        change: impl Fn(&mut Usage<'_>) -> (Edit, T),
    ) -> Option<T> {
        let mut usage = view.seal_and_read(self.guard);
        let (edit, result) = change(&mut usage);
        let has_no_seal = view.state.len() == 0;
        if edit == Edit::None && has_no_seal && Arc::ptr_eq(usage.rules, view.rules()) {
            return Some(result);
        }
        let mut destination = Destination::replacing(view);
        if edit == Edit::Amended && view.form() == Form::Ring {
            destination.form = Form::Node;
        }
        self.publish(view, &mut usage, destination)
            .then_some(result)
    }

    #[inline]
    fn publish(self, view: View<'g>, usage: &mut Usage<'_>, mut slot: Destination<'_>) -> bool {
        self.keep_within_budget(usage, &mut slot);
        let Encoded { state, hints, .. } = Encoded::new(usage, slot);
        self.replace(view, state, hints)
    }

    /// Puts a new state in place of a sealed one. False if another thread replaced that first.
    #[inline]
    pub(super) fn replace(self, view: View<'g>, state: NewState, hints: Option<u64>) -> bool {
        let bytes = state.get().bytes();
        let Some(freed) = view.swap_and_retire(state.get().bits(), self.guard) else {
            return false;
        };
        state.leak();
        hints.inspect(|&hints| view.set_hints(hints));
        self.store.budget.resize(freed, bytes);
        true
    }

    /// If a log needs a larger ring than the budget has bytes for, merges its entries to fit the
    /// present one. Half of that is left free, so that this is rare.
    #[inline]
    fn keep_within_budget(self, usage: &mut Usage<'_>, slot: &mut Destination<'_>) {
        let (State::Log(entries), Algorithm::SlidingLog(log)) =
            (&mut usage.state, &usage.rules.algorithm)
        else {
            return;
        };
        let (count, budget) = (entries.entries().len(), &self.store.budget);
        let wanted = ring::len_for(count, slot.places, usage.rules.envelope.capacity);
        slot.has_spare_bytes = budget.lets_a_ring_grow(slot.places, wanted);
        if !slot.has_spare_bytes && count >= slot.places.max(2) {
            entries.coarsen(log, slot.places.div_ceil(2));
        }
    }
}

impl<'g> View<'g> {
    /// Whether a denial has to change the state, as an overdraft or the start of a lockout does.
    #[inline(always)]
    fn must_record<R: Receipt>(
        self,
        Decided { decision, .. }: &Decided<R>,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> bool {
        let starts_lockout = || {
            let short = shortfall(decision.denial(), decision.remaining(), demand.cost);
            let judge = Judge::new(self.rules(), plan);
            (self.lockout().started_by(short, judge, self.lineage(), now)).is_some()
        };
        decision.would_deny() && (R::OVERDRAWS || (demand.may_lock && starts_lockout()))
    }

    /// A copy of a state that can no longer change, under the present policy.
    #[inline]
    pub(crate) fn seal_and_read(self, guard: &'g Guard) -> Usage<'g> {
        self.seal();
        let mut usage = self.read();
        usage.catch_up_fully(guard);
        usage
    }
}
