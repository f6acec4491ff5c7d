//! Runs a user's [`Strategy`](crate::Strategy), and adds what all strategies guarantee, such as
//! that time never goes back.

use std::borrow::Cow;

use super::{Assessment, Demand};
use crate::model::decision::Denial;
use crate::model::error::Error;
use crate::model::policy::Policy;
use crate::model::policy::custom::{AnyState, CustomStrategy, Verdict};

#[derive(Debug)]
pub(crate) struct Custom {
    pub(crate) strategy: CustomStrategy,
    pub(crate) policy: Policy,
}

/// A key's usage under a custom strategy.
pub(crate) struct CustomState<'a> {
    /// No request is decided before this time.
    pub(crate) floor: u64,
    /// Borrowed until it changes, so that a denial writes to no reference count.
    pub(crate) state: Option<Cow<'a, AnyState>>,
}

impl Custom {
    pub(crate) fn decide(
        &self,
        usage: &mut CustomState<'_>,
        now: u64,
        demand: Demand,
    ) -> Assessment {
        let at = now.max(usage.floor);
        let ask = |cost| {
            let state = usage.state.as_deref();
            self.strategy.erased().decide(&self.policy, state, at, cost)
        };
        let (mut retry_at, mut charged_at) = (None, None);
        let (denial, remaining) = match ask(demand.cost) {
            verdict if demand.cost == 0 => (None, remaining(&verdict)),
            Verdict::Allow { .. } if !demand.spends => (None, remaining(&ask(0))),
            Verdict::Allow { remaining, state } => {
                (usage.floor, usage.state) = (at, Some(Cow::Owned(state)));
                charged_at = Some(at);
                (None, remaining)
            }
            Verdict::Deny {
                remaining,
                retry_at: time,
            } => {
                // A wait of zero would make callers spin.
                retry_at = Some(time.max(at + 1));
                (Some(Denial::OverLimit), remaining)
            }
            Verdict::Never { remaining } => (Some(Denial::NeverFits), remaining),
        };
        let whole_at = self.whole_at(usage);
        Assessment {
            denial,
            remaining,
            wait_millis: retry_at.unwrap_or(whole_at).saturating_sub(now),
            reset_millis: whole_at.saturating_sub(now),
            charged_at,
        }
    }

    pub(crate) fn expires_at(&self, usage: &CustomState<'_>) -> u64 {
        self.whole_at(usage).max(usage.floor)
    }

    pub(crate) fn carry_over(&self, usage: &mut CustomState<'_>, at: u64, next: &Self) {
        let strategy = self.strategy.erased();
        let carry = |state: Cow<'_, _>| strategy.carry_over(&self.policy, &next.policy, &state, at);
        usage.floor = at;
        usage.state = usage.state.take().and_then(carry).map(Cow::Owned);
    }

    pub(crate) fn refund(
        &self,
        usage: &mut CustomState<'_>,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Result<u32, Error> {
        let Some(state) = usage.state.as_deref() else {
            return Ok(0);
        };
        let at = now.max(usage.floor);
        let (state, returned) = (self.strategy.erased())
            .refund(&self.policy, state, charged_at, at, units)
            .ok_or_else(|| Error::RefundNotSupported(self.strategy.name().to_owned()))?;
        usage.state = Some(Cow::Owned(state));
        Ok(returned)
    }

    fn whole_at(&self, usage: &CustomState<'_>) -> u64 {
        let state = usage.state.as_deref();
        state.map_or(0, |state| {
            self.strategy.erased().expires_at(&self.policy, state)
        })
    }
}

fn remaining<S>(verdict: &Verdict<S>) -> u32 {
    let (Verdict::Allow { remaining, .. }
    | Verdict::Deny { remaining, .. }
    | Verdict::Never { remaining }) = verdict;
    *remaining
}
