//! One resource of a valid file.

use std::fmt;
use std::sync::Arc;

use crate::model::rate::Span;
use crate::rules::description::{Cost, Description, Grant, Target, TargetedGrant};
use crate::rules::key_part::KeyPart;
use crate::rules::meters::{longest, no_limit};
use crate::{Key, KeyRef, Policy};

/// One resource of a [`Config`](super::Config). It prints as a summary of its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub(crate) rule: Arc<Description>,
    policy: Policy,
}

/// What a registry with no gate is to hold under one id.
pub(super) struct WantedLimiter<'a> {
    pub(super) id: String,
    pub(super) policy: &'a Policy,
    /// `None` for an exemption.
    pub(super) overrides: Vec<(KeyRef<'a>, Option<&'a Policy>)>,
}

impl Resource {
    pub(super) fn new(rule: Description) -> Self {
        let policies = &rule.base.policies;
        Self {
            policy: policies
                .get(longest(policies))
                .cloned()
                .unwrap_or_else(no_limit),
            rule: rule.into(),
        }
    }

    /// The id under which a registry lists it.
    pub fn id(&self) -> &str {
        &self.rule.name
    }

    /// The policy for keys with no override. If there are several, it is the one with the longest
    /// window. If the resource only limits requests in flight, it is a policy that no request exceeds.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// All its policies for keys with no override, as the file orders them.
    pub fn policies(&self) -> impl ExactSizeIterator<Item = &Policy> {
        self.rule.base.policies.iter()
    }

    /// The key cap, if the file sets one.
    pub fn max_keys(&self) -> Option<usize> {
        self.rule.caps.max_keys
    }

    /// The byte budget, if the file sets one.
    pub fn max_bytes(&self) -> Option<usize> {
        self.rule.caps.max_bytes
    }

    /// Each key that is treated apart, with its own policy in place of [`policy`](Self::policy),
    /// or `None` if it is exempt.
    pub fn overrides(&self) -> impl ExactSizeIterator<Item = (KeyRef<'_>, Option<&Policy>)> {
        self.listed().swap_remove(0).overrides.into_iter()
    }

    /// A line for each count that a gate keeps, with the plans that share it. There is none if the
    /// resource has no tier, and no override with a window of its own.
    pub fn shared_windows(&self) -> Vec<String> {
        let rule = &*self.rule;
        let describe = |meter: crate::rules::meters::MeterDescription| {
            let has = |limits: &crate::rules::description::Limits| {
                (limits.policies.iter())
                    .any(|policy| crate::model::pairing::share_a_meter(policy, &meter.policy))
            };
            let tiers = rule
                .tiers
                .iter()
                .filter(|(_, limits)| has(limits))
                .map(|(name, _)| name.clone());
            let overrides = rule
                .plans()
                .skip(1 + rule.tiers.len())
                .filter(|limits| has(limits))
                .count();
            let own = has(&rule.base).then(|| "default".to_owned());
            let plans = Vec::from_iter(
                own.into_iter()
                    .chain(tiers)
                    .chain(counted(overrides, "override")),
            );
            let verb = if plans.len() > 1 || overrides > 1 {
                "is shared by"
            } else {
                "counts only for"
            };
            let (window, strategy) = (meter.policy.window_text(), meter.policy.strategy().name());
            (!plans.is_empty()).then(|| format!("{window} {strategy} {verb} {}", plans.join(", ")))
        };
        let meters = rule.meters(|_| false);
        let is_plain = rule.tiers.is_empty() && meters.len() <= rule.base.policies.len();
        meters
            .into_iter()
            .filter(|_| !is_plain)
            .filter_map(describe)
            .collect()
    }

    /// The limiters that a registry lists for this resource. The first has the resource's id.
    pub(super) fn listed(&self) -> Vec<WantedLimiter<'_>> {
        let rule = &*self.rule;
        let (id, policy, overrides) = (rule.name.clone(), &self.policy, Vec::new());
        let mut listed = vec![WantedLimiter {
            id,
            policy,
            overrides,
        }];
        for (id, policy) in rule.plans().flat_map(|limits| rule.names(&limits.policies)) {
            if listed.iter().all(|known| known.id != id) {
                listed.push(WantedLimiter {
                    id,
                    policy,
                    overrides: Vec::new(),
                });
            }
        }
        for TargetedGrant { target, grant, .. } in &rule.overrides {
            let key = match target {
                Target::Key(key) => key.as_key(),
                Target::Network(range) if range.prefix_len() == range.max_prefix_len() => {
                    KeyRef::Ip(range.addr())
                }
                Target::Network(_) => continue,
            };
            let Some(limits) = rule.limits_of(grant) else {
                listed[0].overrides.push((key, None));
                continue;
            };
            for (id, policy) in rule.names(&limits.policies) {
                (listed.iter_mut().filter(|known| known.id == id))
                    .for_each(|known| known.overrides.push((key, Some(policy))));
            }
        }
        listed
    }

    /// Names the feature of this resource that only a gate can apply, if it has one.
    pub(super) fn needs_a_gate(&self) -> Option<&'static str> {
        let is_range = |given: &TargetedGrant| matches!(given.target, Target::Network(range) if range.prefix_len() < range.max_prefix_len());
        (self.listed().len() > 1)
            .then_some("several limits")
            .or(self
                .rule
                .overrides
                .iter()
                .any(is_range)
                .then_some("an override for a network"))
            .or(self
                .rule
                .base
                .policies
                .is_empty()
                .then_some("only a limit on requests in flight"))
    }
}

/// `None` if the count is 0.
fn counted(count: usize, noun: &str) -> Option<String> {
    (count != 0).then(|| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }))
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rule, policies) = (
            &*self.rule,
            Vec::from_iter(self.policies().map(Policy::to_string)),
        );
        let policies = if policies.is_empty() {
            "no rate".to_owned()
        } else {
            policies.join(" and ")
        };
        write!(f, "{}: {policies}{}", self.id(), rule.scope)?;
        let exemptions = rule
            .overrides
            .iter()
            .filter(|given| given.grant == Grant::Exempt)
            .count();
        let fields = [
            match &*rule.key {
                [] => None,
                [KeyPart::Constant(key)] if let KeyRef::Bytes(text) = key.as_key() => {
                    Some(format!("all as {:?}", String::from_utf8_lossy(text)))
                }
                parts => Some(format!(
                    "by {}",
                    Vec::from_iter(parts.iter().map(KeyPart::to_string)).join(" and ")
                )),
            },
            rule.base.in_flight.map(|most| format!("{most} in flight")),
            rule.delay.map(|delay| format!("delay {}", Span(delay))),
            rule.cost.as_ref().map(|cost| match cost {
                Cost::Fixed(cost) => format!("cost {cost}"),
                Cost::Code(name) => format!("cost by closure {name}"),
            }),
            counted(rule.costs.len(), "other cost"),
            (rule.settling.header.as_ref()).map(|name| format!("settled by {name}")),
            (rule.settling.in_handler && rule.settling.header.is_none())
                .then(|| "settled in the handler".to_owned()),
            (rule.settling.statuses.as_ref()).map(|statuses| format!("counting {statuses:?}")),
            counted(rule.tiers.len(), "tier"),
            rule.tier_header
                .as_ref()
                .map(|name| format!("tier by {name}")),
            counted(rule.overrides.len() - exemptions, "override"),
            counted(exemptions, "exemption"),
            rule.when_down
                .map(|choice| format!("when down {choice:?}").to_lowercase()),
        ];
        fields
            .iter()
            .flatten()
            .try_for_each(|field| write!(f, ", {field}"))
    }
}
