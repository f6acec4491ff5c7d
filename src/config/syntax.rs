//! The file as written, with the position of each value that may turn out to be wrong.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::key_field::KeyField;
use crate::model::when_down::WhenDown;
use crate::rules::routing::Headers;

pub(super) type Field<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    #[serde(default)]
    pub(super) gate: GateTable,
    pub(super) resources: Option<BTreeMap<Spanned<String>, ResourceFields>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the table [gate]")]
pub(super) struct GateTable {
    pub(super) trusted_proxies: Field<Texts>,
    pub(super) forwarding_header: Field<String>,
    pub(super) ipv6_prefix: Field<Count>,
    pub(super) headers: Option<Headers>,
    pub(super) allowed_origins: Field<Texts>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [resources.NAME]")]
pub(super) struct ResourceFields {
    pub(super) strategy: Field<String>,
    pub(super) limits: Field<LimitTexts>,
    pub(super) burst: Field<Count>,
    pub(super) shadow: Option<bool>,
    pub(super) lockout: Field<SpanText>,
    pub(super) time_zone: Field<String>,
    pub(super) max_keys: Field<Count>,
    pub(super) max_bytes: Field<Count>,
    pub(super) when_full: Option<WhenFullName>,
    #[serde(default)]
    pub(super) tiers: BTreeMap<String, Spanned<TierValue>>,
    pub(super) tier_by_authenticated_header: Field<String>,
    #[serde(default)]
    pub(super) overrides: Vec<Spanned<OverrideTable>>,
    pub(super) paths: Field<Texts>,
    pub(super) except_paths: Field<Texts>,
    pub(super) methods: Field<Texts>,
    pub(super) hosts: Field<Texts>,
    pub(super) by: Field<Texts>,
    pub(super) authenticated: Field<bool>,
    pub(super) secret: Option<bool>,
    pub(super) by_header: Field<String>,
    pub(super) by_authenticated_header: Field<String>,
    pub(super) by_constant: Field<String>,
    pub(super) in_flight: Field<Count>,
    pub(super) delay: Field<SpanText>,
    pub(super) cost: Field<CostValue>,
    #[serde(default)]
    pub(super) costs: Vec<Spanned<CostTable>>,
    #[serde(default)]
    pub(super) settle_in_handler: bool,
    pub(super) when_down: Option<WhenDown>,
    pub(super) cost_header: Field<String>,
    pub(super) count_statuses: Field<Vec<Count>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a key and its limits")]
pub(super) struct OverrideTable {
    pub(super) key: Option<KeyField>,
    pub(super) ip: Field<String>,
    pub(super) text: Option<String>,
    #[serde(default)]
    pub(super) exempt: bool,
    pub(super) tier: Field<String>,
    pub(super) strategy: Field<String>,
    pub(super) limits: Field<LimitTexts>,
    pub(super) burst: Field<Count>,
    pub(super) shadow: Option<bool>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with paths or methods, and their cost"
)]
pub(super) struct CostTable {
    pub(super) paths: Field<Texts>,
    pub(super) methods: Field<Texts>,
    pub(super) cost: Spanned<Count>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected a whole number, without quotes, or "code:NAME""#
)]
pub(super) enum CostValue {
    Number(i64),
    Text(String),
}

/// A tier's table. Its limits alone may stand in its place.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub(super) struct TierValue {
    pub(super) limits: Option<LimitTexts>,
    pub(super) burst: Field<Count>,
    pub(super) in_flight: Field<Count>,
}

impl<'de> Deserialize<'de> for TierValue {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(TierVisitor)
    }
}

struct TierVisitor;

impl<'de> Visitor<'de> for TierVisitor {
    type Value = TierValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"limits such as "100/1m", or a table with them"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<TierValue, E> {
        OneOrMany.visit_str(text).map(TierValue::of)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<TierValue, A::Error> {
        OneOrMany.visit_seq(list).map(TierValue::of)
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, table: A) -> Result<TierValue, A::Error> {
        TierValue::deserialize(serde::de::value::MapAccessDeserializer::new(table))
    }
}

impl TierValue {
    fn of(texts: Texts) -> Self {
        let limits = Some(LimitTexts(texts));
        Self {
            limits,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum WhenFullName {
    Deny,
    AllowUntracked,
}

/// The fields that a resource, a tier and an override can have. Serde's `flatten` would lose their
/// positions.
#[derive(Default, PartialEq)]
pub(super) struct PolicyFields {
    pub(super) strategy: Field<String>,
    pub(super) limits: Field<LimitTexts>,
    pub(super) burst: Field<Count>,
    pub(super) shadow: Option<bool>,
}

/// One string or a list of them. Those in a list have an offset of their own.
#[derive(PartialEq)]
pub(super) struct Texts(Vec<(Option<usize>, String)>);

impl Texts {
    /// Each string with its offset, given that of the whole value.
    pub(super) fn items(&self, offset: usize) -> impl ExactSizeIterator<Item = (usize, &str)> {
        (self.0.iter()).map(move |(own, text)| (own.unwrap_or(offset), text.as_str()))
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(OneOrMany)
    }
}

struct OneOrMany;

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Texts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Texts, E> {
        Ok(Texts(vec![(None, text.to_owned())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Texts, A::Error> {
        let mut texts = Vec::new();
        while let Some(text) = list.next_element::<Spanned<String>>()? {
            texts.push((Some(text.span().start), text.into_inner()));
        }
        Ok(Texts(texts))
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct LimitTexts(#[serde(deserialize_with = "limits")] pub(super) Texts);

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct SpanText(#[serde(deserialize_with = "span")] pub(super) String);

#[derive(PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Count(#[serde(deserialize_with = "count")] pub(super) i64);

// Serde's own messages would name Rust types.
fn limits<'de, D: Deserializer<'de>>(value: D) -> Result<Texts, D::Error> {
    Texts::deserialize(value).map_err(|_| Error::custom(r#"expected limits such as "100/1m""#))
}

fn span<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    String::deserialize(value)
        .map_err(|_| Error::custom(r#"expected a time with its unit, such as "15m""#))
}

fn count<'de, D: Deserializer<'de>>(value: D) -> Result<i64, D::Error> {
    i64::deserialize(value).map_err(|_| Error::custom("expected a whole number, without quotes"))
}
