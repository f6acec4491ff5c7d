//! Validates the file as written, so that neither a registry nor a gate can refuse the result.

use std::collections::{BTreeMap, BTreeSet};

use toml::Spanned;

use super::error::ConfigError;
use super::overrides::{Target, network_as_key, target};
use super::policies::PolicyReader;
use super::resource::{KeyedBy, LimiterSettings, Limits, Resource};
use super::source::{Checked, Source};
use super::syntax::{Count, Document, OverrideTable, PolicyFields, ResourceTable, WhenFullName};
use super::{Config, gate};
use crate::frontend::routing::tiers::{longest, partners};
use crate::model::rate::Span;
use crate::{Error, Policy, Registry, WhenFull};

pub(super) fn config(text: &str, registry: &Registry) -> Checked<Config> {
    let source = Source(text);
    let document: Document = toml::from_str(text).map_err(|error| match error.span() {
        Some(span) => source.fault(span.start, error.message()),
        None => ConfigError::new(error.message()),
    })?;
    // An empty file is usually one caught while being saved, and must not lift every limit.
    let tables = document.resources.ok_or_else(|| {
        ConfigError::new("no resources: add a [resources.NAME] table, or [resources] for none")
    })?;
    let gate = gate::settings(source, &document.gate)?;
    let mut overrides = tables.values().flat_map(|table| &table.overrides);
    let gate_error = overrides.find_map(|table| network_as_key(source, table));
    let starts = Vec::from_iter(tables.keys().map(|id| id.span().start));
    let resources: Vec<_> = (tables.into_iter())
        .map(|(id, table)| resource(source, registry, id, table))
        .collect::<Checked<_>>()?;

    let mut ids = BTreeSet::new();
    for (resource, start) in resources.iter().zip(starts) {
        if let Some(LimiterSettings { id, .. }) =
            resource.limiters.iter().find(|own| !ids.insert(&own.id))
        {
            return Err(source.fault(
                start,
                format_args!("{id:?} also names one of another resource's limits"),
            ));
        }
        check_guard(resource, &resources).map_err(|cause| source.fault(start, cause))?;
    }
    Ok(Config {
        gate,
        gate_error,
        resources,
    })
}

/// A header that nothing has verified needs a limit by address on the same requests.
fn check_guard(resource: &Resource, all: &[Resource]) -> Result<(), String> {
    let guards = |other: &Resource| {
        other.rule.key == KeyedBy::Address
            && (resource.policy().is_shadow() || !other.policy().is_shadow())
            && other.rule.scope.covers(&resource.rule.scope)
    };
    match &resource.rule.key {
        KeyedBy::Header(name) if !all.iter().any(guards) => Err(format!(
            "a client gets a fresh quota with each value it invents for the header {name:?}: add an \
             enforced resource by address for the same requests, or write by_authenticated_header \
             if the header is verified before the gate"
        )),
        _ => Ok(()),
    }
}

fn resource(
    source: Source<'_>,
    registry: &Registry,
    id: Spanned<String>,
    table: ResourceTable,
) -> Checked<Resource> {
    let (start, id) = (id.span().start, id.into_inner());
    if id.trim().is_empty() {
        return Err(source.fault(start, Error::BlankResourceId));
    }
    let rule = gate::rule(source, &table)?;
    let reader = PolicyReader {
        source,
        registry,
        strategy: source.field(&table.strategy, |name| registry.strategy(name))?,
        lockout: gate::span(source, &table.lockout)?,
        time_zone: (table.time_zone.as_ref())
            .map(|zone| (zone.span().start, zone.get_ref().as_str())),
    };
    let fields = PolicyFields {
        strategy: None,
        limits: table.limits,
        burst: table.burst,
        shadow: table.shadow,
    };
    let base = reader.read(start, &fields, &[])?;
    let cap = |field, otherwise: Error| {
        source.field(field, |&Count(count)| {
            let count = usize::try_from(count).ok().filter(|&count| count > 0);
            count.ok_or(otherwise)
        })
    };
    let main = LimiterSettings {
        id,
        policy: base[longest(&base)].clone(),
        max_keys: cap(&table.max_keys, Error::ZeroMaxKeys)?,
        max_bytes: cap(&table.max_bytes, Error::ZeroMaxBytes)?,
        when_full: table.when_full.map(|name| match name {
            WhenFullName::Deny => WhenFull::Deny,
            WhenFullName::AllowUntracked => WhenFull::AllowUntracked,
        }),
        overrides: BTreeMap::new(),
    };
    let mut resource = Resource {
        limiters: vec![main],
        limits: Limits::new(),
        tiers: BTreeMap::new(),
        keys: BTreeMap::new(),
        networks: BTreeMap::new(),
        rule,
    };
    resource.limits = resource.place(&base, base.clone());
    for (name, limits) in table.tiers {
        let (start, limits) = (limits.span().start, Some(limits));
        let policies = reader.read(
            start,
            &PolicyFields {
                limits,
                ..PolicyFields::default()
            },
            &base,
        )?;
        let limits = resource.place(&base, policies);
        resource.tiers.insert(name, limits);
    }
    resource.add_overrides(&reader, &base, table.overrides)?;

    source.field(&table.time_zone, |_| {
        (resource.all_policies().find_map(Policy::calendar))
            .ok_or("time_zone has no effect: no limit is in days, weeks or months")
    })?;
    source.field(&table.cost, |&Count(cost)| {
        match resource
            .all_policies()
            .find(|policy| (1..cost).contains(&policy.capacity().into()))
        {
            Some(policy) => Err(format!(
                r#"a request of cost {cost} can never pass "{policy}""#
            )),
            None => Ok(()),
        }
    })?;
    Ok(resource)
}

