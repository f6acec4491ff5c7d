//! The meters of a rule that code gives: its own limiters, and a new one for each further window of
//! its tiers.

use std::sync::Arc;

use super::limit::Limit;
use crate::backend::{Engine, Overrides, Prepared};
use crate::http::closures::Closures;
use crate::http::compile::error::BuildError;
use crate::http::compile::{compile, meter};
use crate::http::request::address::Addresses;
use crate::http::request::plan::Meters;
use crate::http::request::rule::Rule;
use crate::model::pairing::share_a_meter;
use crate::rules::check;
use crate::rules::description::Description;
use crate::rules::meters::{longest, no_limit};
use crate::{InFlight, Policy};

impl Limit {
    /// Completes its description, and checks that by itself.
    pub(crate) fn check(&mut self) -> Result<(), BuildError> {
        self.error.take().map_or(Ok(()), Err)?;
        let rule = &mut self.description;
        if self.closures.limiters.is_some() {
            if !self.limiters.is_empty() || !rule.tiers.is_empty() || self.lockout.is_some() {
                let cause = "a limit that chooses its limiters for each request takes no `and`, tier or lockout";
                return Err(BuildError::InvalidRule(cause.into()));
            }
            // It stands for the limiters that will be chosen.
            rule.base.policies = vec![no_limit()];
        } else if self.limiters.len() > 1
            || self.limiters[0].policy() != no_limit()
            || rule.base.in_flight.is_none()
        {
            rule.base.policies = self.limiters.iter().map(Engine::policy).collect();
        }
        let main = self.limiters.get(longest(&rule.base.policies));
        rule.name = main.map_or("", Engine::name).to_owned();
        for tier in rule
            .tiers
            .values_mut()
            .filter(|tier| tier.policies.is_empty() && tier.in_flight.is_some())
        {
            tier.policies.clone_from(&rule.base.policies);
        }
        let plans = [&mut rule.base].into_iter().chain(rule.tiers.values_mut());
        for policy in plans.flat_map(|limits| &mut limits.policies) {
            let locking = self
                .lockout
                .into_iter()
                .try_fold(policy.clone(), Policy::with_lockout);
            *policy = locking.map_err(|error| BuildError::InvalidRule(error.to_string()))?;
        }
        Ok(check::alone(rule, false)?)
    }

    pub(crate) fn compile(self, of_gate: &Closures, addresses: &Addresses) -> Result<Rule, String> {
        let name = (self.limiters.first()).map_or("in-flight".into(), |first| {
            format!("{}/in-flight", first.name())
        });
        let meters = (!self.limiters.is_empty()).then(|| meters(&self.description, &self.limiters));
        let closures = self.closures.over(of_gate);
        compile(
            Arc::new(self.description),
            meters.transpose()?,
            &closures,
            addresses,
            (InFlight::new(0), name),
        )
    }
}

fn meters(rule: &Description, limiters: &[Engine]) -> Result<Meters, String> {
    let main = longest(&rule.base.policies);
    let overrides = Overrides::of(&limiters[main], &rule.name);
    // An earlier gate on the same limiter may have made some of the further meters.
    let mut further = overrides.other_meters();
    let mut all = Vec::new();
    for (place, wanted) in rule.meters(|_| false).into_iter().enumerate() {
        let known = || {
            further
                .iter()
                .find(|known| share_a_meter(&known.policy(), &wanted.policy))
        };
        let engine = match limiters.get(place).or_else(known) {
            Some(engine) => engine.clone(),
            None => further
                .push_mut(limiters[main].sibling(&wanted.name, wanted.policy.clone())?)
                .clone(),
        };
        all.push(meter(rule, engine, wanted.policy));
    }
    overrides.attach(&limiters[main], &further);

    // On Redis each of code's limiters has keys of its own, which other processes know by its name.
    // The further meters lie in those of the main one.
    let mut group = all.split_off(limiters.len());
    let mut prepared = Vec::new();
    for (place, own) in all.into_iter().enumerate() {
        let name = own.engine.name().to_owned();
        if own.engine.is_laid_out() && (place != main || group.is_empty()) {
            prepared.push(Prepared::as_it_is(own.engine, own.policy));
        } else if place == main {
            group.insert(0, own);
            prepared.extend(Prepared::all(&name, &group, rule.secrets())?);
        } else {
            prepared.extend(Prepared::all(&name, &[own], rule.secrets())?);
        }
    }
    prepared[main + 1..].rotate_left(group.len().saturating_sub(1));
    Ok(Meters::new(rule, prepared, overrides))
}
