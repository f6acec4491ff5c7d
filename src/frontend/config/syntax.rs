//! The file as written, with the position of each value that may turn out to be wrong.

use std::collections::BTreeMap;

use serde::Deserialize;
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
    pub(super) limits: Option<Spanned<String>>,
    pub(super) burst: Option<Spanned<i64>>,
    pub(super) shadow: Option<bool>,
    pub(super) max_keys: Option<Spanned<i64>>,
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
    pub(super) limits: Option<Spanned<String>>,
    pub(super) burst: Option<Spanned<i64>>,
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
    pub(super) limits: Option<Spanned<String>>,
    pub(super) burst: Option<Spanned<i64>>,
    pub(super) shadow: Option<bool>,
}
