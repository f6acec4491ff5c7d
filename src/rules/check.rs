//! The one validator of rules, from a file or from code.

use std::fmt;

use super::description::{Cost, Description, Grant, Limits, Line, Target, TargetedGrant};
use super::key_part::KeyPart;
use super::routing::scope::{List, Scope};
use crate::model::key::owned::Repr;
use crate::{Key, KeyRef, OwnedKey, Policy};

/// The most meters that Redis decides in one call, and keeps in one value.
const MAX_METERS: usize = 64;

const MAX_KEY_PARTS: usize = 4;

pub(crate) struct Mistake {
    #[cfg_attr(
        not(feature = "config"),
        expect(dead_code, reason = "only a file has this")
    )]
    pub(crate) line: Line,
    pub(crate) cause: MistakeKind,
}

pub(crate) enum MistakeKind {
    /// A client can invent this part of the key, and no limit by address bounds how many keys it invents.
    Unguarded(KeyPart),
    Other(String),
}

impl fmt::Display for MistakeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (part, otherwise) = match self {
            Self::Other(cause) => return f.write_str(cause),
            Self::Unguarded(KeyPart::Header(name)) => (
                format!("header {name:?}"),
                "by_authenticated_header if the header",
            ),
            Self::Unguarded(part) => (part.to_string(), "authenticated = true if it"),
        };
        write!(
            f,
            "a client gets a fresh quota with each value it invents for the {part}: add an enforced \
             resource by address for the same requests, or write {otherwise} is verified before the gate"
        )
    }
}

fn mistake<T>(line: Line, cause: impl ToString) -> Result<T, Mistake> {
    let cause = MistakeKind::Other(cause.to_string());
    Err(Mistake { line, cause })
}

/// Checks one rule by itself. It also gives each override's key the form that requests give it.
/// With `takes_any_key`, code may pass keys of any kind to the rule's limiter.
pub(crate) fn alone(rule: &mut Description, takes_any_key: bool) -> Result<(), Mistake> {
    rule.scope
        .check_exceptions()
        .or_else(|cause| mistake(rule.lines.except_paths, cause))?;
    check_key(rule).or_else(|cause| mistake(rule.lines.key, cause))?;
    for (place, limits) in rule.plans().enumerate() {
        check_limits(limits, place == 0).or_else(|cause| mistake(limits.line, cause))?;
    }
    let mut meters = Vec::<&Policy>::new();
    for policy in rule.policies() {
        if !meters.iter().any(|known| known.counts_like(policy)) {
            meters.push(policy);
        }
        if meters.len() > MAX_METERS {
            return mistake(
                rule.lines.rule,
                format_args!("its plans have more than {MAX_METERS} windows"),
            );
        }
    }
    if rule.tier_header.is_some() && rule.tiers.is_empty() {
        return mistake(
            rule.lines.tier_header,
            "a header is to name the tier, but there are no tiers",
        );
    }
    check_costs(rule)?;

    let mut overrides = std::mem::take(&mut rule.overrides);
    for TargetedGrant {
        target,
        grant,
        line,
    } in &mut overrides
    {
        if let Grant::Tier(name) = grant
            && !rule.tiers.contains_key(name)
        {
            return mistake(
                *line,
                format_args!(
                    "unknown tier {name:?}; this resource's tiers: {:?}",
                    rule.tiers.keys()
                ),
            );
        }
        if let (Target::Key(key), false) = (target, takes_any_key) {
            let own = as_requests_have_it(key.as_key(), &rule.key);
            *key = own.or_else(|cause| {
                mistake(
                    *line,
                    format_args!("this override can never match: {cause}"),
                )
            })?;
        }
    }
    overrides.sort_by(|one, other| one.target.cmp(&other.target));
    for pair in overrides
        .windows(2)
        .filter(|pair| pair[0].target == pair[1].target)
    {
        // In code the later call wins.
        if let Line(Some(first)) = pair[0].line {
            return mistake(
                pair[1].line,
                format_args!("this key has an override already, on line {first}"),
            );
        }
    }
    rule.overrides = overrides;
    Ok(())
}

/// Checks the rules of one gate against one another, and against the closures that code has named.
pub(crate) fn together(
    rules: &[&Description],
    has_key: impl Fn(&str) -> bool,
    has_cost: impl Fn(&str) -> bool,
) -> Result<(), Mistake> {
    let unknown = |line, name, method| {
        mistake(
            line,
            format_args!("unknown closure {name:?}: give it to GateBuilder::{method}"),
        )
    };
    for rule in rules {
        for part in &rule.key {
            if let KeyPart::Code(name) = part
                && !(name.is_empty() || has_key(name))
            {
                return unknown(rule.lines.key, name, "key");
            }
        }
        if let Some(Cost::Code(name)) = &rule.cost
            && !(name.is_empty() || has_cost(name))
        {
            return unknown(rule.lines.cost, name, "cost");
        }
        // A rule that only limits requests in flight lets one address invent keys without end.
        let guards = |other: &&Description| {
            let has_rate = !other.base.policies.is_empty()
                || other.base.in_flight.is_none()
                || rule.base.policies.is_empty();
            other.is_by_address()
                && has_rate
                && (rule.is_shadow() || !other.is_shadow())
                && other.scope.covers(&rule.scope)
        };
        let can_be_invented = |part: &&KeyPart| {
            part.is_from_client() && !(**part == KeyPart::Host && rule.scope.names_each_host())
        };
        if let Some(part) = rule.key.iter().find(can_be_invented)
            && !rule.is_authenticated
            && !rules.iter().any(guards)
        {
            let (line, cause) = (rule.lines.rule, MistakeKind::Unguarded(part.clone()));
            return Err(Mistake { line, cause });
        }
    }
    Ok(())
}

