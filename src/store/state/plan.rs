//! A *plan* is a limit that a request brings. It judges a key's state where that lies, in place of
//! the store's own limit, and nothing about it is stored with the key.
//!
//! That works because a state holds only usage, under a strategy and a window. A store's rules have
//! an [`Envelope`] of all its plans, so that states are laid out with room for any of them.

use std::sync::{Arc, OnceLock, Weak};

use crate::model::decision::PolicyInfo;
use crate::model::id::unique_id;
use crate::model::policy::{Policy, StrategyKind};
use crate::strategies::Allowance;
use crate::strategies::envelope::Envelope;

/// A plan made ready for one store. While it is alive, the store lays states out with room for it.
pub(crate) struct PreparedPlan {
    /// Names the strategy and the window, within one store. Rules that take this plan have the same number.
    pub(crate) meter: u64,
    pub(super) allowance: Allowance,
    pub(super) info: PolicyInfo,
    pub(super) lockout_millis: u64,
    pub(crate) policy: Policy,
    /// The plan that replaces this one once the store has another window. A request that is under way
    /// during a reload is then not judged by the store's own limit.
    pub(crate) successor: OnceLock<Arc<PreparedPlan>>,
    own: Weak<PreparedPlan>,
}

impl PreparedPlan {
    /// A handle to this plan, if settling needs one: a bucket refills at the plan's rate until it is settled.
    #[inline]
    pub(crate) fn for_settling(&self) -> Option<Arc<Self>> {
        (*self.policy.strategy() == StrategyKind::TokenBucket).then(|| self.own.upgrade())?
    }

    #[cold]
    pub(super) fn successor_on(&self, meter: u64) -> Option<&Self> {
        std::iter::successors(Some(self), |plan| plan.successor.get().map(|next| &**next))
            .find(|plan| plan.meter == meter)
    }
}

/// Unlinks in a loop. A long request can keep one successor for each reload alive, and dropping those
/// recursively could overflow the stack.
impl Drop for PreparedPlan {
    fn drop(&mut self) {
        let mut next = self.successor.take();
        while let Some(mut plan) = next.and_then(Arc::into_inner) {
            next = plan.successor.take();
        }
    }
}

/// The plans that a set of rules takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plans {
    pub(super) meter: u64,
    pub(super) envelope: Envelope,
}

/// The plans that have been prepared for one store.
#[derive(Default)]
pub(crate) struct PlanList(Vec<Weak<PreparedPlan>>);

impl PlanList {
    /// Adds a plan. `present` is what the rules take so far, and the `Plans` returned also cover the
    /// new plan.
    pub(crate) fn add(
        &mut self,
        policy: Policy,
        present: Option<Plans>,
    ) -> (Arc<PreparedPlan>, Plans) {
        let own = Envelope::of(&policy);
        let plans = Plans {
            meter: present.map_or_else(|| unique_id() + 1, |plans| plans.meter),
            envelope: present.map_or(own, |plans| plans.envelope.with(own)),
        };
        if self.0.len() == self.0.capacity() {
            self.0.retain(|plan| plan.strong_count() != 0);
            self.0.reserve(self.0.len());
        }
        let prepared = Arc::new_cyclic(|own| PreparedPlan {
            meter: plans.meter,
            allowance: Allowance::of(&policy),
            info: PolicyInfo::of(&policy),
            lockout_millis: policy.lockout_millis(),
            policy,
            successor: OnceLock::new(),
            own: Weak::clone(own),
        });
        self.0.push(Arc::downgrade(&prepared));
        (prepared, plans)
    }

    /// The newest plan that is still alive and suits a new policy. All such plans have the same meter.
    pub(crate) fn one_suiting(&self, policy: &Policy) -> Option<Plans> {
        self.all_suiting(policy).next_back()
    }

    /// The plans that are still alive and that suit a new policy.
    pub(crate) fn suiting(&self, policy: &Policy) -> Option<Plans> {
        self.all_suiting(policy).reduce(|all, one| Plans {
            envelope: all.envelope.with(one.envelope),
            ..all
        })
    }

    fn all_suiting(&self, policy: &Policy) -> impl DoubleEndedIterator<Item = Plans> {
        (self.0.iter().filter_map(Weak::upgrade))
            .filter(|plan| plan.policy.counts_like(policy))
            .map(|plan| Plans {
                meter: plan.meter,
                envelope: Envelope::of(&plan.policy),
            })
    }
}
