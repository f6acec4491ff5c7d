//! Reads an override: whom it is for, and what they get.

use toml::Spanned;

use super::error::ConfigError;
use super::key_field::{KeyField, ambiguous};
use super::policies::PolicyReader;
use super::source::{Checked, LineEnds};
use super::syntax::{OverrideTable, PolicyFields};
use crate::model::key::owned::Repr;
use crate::rules::description::{Description, Grant, Limits, Target, TargetedGrant};
use crate::rules::routing::network;
use crate::{OwnedKey, Policy};

pub(super) fn read(
    reader: &PolicyReader<'_>,
    rule: &Description,
    table: Spanned<OverrideTable>,
) -> Checked<TargetedGrant> {
    let (source, start, table) = (reader.source, table.span().start, table.into_inner());
    let range = source.field(&table.ip, |text| network::parse_exact(text))?;
    let target = match (table.key, range, table.text) {
        (Some(KeyField(key)), None, None) => Target::Key(with_addresses(key, rule)),
        (None, None, Some(text)) => Target::Key(OwnedKey::new(text)),
        (None, Some(range), None) => Target::Network(range),
        _ => return Err(source.fault(start, "an override needs one of key, ip and text")),
    };
    let fields = PolicyFields {
        strategy: table.strategy,
        limits: table.limits,
        burst: table.burst,
        shadow: table.shadow,
    };
    let line = source.line(table.tier.as_ref().map_or(start, |tier| tier.span().start));
    let limits = |policies: Vec<Policy>| Limits {
        policies,
        in_flight: None,
        line,
    };
    let grant = match (table.exempt, table.tier, fields == PolicyFields::default()) {
        (true, None, true) => Ok(Grant::Exempt),
        (false, Some(tier), true) => Ok(Grant::Tier(tier.into_inner())),
        (false, None, false) => Ok(Grant::Limits(limits(reader.read(
            start,
            &fields,
            &rule.base.policies,
        )?))),
        (true, ..) => Err("an exempt key takes no tier, strategy, limits, burst or shadow"),
        (false, Some(_), false) => {
            Err("a key in a tier takes no strategy, limits, burst or shadow")
        }
        (false, None, true) => {
            Err("the override changes nothing: give limits, a tier, or exempt = true")
        }
    };
    Ok(TargetedGrant {
        target,
        grant: grant.map_err(|cause| source.fault(start, cause))?,
        line,
    })
}

/// In a list, the part that stands for the address is written as text.
fn with_addresses(mut key: OwnedKey, rule: &Description) -> OwnedKey {
    if let Repr::Tuple(values) = &mut key.0 {
        values
            .iter_mut()
            .zip(&rule.key)
            .for_each(|(value, part)| part.read_address(value));
    }
    key
}

/// The error for an override whose `key` reads as a network.
pub(super) fn network_as_key(
    source: LineEnds<'_>,
    table: &Spanned<OverrideTable>,
) -> Option<ConfigError> {
    let Some(KeyField(OwnedKey(Repr::Bytes(text)))) = &table.get_ref().key else {
        return None;
    };
    let text = str::from_utf8(text).ok()?;
    network::parse(text).map(|_| source.fault(table.span().start, ambiguous(text)))
}