/// Of two limits with one window, the larger would never refuse anything.
pub(crate) fn check_windows(policies: &[Policy]) -> Result<(), String> {
    if policies.len() > MAX_METERS {
        return Err(format!("there are more than {MAX_METERS} limits"));
    }
    let mut sorted = Vec::from_iter(policies);
    sorted.sort_by_key(|policy| policy.window());
    match sorted
        .windows(2)
        .find(|pair| pair[0].window() == pair[1].window())
    {
        Some([one, other]) => Err(format!(
            r#""{one}" and "{other}" have the same window: keep one"#
        )),
        _ => Ok(()),
    }
}

/// A key in the form that requests give it, or why no request can have it. A request that lacks its key
/// is keyed by its address, so an address is always accepted.
pub(crate) fn as_requests_have_it(
    key: KeyRef<'_>,
    parts: &[KeyPart],
) -> Result<OwnedKey, &'static str> {
    let part = |part: &KeyPart, key: KeyRef<'_>, is_first: bool| match (part, key) {
        (KeyPart::Code(_), _) | (KeyPart::Address, KeyRef::Ip(_)) => Ok(OwnedKey::new(key)),
        (KeyPart::Address, _) => {
            Err("the resource is by address, so write ip, or add by_authenticated_header")
        }
        (KeyPart::Constant(own), _) if *own == OwnedKey::new(key) => Ok(own.clone()),
        (KeyPart::Constant(_), _) => Err("all requests have the key of by_constant"),
        (_, KeyRef::Bytes(text)) => match &*part.canonical(text) {
            [] if is_first => Err("an empty header is no key"),
            text => Ok(OwnedKey::new(text)),
        },
        _ => Err("a header is text, so put the key in quotes"),
    };
    match (parts, OwnedKey::new(key).0) {
        // A listing gives a long key as its digest.
        (_, Repr::Digest(_) | Repr::Ip(_)) => Ok(OwnedKey::new(key)),
        ([], _) => part(&KeyPart::Address, key, true),
        ([only], _) => part(only, key, true),
        (_, Repr::Tuple(given)) if given.len() == parts.len() => {
            let own = (0..parts.len())
                .map(|place| part(&parts[place], given[place].as_key(), place == 0));
            Ok(OwnedKey(Repr::Tuple(own.collect::<Result<_, _>>()?)))
        }
        _ => Err("the resource's key has several parts, so give one value for each"),
    }
}

fn check_key(rule: &Description) -> Result<(), String> {
    if rule.key.len() > MAX_KEY_PARTS {
        return Err(format!("a key has at most {MAX_KEY_PARTS} parts"));
    }
    for (place, part) in rule.key.iter().enumerate() {
        match part {
            _ if rule.key[..place].contains(part) => {
                return Err(format!("the key has the {part} twice"));
            }
            KeyPart::Path(name) if !rule.scope.has_parameter(name) => {
                return Err(format!(
                    "the key can never be found: each of the paths must have {{{name}}}"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Windows are not checked for the rule's own limits. Those may be limiters given in code, which may
/// share a window.
fn check_limits(limits: &Limits, is_base: bool) -> Result<(), String> {
    match limits.in_flight {
        Some(0) => Err(format!("in_flight must be from 1 to {}, not 0", u32::MAX)),
        _ if is_base => Ok(()),
        None if limits.policies.is_empty() => Err("a tier needs at least one limit".to_owned()),
        _ => check_windows(&limits.policies),
    }
}

fn check_costs(rule: &Description) -> Result<(), Mistake> {
    let blocks = |cost: u32| move |policy: &&Policy| (1..cost).contains(&policy.capacity());
    let never = |line, cost, policy| {
        mistake(
            line,
            format_args!(r#"a request of cost {cost} can never pass "{policy}""#),
        )
    };
    if let Some(Cost::Fixed(cost)) = rule.cost
        && let Some(policy) = rule.policies().find(blocks(cost))
    {
        return never(rule.lines.cost, cost, policy);
    }
    for (place, (scope, cost, line)) in rule.costs.iter().enumerate() {
        // A costly request may be meant for some plans only, so it is a mistake only if every plan blocks it.
        let blocked = Option::<Vec<_>>::from_iter(
            rule.plans()
                .map(|limits| limits.policies.iter().find(blocks(*cost))),
        );
        let is_covered = |(earlier, ..): &(Scope, _, _)| earlier.covers(scope);
        match blocked {
            Some(policies) => return never(*line, *cost, policies[0]),
            _ if !scope.has(List::Paths) && !scope.has(List::Methods) => {
                return mistake(*line, "give the paths or the methods that have this cost");
            }
            _ if !rule.scope.overlaps(scope) => {
                return mistake(
                    *line,
                    "this cost can never match: the resource has none of its requests",
                );
            }
            _ if rule.costs[..place].iter().any(is_covered) => {
                return mistake(
                    *line,
                    "this cost can never match: an earlier one has all its requests",
                );
            }
            _ => {}
        }
    }
    Ok(())
}
