//! Whom an override is for.

use std::net::IpAddr;

use ipnet::IpNet;
use toml::Spanned;

use super::error::ConfigError;
use super::key::{OverrideKey, ambiguous};
use super::resource::{KeyedBy, Rule};
use super::source::{Checked, Source};
use super::syntax::OverrideTable;
use crate::frontend::routing::{credential, network};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Key(OverrideKey),
    /// A network of more than one address.
    Network(IpNet),
}

/// The error for an override whose `key` reads as a network.
pub(super) fn network_as_key(
    source: Source<'_>,
    table: &Spanned<OverrideTable>,
) -> Option<ConfigError> {
    match &table.get_ref().key {
        Some(OverrideKey::Text(text)) if network::parse(text).is_some() => {
            Some(source.fault(table.span().start, ambiguous(text)))
        }
        _ => None,
    }
}

pub(super) fn target(
    source: Source<'_>,
    start: usize,
    table: &OverrideTable,
    rule: &Rule,
) -> Checked<Target> {
    let network = source.field(&table.ip, |text| network::parse_exact(text))?;
    let key = match (&table.key, network, &table.text) {
        (Some(key), None, None) => key.clone(),
        (None, None, Some(text)) => OverrideKey::Text(text.clone()),
        (None, Some(range), None) if range.prefix_len() < range.max_prefix_len() => {
            return Ok(Target::Network(range));
        }
        (None, Some(range), None) => {
            return Ok(Target::Key(OverrideKey::Ip(IpAddr::to_canonical(
                &range.addr(),
            ))));
        }
        _ => return Err(source.fault(start, "an override needs one of key, ip and text")),
    };
    (as_requests_have_it(key, rule).map(Target::Key)).map_err(|cause| {
        source.fault(
            start,
            format_args!("this override can never match: {cause}"),
        )
    })
}

/// Converts an override's key to the kind that this resource's requests have, or says why none can
/// match it. A resource with none of a gate's fields may be checked by code, with keys of any kind.
fn as_requests_have_it(key: OverrideKey, rule: &Rule) -> Result<OverrideKey, &'static str> {
    match (&rule.key, &key) {
        _ if *rule == Rule::default() => Ok(key),
        (KeyedBy::Address, _) => {
            Err("the resource is by address, so write ip, or add by_authenticated_header")
        }
        (KeyedBy::Constant(own), OverrideKey::Text(text)) if own == text => Ok(key),
        (KeyedBy::Constant(_), _) => Err("all requests have the key of by_constant"),
        (KeyedBy::Header(name) | KeyedBy::AuthenticatedHeader(name), OverrideKey::Text(text)) => {
            match &*credential::canonical(name, text.as_bytes()) {
                [] => Err("an empty header is no key"),
                text => Ok(OverrideKey::Text(String::from_utf8_lossy(text).into())),
            }
        }
        _ => Err("a header is text, so put the key in quotes"),
    }
}
