//! A *plan* is a limit that a request brings. It judges a key's state where that lies, in place of
//! the store's own limit, and nothing about it is stored with the key.
//!
//! That works because a state holds only usage, under a strategy and a window. A store's rules have
//! an [`Envelope`] of all its plans, so that states are laid out with room for any of them.

use std::sync::{Arc, Weak};

use super::rules::{Rules, unique_id};
use crate::model::decision::PolicyInfo;
use crate::model::policy::Policy;
use crate::strategies::Allowance;
use crate::strategies::envelope::Envelope;

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// Names the strategy and the window, within one store. Rules that take this plan have the same.
    pub(crate) meter: u64,
    allowance: Allowance,
    info: PolicyInfo,
    lockout_millis: u64,
}

/// A plan that its store lays states out for, as long as this is alive.
pub(crate) struct PreparedPlan {
    pub(crate) plan: Plan,
    pub(crate) policy: Policy,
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
    /// Adds a plan for rules that take `present`, and also gives the plans that they must take now.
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
        let plan = Plan {
            meter: plans.meter,
            allowance: Allowance::of(&policy),
            info: PolicyInfo::of(&policy),
            lockout_millis: policy.lockout_millis(),
        };
        if self.0.len() == self.0.capacity() {
            self.0.retain(|plan| plan.strong_count() != 0);
            self.0.reserve(self.0.len());
        }
        let prepared = Arc::new(PreparedPlan { plan, policy });
        self.0.push(Arc::downgrade(&prepared));
        (prepared, plans)
    }

    /// The plans that are still alive and that suit a new policy.
    pub(crate) fn suiting(&self, policy: &Policy) -> Option<Plans> {
        (self.0.iter().filter_map(Weak::upgrade))
            .filter(|prepared| prepared.policy.counts_like(policy))
            .map(|prepared| Plans {
                meter: prepared.plan.meter,
                envelope: Envelope::of(&prepared.policy),
            })
            .reduce(|all, one| Plans {
                envelope: all.envelope.with(one.envelope),
                ..all
            })
    }
}

/// Rules, with the request's plan if they take it.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub(crate) rules: &'a Rules,
    plan: Option<&'a Plan>,
}

impl<'a> Judge<'a> {
    /// The rules of an override take no plan, so a key's override wins.
    #[inline(always)]
    pub(crate) fn new(rules: &'a Rules, plan: Option<&'a Plan>) -> Self {
        let plan = plan.filter(|plan| rules.takes(plan));
        Self { rules, plan }
    }

    #[inline(always)]
    pub(crate) fn allowance(self) -> Option<&'a Allowance> {
        self.plan.map(|plan| &plan.allowance)
    }

    #[inline(always)]
    pub(crate) fn info(self) -> PolicyInfo {
        self.plan.map_or(self.rules.info, |plan| plan.info)
    }

    /// The length of a lockout, or 0 if there is none.
    #[inline(always)]
    pub(crate) fn lockout_millis(self) -> u64 {
        (self.plan).map_or(self.rules.lockout_millis, |plan| plan.lockout_millis)
    }
}

/// Evaluates an expression with the judge's counter, or `$otherwise` if it has none. Each counter
/// gets code of its own, with no dynamic call.
macro_rules! with_counter {
    ($judge:expr, $counter:ident => $expression:expr, _ => $otherwise:expr) => {{
        use $crate::store::state::rules::Algorithm;
        match &$judge.rules.algorithm {
            Algorithm::FixedWindow(counter) => {
                let $counter = &counter.under($judge.allowance());
                $expression
            }
            Algorithm::TokenBucket(counter) => {
                let $counter = &counter.under($judge.allowance());
                $expression
            }
            Algorithm::Calendar(counter) => {
                let $counter = &counter.under($judge.allowance());
                $expression
            }
            _ => $otherwise,
        }
    }};
}
pub(crate) use with_counter;