impl Resource {
    /// Pairs each policy with the limiter that has its window, and adds a limiter for a window that
    /// has none yet.
    fn place(&mut self, base: &[Policy], policies: Vec<Policy>) -> Limits {
        let partners = partners(base, &policies);
        let place = |(policy, partner): (Policy, _)| {
            if partner == Some(longest(base)) {
                return (0, policy);
            }
            let id = format!("{}/{}", self.id(), Span(policy.window()));
            let known = self.limiters.iter().position(|limiter| limiter.id == id);
            let position = known.unwrap_or_else(|| {
                let (policy, overrides) = (policy.clone(), BTreeMap::new());
                let LimiterSettings {
                    max_keys,
                    max_bytes,
                    when_full,
                    ..
                } = self.limiters[0];
                self.limiters.push(LimiterSettings {
                    id,
                    policy,
                    max_keys,
                    max_bytes,
                    when_full,
                    overrides,
                });
                self.limiters.len() - 1
            });
            (position, policy)
        };
        policies.into_iter().zip(partners).map(place).collect()
    }

    fn add_overrides(
        &mut self,
        reader: &PolicyReader<'_>,
        base: &[Policy],
        tables: Vec<Spanned<OverrideTable>>,
    ) -> Checked<()> {
        let (source, mut seen) = (reader.source, BTreeMap::new());
        for table in tables {
            let (start, table) = (table.span().start, table.into_inner());
            let target = target(source, start, &table, &self.rule)?;
            let limits = self.limits_of(reader, base, start, table)?;
            if let Some(first) = seen.insert(target.clone(), start) {
                let line = source.line_of(first);
                return Err(source.fault(
                    start,
                    format_args!("this key has an override already, on line {line}"),
                ));
            }
            match target {
                Target::Key(key) => self.keys.insert(key, limits),
                Target::Network(range) => self.networks.insert(range, limits),
            };
        }
        for (key, limits) in &self.keys {
            if limits.is_empty() {
                self.limiters[0].overrides.insert(key.clone(), None);
            }
            for (position, policy) in limits {
                self.limiters[*position]
                    .overrides
                    .insert(key.clone(), Some(policy.clone()));
            }
        }
        Ok(())
    }

    fn limits_of(
        &mut self,
        reader: &PolicyReader<'_>,
        base: &[Policy],
        start: usize,
        table: OverrideTable,
    ) -> Checked<Limits> {
        let tier = reader.source.field(&table.tier, |name| {
            self.tiers.get(name).cloned().ok_or_else(|| {
                format!(
                    "unknown tier {name:?}; this resource's tiers: {:?}",
                    self.tiers.keys()
                )
            })
        })?;
        let fields = PolicyFields {
            strategy: table.strategy,
            limits: table.limits,
            burst: table.burst,
            shadow: table.shadow,
        };
        match (table.exempt, tier, fields == PolicyFields::default()) {
            (true, None, true) => Ok(Limits::new()),
            (false, Some(limits), true) => Ok(limits),
            (false, None, false) => Ok(self.place(base, reader.read(start, &fields, base)?)),
            (true, ..) => Err("an exempt key takes no tier, strategy, limits, burst or shadow"),
            (false, Some(_), false) => {
                Err("a key in a tier takes no strategy, limits, burst or shadow")
            }
            (false, None, true) => {
                Err("the override changes nothing: give limits, a tier, or exempt = true")
            }
        }
        .map_err(|cause| reader.source.fault(start, cause))
    }
}
