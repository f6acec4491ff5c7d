//! One resource of a valid file.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use super::key::OverrideKey;
use crate::frontend::routing::scope::Scope;
use crate::model::rate::Span;
use crate::{Key, KeyRef, Policy, WhenFull};

/// One resource of a [`Config`](super::Config). It prints as a summary of its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// One for each window. The first has the resource's id, and the longest of its own limits.
    pub(crate) limiters: Vec<LimiterSettings>,
    pub(crate) limits: Limits,
    pub(crate) tiers: BTreeMap<String, Limits>,
    pub(crate) keys: BTreeMap<OverrideKey, Limits>,
    /// The overrides for networks of more than one address.
    pub(crate) networks: BTreeMap<IpNet, Limits>,
    pub(crate) rule: Rule,
}

/// Policies, each with the position of its limiter. An exemption has none.
pub(crate) type Limits = Vec<(usize, Policy)>;

/// What a registry is to hold under one id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LimiterSettings {
    pub(crate) id: String,
    pub(crate) policy: Policy,
    pub(super) max_keys: Option<usize>,
    pub(super) max_bytes: Option<usize>,
    pub(super) when_full: Option<WhenFull>,
    /// `None` for an exemption.
    pub(super) overrides: BTreeMap<OverrideKey, Option<Policy>>,
}

/// The fields that only a gate reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) scope: Scope,
    pub(crate) key: KeyedBy,
    pub(crate) in_flight: Option<u32>,
    pub(crate) delay: Option<Duration>,
    pub(crate) cost: Option<u32>,
    pub(crate) cost_header: Option<HeaderName>,
    pub(crate) count_statuses: Option<Vec<u16>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum KeyedBy {
    #[default]
    Address,
    Header(HeaderName),
    AuthenticatedHeader(HeaderName),
    Constant(String),
}

impl Resource {
    /// The id under which a registry lists it.
    pub fn id(&self) -> &str {
        &self.limiters[0].id
    }

    /// The policy for keys with no override. Of several, the one with the longest window.
    pub fn policy(&self) -> &Policy {
        &self.limiters[0].policy
    }

    /// All its policies for keys with no override, as the file orders them.
    pub fn policies(&self) -> impl ExactSizeIterator<Item = &Policy> {
        self.limits.iter().map(|(_, policy)| policy)
    }

    /// The key cap, if the file sets one.
    pub fn max_keys(&self) -> Option<usize> {
        self.limiters[0].max_keys
    }

    /// The byte budget, if the file sets one.
    pub fn max_bytes(&self) -> Option<usize> {
        self.limiters[0].max_bytes
    }

    /// Each key that is treated apart, with its own policy in place of [`policy`](Self::policy),
    /// or `None` if it is exempt.
    pub fn overrides(&self) -> impl ExactSizeIterator<Item = (KeyRef<'_>, Option<&Policy>)> {
        self.limiters[0].overrides()
    }

    /// Its own policies, and those of its tiers and overrides.
    pub(super) fn all_policies(&self) -> impl Iterator<Item = &Policy> {
        let exceptions = self
            .tiers
            .values()
            .chain(self.keys.values())
            .chain(self.networks.values());
        exceptions
            .chain([&self.limits])
            .flatten()
            .map(|(_, policy)| policy)
    }

    /// Names the feature of this resource that only a gate can apply, if it has one.
    pub(super) fn needs_a_gate(&self) -> Option<&'static str> {
        (self.limiters.len() > 1)
            .then_some("several limits")
            .or((!self.networks.is_empty()).then_some("an override for a network"))
    }
}

impl LimiterSettings {
    pub(super) fn overrides(&self) -> impl ExactSizeIterator<Item = (KeyRef<'_>, Option<&Policy>)> {
        (self.overrides.iter()).map(|(key, policy)| (key.as_key(), policy.as_ref()))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policies = Vec::from_iter(self.policies().map(Policy::to_string));
        write!(f, "{}: {}{}", self.id(), policies.join(" and "), self.rule)?;
        let exceptions = || self.keys.values().chain(self.networks.values());
        let exemptions = exceptions().filter(|limits| limits.is_empty()).count();
        let overrides = exceptions().count() - exemptions;
        for (count, noun) in [
            (self.tiers.len(), "tier"),
            (overrides, "override"),
            (exemptions, "exemption"),
        ] {
            match count {
                0 => {}
                1 => write!(f, ", 1 {noun}")?,
                _ => write!(f, ", {count} {noun}s")?,
            }
        }
        Ok(())
    }
}

/// Each field that is set, after a comma.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = match &self.key {
            KeyedBy::Address => None,
            KeyedBy::Header(name) | KeyedBy::AuthenticatedHeader(name) => {
                Some(format!("by {name}"))
            }
            KeyedBy::Constant(key) => Some(format!("all as {key:?}")),
        };
        let fields = [
            key,
            self.in_flight.map(|most| format!("{most} in flight")),
            self.delay.map(|delay| format!("delay {}", Span(delay))),
            self.cost.map(|cost| format!("cost {cost}")),
            (self.cost_header.as_ref()).map(|name| format!("settled by {name}")),
            (self.count_statuses.as_ref()).map(|statuses| format!("counting {statuses:?}")),
        ];
        write!(f, "{}", self.scope)?;
        fields
            .iter()
            .flatten()
            .try_for_each(|field| write!(f, ", {field}"))
    }
}
