//! Reads the policies of a resource, a tier or an override from its fields.

use std::time::Duration;

use super::source::{Checked, LineEnds};
use super::syntax::{Count, PolicyFields};
use crate::model::calendar::DAY_MILLIS;
use crate::model::rate;
use crate::rules::check::check_windows;
use crate::{Error, Policy, Registry, StrategyKind};

/// What all the policies of one resource have in common.
pub(super) struct PolicyReader<'a> {
    pub(super) source: LineEnds<'a>,
    pub(super) registry: &'a Registry,
    /// The resource's strategy, if it names one.
    pub(super) strategy: Option<StrategyKind>,
    pub(super) lockout: Option<Duration>,
    /// The zone's offset in the file, and its name.
    pub(super) time_zone: Option<(usize, &'a str)>,
}

impl PolicyReader<'_> {
    /// What `fields` leave out comes from `inherited`, which is empty for the resource itself.
    pub(super) fn read(
        &self,
        start: usize,
        fields: &PolicyFields,
        inherited: &[Policy],
    ) -> Checked<Vec<Policy>> {
        let source = self.source;
        let own_strategy = source.field(&fields.strategy, |name| self.registry.strategy(name))?;
        let mut policies = match (&fields.limits, own_strategy) {
            (Some(limits), strategy) => {
                let (texts, strategy) = (
                    &limits.get_ref().0,
                    strategy.or_else(|| self.strategy.clone()),
                );
                (texts.items(limits.span().start))
                    .map(|(offset, text)| self.parse(offset, text, strategy.clone()))
                    .collect::<Checked<_>>()?
            }
            (None, None) => inherited.to_vec(),
            (None, Some(strategy)) => (inherited.iter())
                .map(|policy| match *policy.strategy() == strategy {
                    true => Ok(policy.clone()),
                    // A burst goes with the strategy that it was chosen for.
                    false => policy.window_for(strategy.clone(), policy.limit()),
                })
                .collect::<Result<_, _>>()
                .map_err(|error| source.fault(start, error))?,
        };
        let start = fields
            .limits
            .as_ref()
            .map_or(start, |limits| limits.span().start);
        match policies.len() {
            0 => Err(r#"limits are missing; write limits = "100/1m""#.to_owned()),
            _ => check_windows(&policies),
        }
        .map_err(|cause| source.fault(start, cause))?;

        source.field(&fields.burst, |&Count(burst)| {
            let [policy] = &mut *policies else {
                return Err("it is not clear which limit the burst is for: give that one a resource of its own".into());
            };
            let burst = u32::try_from(burst).map_err(|_| format!("burst must be from 1 to {}, not {burst}", u32::MAX))?;
            *policy = policy.clone().with_burst(burst).map_err(|error| error.to_string())?;
            Ok::<_, String>(())
        })?;
        let shadow = (fields.shadow).unwrap_or(inherited.iter().any(Policy::is_shadow));
        let finish = |policy: Policy| {
            self.lockout
                .into_iter()
                .try_fold(policy.with_shadow(shadow), Policy::with_lockout)
        };
        (policies.into_iter().map(finish).collect::<Result<_, _>>())
            .map_err(|error| source.fault(start, error))
    }

    /// With no strategy named, a window on the calendar is fixed, and any other an exact log.
    fn parse(&self, offset: usize, text: &str, strategy: Option<StrategyKind>) -> Checked<Policy> {
        let fault = |error: Error| self.source.fault(offset, error);
        let (rate, is_in_months) = rate::read(text).map_err(fault)?;
        let is_in_days = rate.window.as_millis().is_multiple_of(DAY_MILLIS.into());
        let zone = self.time_zone.filter(|_| is_in_days);
        let strategy = strategy.unwrap_or(match is_in_months || zone.is_some() {
            true => StrategyKind::FixedWindow,
            false => StrategyKind::SlidingWindow,
        });
        let policy = Policy::read(strategy, text).map_err(fault)?;
        match zone {
            Some((offset, zone)) => (policy.on_calendar(is_in_months, zone))
                .map_err(|error| self.source.fault(offset, error)),
            None => Ok(policy),
        }
    }
}
