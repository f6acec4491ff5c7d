//! One rule as plain data. A file and a `Limit` both produce this. A rule is compiled from it alone,
//! plus any limiters and closures given in code.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use super::key_part::KeyPart;
use super::routing::scope::Scope;
#[cfg(feature = "config")]
use crate::model::when_down::WhenDown;
use crate::{OwnedKey, Policy, WhenFull};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    /// One part, or the parts of a tuple. An empty list means the client's address.
    pub(crate) key: Vec<KeyPart>,
    pub(crate) is_authenticated: bool,
    /// With `None`, the kind of each part decides whether it is a secret.
    pub(crate) is_secret: Option<bool>,
    pub(crate) cost: Option<Cost>,
    /// The first of these whose scope matches the request applies in place of `cost`.
    pub(crate) costs: Vec<(Scope, u32, Line)>,
    pub(crate) base: Limits,
    pub(crate) tiers: BTreeMap<String, Limits>,
    pub(crate) tier_header: Option<HeaderName>,
    /// In the order of their targets, once the rule has been checked.
    pub(crate) overrides: Vec<TargetedGrant>,
    pub(crate) delay: Option<Duration>,
    pub(crate) settling: Settling,
    #[cfg(feature = "config")]
    pub(crate) when_down: Option<WhenDown>,
    pub(crate) caps: Caps,
    pub(crate) lines: Lines,
}

/// A line of a file, if the rule is from one. All lines compare equal, so that moving a rule within its
/// file does not count as a change.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Line(pub(crate) Option<usize>);

impl PartialEq for Line {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lines {
    pub(crate) rule: Line,
    pub(crate) key: Line,
    pub(crate) except_paths: Line,
    pub(crate) cost: Line,
    pub(crate) tier_header: Line,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    #[cfg_attr(
        not(feature = "config"),
        expect(dead_code, reason = "only a file has this")
    )]
    Fixed(u32),
    /// A closure. The name is empty for the rule's own.
    Code(String),
}

/// What one plan allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) policies: Vec<Policy>,
    /// In a tier or an override, `None` means the rule's own `in_flight`.
    pub(crate) in_flight: Option<u32>,
    pub(crate) line: Line,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TargetedGrant {
    pub(crate) target: Target,
    pub(crate) grant: Grant,
    pub(crate) line: Line,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Key(OwnedKey),
    /// The clients in it, whatever their keys.
    Network(IpNet),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Exempt,
    Tier(String),
    #[cfg_attr(
        not(feature = "config"),
        expect(dead_code, reason = "only a file has this")
    )]
    Limits(Limits),
}

/// How a request's true cost is learnt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settling {
    /// If set, a response with any other status costs nothing.
    pub(crate) statuses: Option<Vec<u16>>,
    pub(crate) header: Option<HeaderName>,
    /// Whether the handler may set the cost.
    pub(crate) in_handler: bool,
}

/// The caps of each of a resource's limiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Caps {
    pub(crate) max_keys: Option<usize>,
    pub(crate) max_bytes: Option<usize>,
    pub(crate) when_full: Option<WhenFull>,
}

impl Description {
    /// The rule's own limits, then those of its tiers, and then those of its overrides.
    pub(crate) fn plans(&self) -> impl Iterator<Item = &Limits> {
        let own = self
            .overrides
            .iter()
            .filter_map(|given| match &given.grant {
                Grant::Limits(limits) => Some(limits),
                _ => None,
            });
        [&self.base]
            .into_iter()
            .chain(self.tiers.values())
            .chain(own)
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.plans().flat_map(|limits| &limits.policies)
    }

    /// `None` for an exemption.
    #[cfg(feature = "config")]
    pub(crate) fn limits_of<'a>(&'a self, grant: &'a Grant) -> Option<&'a Limits> {
        match grant {
            Grant::Exempt => None,
            Grant::Tier(name) => self.tiers.get(name),
            Grant::Limits(limits) => Some(limits),
        }
    }

    pub(crate) fn is_by_address(&self) -> bool {
        self.key.iter().all(|part| *part == KeyPart::Address)
    }

    /// Whether its own limits deny nothing.
    pub(crate) fn is_shadow(&self) -> bool {
        !self.base.policies.is_empty() && self.base.policies.iter().all(Policy::is_shadow)
    }

    /// Which parts of its keys are secrets.
    #[cfg(feature = "http")]
    pub(crate) fn secrets(&self) -> crate::model::key::label::Secrets {
        let bits = |is_secret: bool| u8::from(is_secret) * u8::MAX;
        crate::model::key::label::Secrets(match (self.is_secret, &*self.key) {
            (Some(is_secret), _) => bits(is_secret),
            // Code may pass any text to the limiter of a rule by address.
            (None, []) => u8::MAX,
            (None, [part]) => bits(part.may_be_secret()),
            (None, parts) => (0..)
                .zip(parts)
                .map(|(place, part)| u8::from(part.may_be_secret()) << place)
                .sum(),
        })
    }
}
