//! A policy together with its place in a user's value.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::keys::Namespace;
use super::migration::OldNames;
use super::terms::Terms;
use crate::limiter::Plan;
use crate::model::key::label::Secrets;
use crate::model::policy::Policy;

/// For a log up to this limit, reading the whole value costs less than a separate command to read its start.
const MAX_SHORT_LOG: u32 = 2_000;

/// The meters of one resource, which all lie in one value for each user.
pub(super) struct Layout {
    pub(super) namespace: Namespace,
    /// Each limiter's own policy, longest window first.
    pub(super) meters: Vec<Arc<Terms>>,
    /// Tells this list of meters from the resource's others.
    pub(super) signature: u32,
    pub(super) secrets: Secrets,
    /// Whether no plan lets a log grow long.
    pub(super) is_short: bool,
    /// Whether a gate made it.
    #[cfg(feature = "http")]
    pub(super) is_of_gate: bool,
    pub(super) old: OldNames,
}

impl Layout {
    /// Each meter comes with the policies of its plans.
    pub(super) fn new(
        prefix: &str,
        resource: &str,
        mut meters: Vec<(Arc<Terms>, &[Policy])>,
        secrets: Secrets,
    ) -> Self {
        meters.sort_by_key(|(terms, _)| std::cmp::Reverse(terms.meter));
        let ids = Vec::from_iter(
            meters
                .iter()
                .flat_map(|(terms, _)| terms.meter.to_le_bytes()),
        );
        let is_short = |(terms, plans): &(Arc<Terms>, &[Policy])| {
            terms.counter().is_some()
                || (plans.iter().chain([&terms.policy]))
                    .all(|policy| policy.limit() <= MAX_SHORT_LOG)
        };
        Self {
            namespace: Namespace::new(prefix, resource),
            signature: crc32fast::hash(&ids),
            secrets,
            #[cfg(feature = "http")]
            is_of_gate: false,
            is_short: meters.iter().all(is_short),
            old: OldNames::new(prefix, resource, &meters),
            meters: meters.into_iter().map(|(terms, _)| terms).collect(),
        }
    }
}

pub(super) struct RedisRules {
    pub(super) terms: Arc<Terms>,
    pub(super) layout: Arc<Layout>,
    /// The place of its meter in the layout.
    pub(super) slot: usize,
    /// Set if these are the rules of a plan.
    pub(super) in_process: Option<LocalPlans>,
}

/// The same plan on the limiters that a process keeps for an outage.
pub(super) struct LocalPlans {
    /// The count of processes that the share is for, and that share.
    pub(super) share: ArcSwapOption<(u32, Plan)>,
    pub(super) unwritten: Plan,
}

impl RedisRules {
    /// The rules of a limiter that is a resource by itself.
    pub(super) fn alone(prefix: &str, name: &str, terms: Terms) -> Self {
        let terms = Arc::new(terms);
        let layout = Layout::new(prefix, name, vec![(Arc::clone(&terms), &[])], Secrets::ALL);
        Self::in_layout(terms, &Arc::new(layout))
    }

    /// The layout has the meter of `terms`.
    pub(super) fn in_layout(terms: Arc<Terms>, layout: &Arc<Layout>) -> Self {
        let slot = (layout.meters.iter()).position(|own| own.meter == terms.meter);
        Self {
            terms,
            layout: Arc::clone(layout),
            slot: slot.unwrap_or_default(),
            in_process: None,
        }
    }
}

impl Deref for RedisRules {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.terms
    }
}
