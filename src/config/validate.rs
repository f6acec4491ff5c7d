//! Turns the file as written into the description of each rule.

use std::collections::BTreeSet;

use toml::Spanned;

use super::error::ConfigError;
use super::policies::PolicyReader;
use super::resource::Resource;
use super::source::{Checked, LineEnds};
use super::syntax::{Count, Document, PolicyFields, ResourceFields, TierValue, WhenFullName};
use super::{Config, gate, overrides};
use crate::rules::check;
use crate::rules::description::{Caps, Description, Limits};
use crate::{Error, Policy, Registry, WhenFull};

pub(super) fn config(
    text: &str,
    registry: &Registry,
    adapt: fn(&mut Description),
) -> Checked<Config> {
    let line_ends = Vec::from_iter(text.match_indices('\n').map(|(offset, _)| offset));
    let source = LineEnds(&line_ends);
    let document: Document = toml::from_str(text).map_err(|error| match error.span() {
        Some(span) => source.fault(span.start, error.message()),
        None => ConfigError::new(error.message()),
    })?;
    // An empty file is usually one caught while being saved, and must not lift every limit.
    let tables = document.resources.ok_or_else(|| {
        ConfigError::new("no resources: add a [resources.NAME] table, or [resources] for none")
    })?;
    let gate = gate::settings(source, &document.gate)?;
    let mut all_overrides = tables.values().flat_map(|table| &table.overrides);
    let gate_error = all_overrides.find_map(|table| overrides::network_as_key(source, table));
    let resources: Vec<_> = (tables.into_iter())
        .map(|(id, table)| rule(source, registry, id, table, adapt).map(Resource::new))
        .collect::<Checked<_>>()?;

    let mut ids = BTreeSet::new();
    for resource in &resources {
        if let Some(id) = resource
            .listed()
            .into_iter()
            .find_map(|listed| ids.replace(listed.id))
        {
            let cause = format_args!("{id:?} also names one of another resource's limits");
            return Err(ConfigError::new(cause).on(resource.rule.lines.rule));
        }
    }
    Ok(Config {
        gate,
        gate_error,
        path: Default::default(),
        resources,
    })
}

fn rule(
    source: LineEnds<'_>,
    registry: &Registry,
    id: Spanned<String>,
    table: ResourceFields,
    adapt: fn(&mut Description),
) -> Checked<Description> {
    let (start, name) = (id.span().start, id.into_inner());
    if name.trim().is_empty() {
        return Err(source.fault(start, Error::BlankResourceId));
    }
    let mut rule = gate::rule(source, start, &table)?;
    // With none of a gate's fields, code may check it with keys of any kind.
    let takes_any_key = rule == Description::default();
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
    if rule.base.in_flight.is_none() || fields != PolicyFields::default() {
        rule.base.policies = reader.read(start, &fields, &[])?;
    }
    let cap = |field, otherwise: Error| {
        source.field(field, |&Count(count)| {
            let count = usize::try_from(count).ok().filter(|&count| count > 0);
            count.ok_or(otherwise)
        })
    };
    (rule.name, rule.when_down) = (name, table.when_down);
    rule.caps = Caps {
        max_keys: cap(&table.max_keys, Error::ZeroMaxKeys)?,
        max_bytes: cap(&table.max_bytes, Error::ZeroMaxBytes)?,
        when_full: table.when_full.map(|name| match name {
            WhenFullName::Deny => WhenFull::Deny,
            WhenFullName::AllowUntracked => WhenFull::AllowUntracked,
        }),
    };
    for (name, tier) in table.tiers {
        let (
            span,
            TierValue {
                limits,
                burst,
                in_flight,
            },
        ) = (tier.span(), tier.into_inner());
        let limits = limits.map(|limits| Spanned::new(span.clone(), limits));
        let fields = PolicyFields {
            limits,
            burst,
            ..PolicyFields::default()
        };
        let is_bare = rule.base.policies.is_empty() && fields == PolicyFields::default();
        let limits = Limits {
            policies: if is_bare {
                Vec::new()
            } else {
                reader.read(span.start, &fields, &rule.base.policies)?
            },
            in_flight: gate::whole(source, &in_flight, "in_flight", 1)?,
            line: source.line(span.start),
        };
        rule.tiers.insert(name, limits);
    }
    let given = (table.overrides.into_iter()).map(|table| overrides::read(&reader, &rule, table));
    rule.overrides = given.collect::<Checked<_>>()?;

    source.field(&table.time_zone, |_| {
        (rule.policies().find_map(Policy::calendar))
            .ok_or("time_zone has no effect: no limit is in days, weeks or months")
    })?;
    source.field(&table.lockout, |_| {
        rule.policies()
            .next()
            .ok_or("lockout has no effect: there are no limits")
    })?;
    adapt(&mut rule);
    let takes_any_key = takes_any_key && rule.key.is_empty();
    check::alone(&mut rule, takes_any_key)?;
    Ok(rule)
}
