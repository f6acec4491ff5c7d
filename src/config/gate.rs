//! Reads the fields that only a gate uses.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use ipnet::IpNet;

use super::source::{Checked, LineEnds};
use super::syntax::{CostValue, Count, Field, GateTable, ResourceFields, SpanText, Texts};
use crate::OwnedKey;
use crate::model::rate;
use crate::rules::description::{Cost, Description, Limits, Lines, Settling};
use crate::rules::key_part::KeyPart;
use crate::rules::routing::scope::{EMPTY_LIST, List, Scope};
use crate::rules::routing::{self, Headers, network};

/// The table `[gate]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GateSettings {
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) forwarding_header: Option<HeaderName>,
    pub(crate) ipv6_prefix: Option<u8>,
    pub(crate) headers: Option<Headers>,
    pub(crate) allowed_origins: Vec<HeaderValue>,
}

pub(super) fn settings(source: LineEnds<'_>, table: &GateTable) -> Checked<GateSettings> {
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

/// A rule with only a gate's fields. `start` is the offset of its table.
pub(super) fn rule(
    source: LineEnds<'_>,
    start: usize,
    table: &ResourceFields,
) -> Checked<Description> {
    let statuses = |codes: &Vec<Count>| match &**codes {
        [] => Err(EMPTY_LIST.to_owned()),
        codes => codes.iter().map(|code| routing::status(code.0)).collect(),
    };
    let cost = |value: &CostValue| match value {
        CostValue::Number(cost) => in_range(*cost, "cost", 1).map(Cost::Fixed),
        CostValue::Text(text) if let Ok(KeyPart::Code(name)) = KeyPart::parse(text) => {
            Ok(Cost::Code(name))
        }
        CostValue::Text(_) => {
            Err(r#"expected a whole number, without quotes, or "code:NAME""#.to_owned())
        }
    };
    let mut costs = Vec::new();
    for entry in &table.costs {
        let (line, entry) = (source.line(entry.span().start), entry.get_ref());
        let scope = scope(
            source,
            &[(List::Paths, &entry.paths), (List::Methods, &entry.methods)],
        )?;
        costs.push((
            scope,
            source.value(&entry.cost, |cost| in_range(cost.0, "cost", 0))?,
            line,
        ));
    }
    let mut scope = scope(
        source,
        &[
            (List::Paths, &table.paths),
            (List::Methods, &table.methods),
            (List::Hosts, &table.hosts),
        ],
    )?;
    each(source, &table.except_paths, |text| {
        scope.add(List::ExceptPaths, text)
    })?;
    let (key, own, cost_header) = (
        key(source, table)?,
        source.line(start),
        header(source, &table.cost_header)?,
    );
    let is_authenticated = source.field(&table.authenticated, |&is_authenticated| {
        (table.by.as_ref().map(|_| is_authenticated)).ok_or("authenticated goes with by")
    })?;
    Ok(Description {
        scope,
        key,
        is_authenticated: is_authenticated.unwrap_or(table.by_authenticated_header.is_some()),
        is_secret: table.secret,
        cost: source.field(&table.cost, cost)?,
        costs,
        base: Limits {
            in_flight: whole(source, &table.in_flight, "in_flight", 1)?,
            line: own,
            ..Limits::default()
        },
        tier_header: header(source, &table.tier_by_authenticated_header)?,
        delay: span(source, &table.delay)?,
        settling: Settling {
            statuses: source.field(&table.count_statuses, statuses)?,
            in_handler: table.settle_in_handler || cost_header.is_some(),
            header: cost_header,
        },
        lines: Lines {
            rule: own,
            key: source.line_of(&table.by).unwrap_or(own),
            except_paths: source.line_of(&table.except_paths).unwrap_or(own),
            cost: source.line_of(&table.cost).unwrap_or(own),
            tier_header: source
                .line_of(&table.tier_by_authenticated_header)
                .unwrap_or(own),
        },
        ..Description::default()
    })
}

pub(super) fn whole(
    source: LineEnds<'_>,
    field: &Field<Count>,
    name: &str,
    least: u32,
) -> Checked<Option<u32>> {
    source.field(field, |count| in_range(count.0, name, least))
}

fn in_range(count: i64, name: &str, least: u32) -> Result<u32, String> {
    (u32::try_from(count).ok().filter(|&count| count >= least))
        .ok_or_else(|| format!("{name} must be from {least} to {}, not {count}", u32::MAX))
}

pub(super) fn span(source: LineEnds<'_>, field: &Field<SpanText>) -> Checked<Option<Duration>> {
    source.field(field, |SpanText(text)| {
        rate::read_span(text).ok_or(format!(
            r#"{text:?} is not a time such as "500ms", "2s" or "15m", from 1 ms to 10^9 s"#
        ))
    })
}

fn scope(source: LineEnds<'_>, lists: &[(List, &Field<Texts>)]) -> Checked<Scope> {
    let mut scope = Scope::default();
    for &(list, field) in lists {
        each(source, field, |text| scope.add(list, text))?;
        source.field(field, |_| scope.has(list).then_some(()).ok_or(EMPTY_LIST))?;
    }
    Ok(scope)
}

fn key(source: LineEnds<'_>, table: &ResourceFields) -> Checked<Vec<KeyPart>> {
    let short_forms = [
        &table.by_header,
        &table.by_authenticated_header,
        &table.by_constant,
    ];
    let starts = short_forms.into_iter().flatten().map(toml::Spanned::span);
    if let Some(second) = starts
        .chain(table.by.as_ref().map(toml::Spanned::span))
        .nth(1)
    {
        let cause = "give only one of by_header, by_authenticated_header and by_constant, or by in their place";
        return Err(source.fault(second.start, cause));
    }
    let mut parts = each(source, &table.by, KeyPart::parse)?;
    source.field(&table.by, |_| {
        parts
            .first()
            .map(drop)
            .ok_or("the list is empty: leave it out to count by address")
    })?;
    for field in [&table.by_header, &table.by_authenticated_header] {
        parts.extend(header(source, field)?.map(KeyPart::header));
    }
    parts.extend(
        (table.by_constant.as_ref()).map(|key| KeyPart::Constant(OwnedKey::new(key.get_ref()))),
    );
    Ok(parts)
}

fn header(source: LineEnds<'_>, field: &Field<String>) -> Checked<Option<HeaderName>> {
    source.field(field, |name| {
        name.trim()
            .parse()
            .map_err(|_| format!("{name:?} is not a header name"))
    })
}

/// Converts each string of a list. An error names that string's line.
fn each<T>(
    source: LineEnds<'_>,
    field: &Field<Texts>,
    mut convert: impl FnMut(&str) -> Result<T, String>,
) -> Checked<Vec<T>> {
    (field
        .iter()
        .flat_map(|list| list.get_ref().items(list.span().start)))
    .map(|(offset, text)| convert(text).map_err(|cause| source.fault(offset, cause)))
    .collect()
}
