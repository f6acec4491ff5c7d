//! The limit that judges one request: its plan's, or else the store's own.

use super::plan::PreparedPlan;
use super::rules::Rules;
use crate::model::decision::PolicyInfo;
use crate::strategies::Allowance;

/// Rules, with the request's plan if they take it.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub(crate) rules: &'a Rules,
    plan: Option<&'a PreparedPlan>,
}

impl<'a> Judge<'a> {
    /// The rules of an override take no plan, so a key's override wins.
    #[inline(always)]
    pub(crate) fn new(rules: &'a Rules, plan: Option<&'a PreparedPlan>) -> Self {
        let plan = plan.and_then(|plan| {
            if rules.takes(plan) {
                Some(plan)
            } else {
                plan.successor_on(rules.meter)
            }
        });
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
