//! Validates the fields that only a gate reads, so that a gate can never refuse a `Config`.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use ipnet::IpNet;

use super::resource::{KeyedBy, Rule};
use super::source::{Checked, Source};
use super::syntax::{Count, Field, GateTable, ResourceTable, SpanText, Texts};
use crate::frontend::routing::scope::{EMPTY_LIST, List, Scope};
use crate::frontend::routing::{self, Headers, network};
use crate::model::rate;

/// The table `[gate]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GateSettings {
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) forwarding_header: Option<HeaderName>,
    pub(crate) ipv6_prefix: Option<u8>,
    pub(crate) headers: Option<Headers>,
    pub(crate) allowed_origins: Vec<HeaderValue>,
}

pub(super) fn settings(source: Source<'_>, table: &GateTable) -> Checked<GateSettings> {
    let proxy = |text: &str| match network::parse(text) {
        Some(range) if range.prefix_len() != 0 => Ok(range),
        Some(_) => Err(format!(
            "trusted proxy {text:?} covers every address, so any client could choose its own"
        )),
        None => Err(format!(
            r#"trusted proxy {text:?} is not an address or a range such as "10.0.0.0/8""#
        )),
    };
    let prefix = |&Count(length): &Count| {
        (u8::try_from(length)
            .ok()
            .filter(|length| (1..=128).contains(length)))
        .ok_or(format!("ipv6_prefix must be from 1 to 128, not {length}"))
    };
    Ok(GateSettings {
        trusted_proxies: each(source, &table.trusted_proxies, proxy)?,
        forwarding_header: header(source, &table.forwarding_header)?,
        ipv6_prefix: source.field(&table.ipv6_prefix, prefix)?,
        headers: table.headers,
        allowed_origins: each(source, &table.allowed_origins, routing::origin)?,
    })
}

pub(super) fn rule(source: Source<'_>, table: &ResourceTable) -> Checked<Rule> {
    let positive = |field, name: &str| {
        source.field(field, |&Count(count)| {
            (u32::try_from(count).ok().filter(|&count| count > 0)).ok_or(format!(
                "{name} must be from 1 to {}, not {count}",
                u32::MAX
            ))
        })
    };
    let statuses = |codes: &Vec<Count>| match &**codes {
        [] => Err(EMPTY_LIST.to_owned()),
        codes => codes.iter().map(|code| routing::status(code.0)).collect(),
    };
    Ok(Rule {
        scope: scope(source, table)?,
        key: key(source, table)?,
        in_flight: positive(&table.in_flight, "in_flight")?,
        delay: span(source, &table.delay)?,
        cost: positive(&table.cost, "cost")?,
        cost_header: header(source, &table.cost_header)?,
        count_statuses: source.field(&table.count_statuses, statuses)?,
    })
}

pub(super) fn span(source: Source<'_>, field: &Field<SpanText>) -> Checked<Option<Duration>> {
    source.field(field, |SpanText(text)| {
        rate::read_span(text).ok_or(format!(
            r#"{text:?} is not a time such as "500ms", "2s" or "15m", from 1 ms to 10^9 s"#
        ))
    })
}

fn scope(source: Source<'_>, table: &ResourceTable) -> Checked<Scope> {
    let mut scope = Scope::default();
    for (list, field) in [
        (List::Paths, &table.paths),
        (List::Methods, &table.methods),
        (List::Hosts, &table.hosts),
    ] {
        each(source, field, |text| scope.add(list, text))?;
        source.field(field, |_| scope.has(list).then_some(()).ok_or(EMPTY_LIST))?;
    }
    each(source, &table.except_paths, |text| {
        scope.add(List::ExceptPaths, text)
    })?;
    source.field(&table.except_paths, |_| scope.check_exceptions())?;
    Ok(scope)
}

fn key(source: Source<'_>, table: &ResourceTable) -> Checked<KeyedBy> {
    let fields = [
        &table.by_header,
        &table.by_authenticated_header,
        &table.by_constant,
    ];
    if let Some(second) = fields.into_iter().flatten().nth(1) {
        let cause = "give only one of by_header, by_authenticated_header and by_constant";
        return Err(source.fault(second.span().start, cause));
    }
    let keys = [
        header(source, &table.by_header)?.map(KeyedBy::Header),
        header(source, &table.by_authenticated_header)?.map(KeyedBy::AuthenticatedHeader),
        (table.by_constant.as_ref()).map(|key| KeyedBy::Constant(key.get_ref().clone())),
    ];
    Ok(keys.into_iter().flatten().next().unwrap_or_default())
}

fn header(source: Source<'_>, field: &Field<String>) -> Checked<Option<HeaderName>> {
    source.field(field, |name| {
        name.trim()
            .parse()
            .map_err(|_| format!("{name:?} is not a header name"))
    })
}

/// Converts each string of a list. An error names that string's line.
fn each<T>(
    source: Source<'_>,
    field: &Field<Texts>,
    mut convert: impl FnMut(&str) -> Result<T, String>,
) -> Checked<Vec<T>> {
    (field
        .iter()
        .flat_map(|list| list.get_ref().items(list.span().start)))
    .map(|(offset, text)| convert(text).map_err(|cause| source.fault(offset, cause)))
    .collect()
}
