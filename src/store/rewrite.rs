//! The general path for a known key.
//!
//! Most requests are decided [in place](super::in_place). Every rare change (a ring's growth, a
//! new frame, a new policy, a log's first refund) takes the same three steps:
//!
//! 1. Seal the state, so that nothing more is admitted in place.
//! 2. Copy it to a [`Usage`] and make the change there.
//! 3. Swap the slot's state word for the result. The change takes effect at this swap.
//!
//! A thread that meets a sealed state does not wait for the one that sealed it. It takes the same
//! steps with its own request. The loser of the swap starts again, so some thread always
//! finishes. A sealed state is still the key's true state until the swap, so it can deny.

use std::sync::Arc;

use super::Pinned;
use super::encode::{Destination, Encoded};
use super::entry::{Entry, View};
use super::frame::RetryReason;
use super::key::HashedKey;
use super::receipt::{Charged, Decided, Lineage, Receipt};
use super::rules::{Handover, Rules};
use super::slot::Form;
use super::tier::NamedRules;
use super::timeline::Timeline;
use super::usage::Usage;
use crate::model::error::Error;
use crate::model::time::Now;
use crate::strategies::Demand;
use crate::sync::Backoff;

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
    pub(super) fn decide_known<R: Receipt>(
        self,
        key: &HashedKey,
        entry: Entry<'g>,
        tier: NamedRules<'_>,
        demand: Demand,
        mut now: Now,
    ) -> Option<Decided<R>> {
        let (backoff, mut view) = (Backoff::new(), entry.view()?);
        let timeline = view.entry.tag.timeline();
        now.is_live &= timeline == Timeline::Live;
        if demand.spends && timeline != Timeline::Far {
            view.raise_timeline(Timeline::of(now));
        }
        loop {
            if view.is_in_other_tier::<R>(tier, demand) {
                return self.decide_in_new_tier(key, view.entry, tier, demand, now);
            }
            match view.attempt(demand, now) {
                Ok(decided) if !view.must_record(&decided, demand, now) => return Some(decided),
                Err(RetryReason::LostRace) => backoff.spin(),
                Ok(_) | Err(RetryReason::NeedsRewrite) => {
                    if let Some(decided) = self.decide_on_copy(view, demand, now) {
                        return Some(decided);
                    }
                }
            }
            view = view.entry.view()?;
        }
    }

    /// `None` if another thread replaced the state first.
    #[inline(never)]
    fn decide_on_copy<R: Receipt>(
        self,
        view: View<'g>,
        demand: Demand,
        now: Now,
    ) -> Option<Decided<R>> {
        // A peek needs no rewrite, unless the state is under outdated rules. Then it must be
        // sealed, or another thread could still admit a request by those rules after this peek.
        if !demand.spends && !R::STARTS_LOCKOUT {
            let mut usage = view.read();
            if !usage.rules.is_outdated() {
                return Some(usage.decide(demand, now));
            }
        }
        self.try_rewrite(view, |usage| {
            let lockout = usage.lockout;
            let decided = usage.decide::<R>(demand, now);
            let is_same = decided.receipt.is_none() && usage.lockout == lockout;
            (if is_same { Edit::None } else { Edit::Tightened }, decided)
        })
    }

    #[inline(always)]
    pub(super) fn refund_known(
        self,
        entry: Entry<'g>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Option<Result<u32, Error>> {
        loop {
            match entry.view()?.attempt_refund(charged, units, now) {
                Ok(returned) => return Some(Ok(returned)),
                Err(RetryReason::LostRace) => {}
                Err(RetryReason::NeedsRewrite) => {
                    return self.refund_on_copy(entry, charged, units, now);
                }
            }
        }
    }

    #[inline(never)]
    fn refund_on_copy(
        self,
        entry: Entry<'g>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Option<Result<u32, Error>> {
        self.rewrite(entry, |usage| match usage.refund(charged, units, now) {
            Ok(returned) => (Edit::Amended, Ok(returned)),
            Err(error) => (Edit::None, Err(error)),
        })
    }

    #[cfg(feature = "snapshot")]
    pub(super) fn amend(self, entry: Entry<'g>, change: impl Fn(&mut Usage<'_>)) -> Option<()> {
        self.rewrite(entry, |usage| (Edit::Amended, change(usage)))
    }

    /// Moves a key to other rules, as an override or a tier needs, and makes `change` in the same
    /// swap.
    pub(super) fn move_to<T>(
        self,
        entry: Entry<'g>,
        rules: impl Fn() -> Arc<Rules>,
        handover: Handover,
        change: impl Fn(&mut Usage<'_>) -> T,
    ) -> Option<T> {
        loop {
            let (view, rules) = (entry.view()?, rules());
            let mut usage = view.seal_and_read();
            // The new rules have another epoch. A lineage remembers the old one, so that a group
            // can still roll back a charge that it made under the old rules.
            usage.start_lineage();
            usage.hand_over(&rules, handover);
            // After a fresh start the key may be back under rules that it had before. A new lineage
            // keeps charges from that time from being refunded.
            usage.lineage.get_or_insert_with(Lineage::unrelated);
            let result = change(&mut usage);
            if self.publish(view, &usage, view.destination()) {
                return Some(result);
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
        let mut usage = view.seal_and_read();
        let (edit, result) = change(&mut usage);
        let has_no_seal = view.node().is_none_or(|node| node.words().is_empty());
        if edit == Edit::None && has_no_seal && Arc::ptr_eq(usage.rules, view.rules()) {
            return Some(result);
        }
        let mut destination = view.destination();
        if edit == Edit::Amended && view.form() == Form::Ring {
            destination.form = Form::Own;
        }
        self.publish(view, &usage, destination).then_some(result)
    }

    fn publish(self, view: View<'g>, usage: &Usage<'_>, destination: Destination<'_>) -> bool {
        view.raise_timeline(usage.timeline);
        view.replace(
            Encoded::new(usage, destination),
            &self.store.budget,
            self.guard,
        )
    }
}

impl<'g> View<'g> {
    /// Whether a denial has to change the state, as an overdraft or the start of a lockout does.
    #[inline(always)]
    fn must_record<R: Receipt>(self, decided: &Decided<R>, demand: Demand, now: Now) -> bool {
        let starts_lockout = || {
            let left = self.lockout().left(self.rules(), now);
            left.is_started_by(self.rules(), decided.decision.denial())
        };
        decided.decision.would_deny()
            && (R::OVERDRAWS || ((demand.spends || R::STARTS_LOCKOUT) && starts_lockout()))
    }

    /// A copy of a state that can no longer change, under the present policy.
    #[inline]
    fn seal_and_read(self) -> Usage<'g> {
        self.seal();
        let mut usage = self.read();
        usage.catch_up(usage.rules.latest());
        usage
    }

    #[inline]
    fn raise_timeline(self, timeline: Timeline) {
        if timeline > self.entry.tag.timeline() {
            self.entry.slot.raise_timeline(timeline);
        }
    }
}
