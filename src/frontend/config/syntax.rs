//! The file as written, with the position of each value that may turn out to be wrong.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::key::OverrideKey;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub(super) resources: Option<BTreeMap<Spanned<String>, ResourceTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [resources.NAME]")]
pub(super) struct ResourceTable {
    pub(super) strategy: Option<Spanned<String>>,
    pub(super) limits: Option<Spanned<Limits>>,
    pub(super) burst: Option<Spanned<Count>>,
    pub(super) shadow: Option<bool>,
    pub(super) max_keys: Option<Spanned<Count>>,
    pub(super) max_bytes: Option<Spanned<Count>>,
    pub(super) when_full: Option<WhenFullName>,
    #[serde(default)]
    pub(super) overrides: Vec<Spanned<OverrideTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a key and its limits")]
pub(super) struct OverrideTable {
    pub(super) key: Option<OverrideKey>,
    pub(super) ip: Option<Spanned<String>>,
    pub(super) text: Option<String>,
    #[serde(default)]
    pub(super) exempt: bool,
    pub(super) strategy: Option<Spanned<String>>,
    pub(super) limits: Option<Spanned<Limits>>,
    pub(super) burst: Option<Spanned<Count>>,
    pub(super) shadow: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum WhenFullName {
    Deny,
    AllowUntracked,
}

/// The fields that both kinds of table have. Serde's `flatten` would lose their positions.
#[derive(Default, PartialEq)]
pub(super) struct PolicyFields {
    pub(super) strategy: Option<Spanned<String>>,
    pub(super) limits: Option<Spanned<Limits>>,
    pub(super) burst: Option<Spanned<Count>>,
    pub(super) shadow: Option<bool>,
}

#[derive(PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Limits(#[serde(deserialize_with = "limits")] pub(super) String);

#[derive(PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Count(#[serde(deserialize_with = "count")] pub(super) i64);

// Serde's own messages would name Rust types.
fn limits<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    String::deserialize(value).map_err(|_| Error::custom(r#"expected limits such as "100/1m""#))
}

fn count<'de, D: Deserializer<'de>>(value: D) -> Result<i64, D::Error> {
    i64::deserialize(value).map_err(|_| Error::custom("expected a whole number, without quotes"))
}
