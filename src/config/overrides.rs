//! Reads an override: whom it is for, and what they get.

use std::fmt;
use std::net::IpAddr;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use toml::Spanned;

use super::error::ConfigError;
use super::policies::PolicyReader;
use super::source::{Checked, Source};
use super::syntax::{OverrideTable, PolicyFields};
use crate::model::key::owned::Repr;
use crate::rules::description::{Description, Grant, Limits, Override, Target};
use crate::rules::routing::network;
use crate::{OwnedKey, Policy};

pub(super) fn read(
    reader: &PolicyReader<'_>,
    rule: &Description,
    table: Spanned<OverrideTable>,
) -> Checked<Override> {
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
    Ok(Override {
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
    source: Source<'_>,
    table: &Spanned<OverrideTable>,
) -> Option<ConfigError> {
    let Some(KeyField(OwnedKey(Repr::Bytes(text)))) = &table.get_ref().key else {
        return None;
    };
    let text = str::from_utf8(text).ok()?;
    network::parse(text).map(|_| source.fault(table.span().start, ambiguous(text)))
}

fn ambiguous(text: &str) -> String {
    format!(
        "key {text:?} is ambiguous: write ip = {text:?} for the address or network, \
         or text = {text:?} for the string"
    )
}

/// The field `key`, whose TOML type gives the kind.
pub(super) struct KeyField(OwnedKey);

impl<'de> Deserialize<'de> for KeyField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(KeyVisitor { is_part: false })
            .map(Self)
    }
}

#[derive(Clone, Copy)]
struct KeyVisitor {
    is_part: bool,
}

impl<'de> de::DeserializeSeed<'de> for KeyVisitor {
    type Value = OwnedKey;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<OwnedKey, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = OwnedKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an integer, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OwnedKey, E> {
        // This could mean the address or the text. Taking it as text would miss the address, and
        // taking it as both would let anyone who sends that text use the address's override.
        if !self.is_part && text.parse::<IpAddr>().is_ok() {
            return Err(E::custom(ambiguous(text)));
        }
        Ok(OwnedKey::new(text))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<OwnedKey, A::Error> {
        let mut parts = Vec::new();
        while let Some(part) = list.next_element_seed(Self { is_part: true })? {
            parts.push(part);
        }
        match parts.len() {
            2..=4 if !self.is_part => Ok(OwnedKey(Repr::Tuple(parts.into()))),
            _ => Err(de::Error::custom(
                "a key of several parts is a list of two to four strings or integers",
            )),
        }
    }
}
