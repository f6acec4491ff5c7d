//! What `ringlimit serve` needs of a gate beyond its public API. This is no part of that API.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};

use super::decision::attempt::Attempt;
use super::decision::told::Told;
use super::gate::{Gate, count};
use super::request::key::RequestKey;
use super::request::rule::Match;
use super::resource::Present;
use super::{Outcome, ResourceError};
use crate::config::{Config, ConfigError};
use crate::rules::description::{Cost, Description, Target};
use crate::rules::key_part::KeyPart;
use crate::{Key, KeyRef, OwnedKey, Registry};

/// How much of an exchange the gate gets to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sees {
    /// The request and its response.
    Exchange,
    /// The head of the request.
    Request,
    /// Only a resource and a key that the caller names.
    Key,
}

/// Reads a file, and refuses a rule that needs more than the gate sees.
pub fn read_config(path: &Path, sees: Sees) -> Result<Config, ConfigError> {
    let config = match sees {
        Sees::Key => Config::read_adapted(path, &Registry::new(), take_given_keys)?,
        _ => Config::read(path, &Registry::new())?,
    };
    for rule in config.resources().iter().map(|resource| &resource.rule) {
        if let Some((field, need)) = unmet_need(rule, sees) {
            let error = ConfigError::new(format_args!(
                "resource {:?}: {field} needs {need}",
                rule.name
            ));
            return Err(config.locate(error.on(rule.lines.rule)));
        }
    }
    Ok(config)
}

/// The caller names each key, so no client can invent one. A resource that says nothing of keys or
/// addresses takes any text.
fn take_given_keys(rule: &mut Description) {
    let names_addresses = rule.overrides.iter().any(|given| match &given.target {
        Target::Key(key) => matches!(key.as_key(), KeyRef::Ip(_)),
        Target::Network(_) => true,
    });
    if rule.key.is_empty() && !names_addresses {
        rule.key
            .push(KeyPart::Header(HeaderName::from_static("key")));
    }
    rule.is_authenticated = true;
}

fn unmet_need(rule: &Description, sees: Sees) -> Option<(&'static str, &'static str)> {
    const RESPONSE: &str = "the response, which only --upstream sees";
    let (settling, is_blind) = (&rule.settling, sees != Sees::Exchange);
    let has_slots =
        rule.base.in_flight.is_some() || rule.tiers.values().any(|tier| tier.in_flight.is_some());
    [
        (
            settling.in_handler && settling.header.is_none(),
            "settle_in_handler",
            "a handler in Rust: name the cost with cost_header",
        ),
        (is_blind && has_slots, "in_flight", RESPONSE),
        (
            is_blind && settling.statuses.is_some(),
            "count_statuses",
            RESPONSE,
        ),
        (
            is_blind && settling.header.is_some(),
            "cost_header",
            RESPONSE,
        ),
        (
            sees == Sees::Key && rule.delay.is_some(),
            "delay",
            "a request to hold: wait for retry_after_ms instead",
        ),
    ]
    .into_iter()
    .find_map(|(is_unmet, field, need)| is_unmet.then_some((field, need)))
}

/// A key of one part, or a tuple.
pub fn key_of_parts(parts: &[impl AsRef<str>]) -> OwnedKey {
    match parts {
        [only] => OwnedKey::new(only.as_ref()),
        _ => {
            let parts = parts.iter().map(|part| OwnedKey::new(part.as_ref()));
            OwnedKey(crate::model::key::owned::Repr::Tuple(parts.collect()))
        }
    }
}

/// A charge that a caller names.
pub struct Check<'a> {
    /// The resource's id.
    pub resource: &'a str,
    /// It is read as [`Resource`](super::Resource) reads one.
    pub key: OwnedKey,
    /// `None` for the resource's own.
    pub cost: Option<u32>,
    /// The tier that the request names.
    pub tier: Option<&'a str>,
}

/// What all the limits of a list of checks say together.
pub struct ListDecision {
    /// Whether all were charged. Otherwise none was.
    pub is_allowed: bool,
    /// The least that an enforced limit has left. `None` if none applies.
    pub remaining: Option<u32>,
    /// Zero if allowed, and `None` if waiting does not help.
    pub retry_after: Option<Duration>,
}

impl Gate {
    /// Charges all the checks or none. `on_denial` sees each limit that denies, or would in shadow mode.
    #[doc(hidden)]
    pub async fn check_list(
        &self,
        checks: Vec<Check<'_>>,
        on_denial: impl Fn(&Outcome<'_>),
    ) -> Result<ListDecision, ResourceError> {
        let rules = Arc::clone(self.0.rules.load().get());
        rules.overrides_are_read().await;
        let mut matches = Vec::<Match<'_>>::with_capacity(checks.len());
        for check in checks {
            let present @ Present { rule, .. } = Present::new(&rules, check.resource)?;
            let (key, network) = present.key(check.key)?;
            let tier = check.tier.map(|name| present.tier(name)).transpose()?;
            let (plan, _) = rule.plan_for(&key, network, || tier);
            let cost = check.cost.unwrap_or(match rule.description.cost {
                Some(Cost::Fixed(cost)) => cost,
                _ => 1,
            });
            // One call to Redis reads each value once, so a key that is named twice is charged the sum.
            let is_same = |earlier: &&mut Match<'_>| {
                std::ptr::eq(earlier.rule, rule)
                    && matches!(&earlier.key, RequestKey::Owned(own) if **own == key)
            };
            match matches.iter_mut().find(is_same) {
                Some(earlier) if earlier.plan.name == plan.name => {
                    earlier.cost = earlier.cost.saturating_add(cost)
                }
                Some(_) => {
                    return Err(ResourceError::InvalidKey(
                        "it stands in the list twice, in different tiers",
                    ));
                }
                None => matches.push(Match {
                    rule,
                    plan,
                    key: RequestKey::Owned(key.into()),
                    cost,
                    is_preflight: false,
                }),
            }
        }

        let mut attempt = Attempt::default();
        attempt.charge(&matches, None).await;
        let (is_allowed, _) = count(&attempt.decisions);
        let denials = attempt
            .decisions
            .iter()
            .filter(|decided| decided.decision.would_deny());
        denials.for_each(|decided| on_denial(&decided.outcome()));
        let enforced = attempt
            .decisions
            .iter()
            .filter(|decided| decided.is_advertised());
        let refusals = attempt
            .decisions
            .iter()
            .filter(|decided| !decided.decision.is_allowed());
        Ok(ListDecision {
            is_allowed,
            remaining: enforced.map(|decided| decided.decision.remaining()).min(),
            retry_after: (refusals.map(|decided| decided.decision.retry_after()))
                .try_fold(Duration::ZERO, |longest, wait| Some(longest.max(wait?))),
        })
    }

    /// Whether the file names this address as a proxy.
    #[doc(hidden)]
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.0
            .rules
            .load()
            .get()
            .options
            .addresses
            .is_trusted(peer.into())
    }

    /// Removes each header that names a tier.
    #[doc(hidden)]
    pub fn remove_tier_headers(&self, headers: &mut HeaderMap) {
        for name in &self.0.rules.load().get().tier_headers {
            headers.remove(name);
        }
    }
}
