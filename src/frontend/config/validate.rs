//! From the file as written to resources that a registry cannot refuse.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use toml::Spanned;

use super::Resource;
use super::error::{ConfigError, line_of};
use super::key::OverrideKey;
use super::syntax::{
    Count, Document, Limits, OverrideTable, PolicyFields, ResourceTable, WhenFullName,
};
use crate::{Error, Policy, Registry, StrategyKind, WhenFull};

type Checked<T> = Result<T, ConfigError>;

pub(super) fn resources(text: &str, registry: &Registry) -> Checked<Vec<Resource>> {
    let validator = Validator { text, registry };
    let document: Document = toml::from_str(text).map_err(|error| match error.span() {
        Some(span) => validator.fault(span.start, error.message()),
        None => ConfigError::new(error.message()),
    })?;
    // An empty file is usually one caught while being saved, and must not lift every limit.
    let tables = document.resources.ok_or_else(|| {
        ConfigError::new("no resources: add a [resources.NAME] table, or [resources] for none")
    })?;
    (tables.into_iter())
        .map(|(id, table)| validator.resource(id, table))
        .collect()
}

struct Validator<'a> {
    text: &'a str,
    registry: &'a Registry,
}

impl Validator<'_> {
    fn resource(&self, id: Spanned<String>, table: ResourceTable) -> Checked<Resource> {
        let (start, id) = (id.span().start, id.into_inner());
        if id.trim().is_empty() {
            return Err(self.fault(start, Error::BlankResourceId));
        }
        let fields = PolicyFields {
            strategy: table.strategy,
            limits: table.limits,
            burst: table.burst,
            shadow: table.shadow,
        };
        let policy = self.policy(start, &fields, None)?;
        let cap = |field, otherwise: Error| {
            self.field(field, |&Count(count)| {
                let count = usize::try_from(count).ok().filter(|&count| count > 0);
                count.ok_or(otherwise)
            })
        };
        let max_keys = cap(&table.max_keys, Error::ZeroMaxKeys)?;
        let max_bytes = cap(&table.max_bytes, Error::ZeroMaxBytes)?;
        Ok(Resource {
            id,
            max_keys,
            max_bytes,
            when_full: table.when_full.map(|name| match name {
                WhenFullName::Deny => WhenFull::Deny,
                WhenFullName::AllowUntracked => WhenFull::AllowUntracked,
            }),
            overrides: self.overrides(table.overrides, &policy)?,
            policy,
        })
    }

    fn overrides(
        &self,
        tables: Vec<Spanned<OverrideTable>>,
        inherited: &Policy,
    ) -> Checked<BTreeMap<OverrideKey, Option<Policy>>> {
        let mut found = BTreeMap::new();
        for table in tables {
            let start = table.span().start;
            let (key, policy) = self.one_override(start, table.into_inner(), inherited)?;
            if let Some((first, _)) = found.insert(key, (start, policy)) {
                let line = line_of(self.text.as_bytes(), first);
                let cause = format_args!("this key has an override already, on line {line}");
                return Err(self.fault(start, cause));
            }
        }
        let without_positions = found.into_iter().map(|(key, (_, policy))| (key, policy));
        Ok(without_positions.collect())
    }

    fn one_override(
        &self,
        start: usize,
        table: OverrideTable,
        inherited: &Policy,
    ) -> Checked<(OverrideKey, Option<Policy>)> {
        let address = self.field(&table.ip, |text| {
            let address = text.trim().parse::<IpAddr>();
            address.map_err(|_| format!("{text:?} is not a single IP address"))
        })?;
        let key = match (table.key, address, table.text) {
            (Some(key), None, None) => key,
            (None, Some(address), None) => OverrideKey::Ip(address.to_canonical()),
            (None, None, Some(text)) => OverrideKey::Text(text),
            _ => return Err(self.fault(start, "an override needs one of key, ip and text")),
        };
        let fields = PolicyFields {
            strategy: table.strategy,
            limits: table.limits,
            burst: table.burst,
            shadow: table.shadow,
        };
        match (table.exempt, fields == PolicyFields::default()) {
            (true, true) => Ok((key, None)),
            (false, false) => Ok((key, Some(self.policy(start, &fields, Some(inherited))?))),
            (true, false) => Err("an exempt key takes no strategy, limits, burst or shadow"),
            (false, true) => Err("the override changes nothing: give limits, or exempt = true"),
        }
        .map_err(|cause| self.fault(start, cause))
    }

    fn policy(
        &self,
        start: usize,
        fields: &PolicyFields,
        inherited: Option<&Policy>,
    ) -> Checked<Policy> {
        let strategy = self
            .field(&fields.strategy, |name| self.registry.strategy(name))?
            .or_else(|| inherited.map(|policy| policy.strategy().clone()))
            .unwrap_or(StrategyKind::SlidingWindow);
        let own = self.field(&fields.limits, |Limits(text)| {
            Policy::read(strategy.clone(), text)
        })?;
        let policy = match (own, inherited) {
            (Some(own), _) => own,
            // A burst goes with the limits that it was chosen for.
            (None, Some(inherited)) if *inherited.strategy() == strategy => inherited.clone(),
            (None, Some(inherited)) => inherited
                .window_for(strategy, inherited.limit())
                .map_err(|error| self.fault(start, error))?,
            (None, None) => {
                return Err(self.fault(start, r#"limits are missing; write limits = "100/1m""#));
            }
        };
        let with_burst = self.field(&fields.burst, |&Count(burst)| {
            let burst = u32::try_from(burst)
                .map_err(|_| format!("burst must be from 1 to {}, not {burst}", u32::MAX))?;
            (policy.clone().with_burst(burst)).map_err(|error| error.to_string())
        })?;
        let shadow = (fields.shadow).unwrap_or(inherited.is_some_and(Policy::is_shadow));
        Ok(with_burst.unwrap_or(policy).with_shadow(shadow))
    }

    /// Converts a field if it is there, and lays any error at its line.
    fn field<V, T, E: Display>(
        &self,
        field: &Option<Spanned<V>>,
        convert: impl FnOnce(&V) -> Result<T, E>,
    ) -> Checked<Option<T>> {
        let converted = field.as_ref().map(|value| {
            convert(value.get_ref()).map_err(|cause| self.fault(value.span().start, cause))
        });
        converted.transpose()
    }

    fn fault(&self, offset: usize, cause: impl Display) -> ConfigError {
        ConfigError::new(cause).at(self.text.as_bytes(), offset)
    }
}
