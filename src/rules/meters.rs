//! The meters that a rule's plans name, and what they are called.

use std::time::Duration;

use super::description::Description;
use crate::Policy;
use crate::model::pairing::share_a_meter;
use crate::model::rate::Span;

/// One count of a resource's usage.
pub(crate) struct MeterDescription {
    /// What a registry lists it as.
    pub(crate) name: String,
    /// The rule's own limit on this meter or, if there is none, the first limit that a plan has on it.
    pub(crate) policy: Policy,
}

/// The policy of the limiter of a rule that only limits requests in flight. Nothing is charged to it,
/// but it has the rule's statistics, queues and overrides.
pub(crate) fn no_limit() -> Policy {
    Policy::fixed_window(u32::MAX, Duration::from_millis(1)).expect("it is in range")
}

/// The position of the policy with the longest window, or 0 if there is none.
pub(crate) fn longest(policies: &[Policy]) -> usize {
    (0..policies.len())
        .max_by_key(|&place| policies[place].window())
        .unwrap_or(0)
}

/// For each policy of a plan, the position of the rule's own limit whose name it goes by. That is the one
/// with the same window. The plan's longest goes by the name of the rule's longest if that is free, so
/// that a client sees one name for its quota in every plan.
pub(crate) fn namesakes(base: &[Policy], plan: &[Policy]) -> Vec<Option<usize>> {
    let same_window = |policy: &Policy| base.iter().position(|own| own.window() == policy.window());
    let mut namesakes = Vec::from_iter(plan.iter().map(same_window));
    if !base.is_empty()
        && !namesakes.contains(&Some(longest(base)))
        && let Some(namesake) = namesakes.get_mut(longest(plan))
    {
        namesake.get_or_insert(longest(base));
    }
    namesakes
}

impl Description {
    /// The name of a limit that is not the longest, such as `api/1s`.
    pub(crate) fn name_by_window(&self, policy: &Policy) -> String {
        format!("{}/{}", self.name, Span(policy.window()))
    }

    /// The name that each limit of a plan goes by, in a file.
    #[cfg(feature = "config")]
    pub(crate) fn names<'a>(
        &self,
        plan: &'a [Policy],
    ) -> impl Iterator<Item = (String, &'a Policy)> {
        let main = Some(longest(&self.base.policies));
        (namesakes(&self.base.policies, plan).into_iter().zip(plan)).map(
            move |(namesake, policy)| {
                (
                    if namesake == main {
                        self.name.clone()
                    } else {
                        self.name_by_window(policy)
                    },
                    policy,
                )
            },
        )
    }

    /// The meters of the rule's own limits in their order, and then those that only other plans name.
    /// `is_taken` has the names of other resources.
    pub(crate) fn meters(&self, is_taken: impl Fn(&str) -> bool) -> Vec<MeterDescription> {
        let base = if self.base.policies.is_empty() {
            vec![no_limit()]
        } else {
            self.base.policies.clone()
        };
        let main = longest(&base);
        let mut meters =
            Vec::from_iter(
                base.into_iter()
                    .enumerate()
                    .map(|(place, policy)| MeterDescription {
                        name: if place == main {
                            self.name.clone()
                        } else {
                            self.name_by_window(&policy)
                        },
                        policy,
                    }),
            );
        for policy in self.policies() {
            if !meters
                .iter()
                .any(|meter| share_a_meter(&meter.policy, policy))
            {
                let plain = self.name_by_window(policy);
                let mut names = [plain.clone()]
                    .into_iter()
                    .chain((2..).map(|number| format!("{plain}/{number}")));
                let name = names
                    .find(|name| !is_taken(name) && meters.iter().all(|meter| meter.name != *name));
                meters.extend(name.map(|name| MeterDescription {
                    name,
                    policy: policy.clone(),
                }));
            }
        }
        meters
    }
}
