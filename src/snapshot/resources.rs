//! Which limiter takes which saved usage. Mostly it is the one of the same name. But a gate's meter is
//! known by its resource, strategy and window, whatever it was called when it was saved.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::store::tables::key::HashedKey;
use crate::{OwnedKey, Policy, RateLimiter};

/// Each limiter of a file by its name, with a policy for each strategy and window that it has usage under.
pub(super) type Sections<'a> = Vec<(&'a str, Vec<Policy>)>;

/// Each limiter once, including the other meters that gates have made beside it. The flag says whether
/// the limiter is a gate's meter.
pub(super) fn with_their_meters(limiters: Vec<RateLimiter>) -> Vec<(RateLimiter, bool)> {
    let meters = Vec::from_iter(limiters.iter().flat_map(meters_of));
    let (ids, mut seen) = (
        HashSet::<u64>::from_iter(meters.iter().map(RateLimiter::id)),
        HashSet::new(),
    );
    let distinct = limiters
        .into_iter()
        .chain(meters)
        .filter(|limiter| seen.insert(limiter.id()));
    distinct
        .map(|limiter| (limiter.clone(), ids.contains(&limiter.id())))
        .collect()
}

pub(super) struct Targets {
    by_name: HashMap<String, RateLimiter>,
    /// For the name of each saved limiter that belongs to a gate's resource, where each of its windows goes.
    by_window: HashMap<String, Vec<(Policy, Option<RateLimiter>)>>,
}

impl Targets {
    /// `None` if the usage has nowhere to go.
    pub(super) fn find(
        &self,
        name: &str,
        policy: &Policy,
        key: Option<&OwnedKey>,
    ) -> Option<&RateLimiter> {
        let namesake = self.by_name.get(name);
        match self.by_window.get(name) {
            // A key's override on a limiter may have a window of its own.
            Some(windows)
                if !namesake
                    .zip(key)
                    .is_some_and(|(limiter, key)| has_override(limiter, key)) =>
            {
                windows
                    .iter()
                    .find(|(saved, _)| saved.counts_like(policy))?
                    .1
                    .as_ref()
            }
            _ => namesake,
        }
    }
}

#[cfg(feature = "http")]
mod of_gates {
    use super::*;
    use crate::Key;
    use crate::model::pairing::pair;
    use crate::model::rate::read_span;

    /// All the meters of a resource, if this is its main limiter.
    pub(in crate::snapshot) fn meters_of(main: &RateLimiter) -> Vec<RateLimiter> {
        let state = main.resource_state().clone();
        Vec::from_iter(
            state
                .iter()
                .flat_map(|state| [main.clone()].into_iter().chain(state.meters().clone())),
        )
    }

    pub(in crate::snapshot) fn overrides_of(main: &RateLimiter) -> Vec<(HashedKey, Arc<str>)> {
        let state = main.resource_state().clone();
        state.iter().flat_map(|state| state.overrides()).collect()
    }

    pub(super) fn has_override(limiter: &RateLimiter, key: &OwnedKey) -> bool {
        limiter
            .store()
            .override_of(|| limiter.store().hasher.hash(&key.as_key()))
            .is_some()
    }

    impl Targets {
        pub(in crate::snapshot) fn new(
            limiters: Vec<RateLimiter>,
            sections: &Sections<'_>,
        ) -> Self {
            let by_name = HashMap::from_iter(
                limiters
                    .iter()
                    .map(|limiter| (limiter.name().to_owned(), limiter.clone())),
            );
            let mut targets = Self {
                by_name,
                by_window: HashMap::new(),
            };
            let mut sorted = Vec::from_iter(sections);
            sorted.sort_by_key(|(name, _)| *name);
            for main in &limiters {
                let first = sorted.partition_point(|(name, _)| *name < main.name());
                let related = sorted[first..]
                    .iter()
                    .take_while(|(name, _)| name.starts_with(main.name()));
                targets.add_resource(&meters_of(main), related.copied());
            }
            targets
        }

        pub(in crate::snapshot) fn set_override(
            &self,
            name: &str,
            key: &OwnedKey,
            text: &str,
        ) -> bool {
            let state = self
                .by_name
                .get(name)
                .and_then(|main| main.resource_state().clone());
            state.is_some_and(|state| state.set_override(key, Some(text)))
        }

        /// `related` are the saved limiters whose names start with the resource's.
        fn add_resource<'a>(
            &mut self,
            meters: &[RateLimiter],
            related: impl Iterator<Item = &'a (&'a str, Vec<Policy>)>,
        ) {
            let Some(resource) = meters.first().map(RateLimiter::name) else {
                return;
            };
            let window_in = |name: &str| {
                read_span(
                    name.strip_prefix(resource)?
                        .strip_prefix('/')?
                        .split('/')
                        .next()?,
                )
            };
            let is_anothers = |name: &str| {
                (self.by_name.get(name))
                    .is_some_and(|listed| meters.iter().all(|own| own.id() != listed.id()))
            };
            let own = Vec::from_iter(related.filter(|(name, _)| {
                *name == resource || (window_in(name).is_some() && !is_anothers(name))
            }));

            let present = Vec::from_iter(meters.iter().map(RateLimiter::policy));
            let mut saved = Vec::<Policy>::new();
            for (name, policies) in &own {
                // Version 1 gave no policy for a limiter with no keys, but its name has its window.
                let unused = present.iter().filter(|policy| {
                    policies.is_empty() && Some(policy.window()) == window_in(name)
                });
                for policy in policies.iter().chain(unused) {
                    if !saved.iter().any(|known| known.counts_like(policy)) {
                        saved.push(policy.clone());
                    }
                }
            }
            let partners = pair(&saved, &present);
            let target = |place: usize| {
                Some(
                    meters[partners
                        .iter()
                        .position(|partner| *partner == Some(place))?]
                    .clone(),
                )
            };
            let windows = Vec::from_iter(saved.iter().cloned().zip((0..).map(target)));
            self.by_window.extend(
                own.iter()
                    .map(|(name, _)| ((*name).to_owned(), windows.clone())),
            );
        }
    }
}

/// With no gates there are no resources of several meters.
#[cfg(not(feature = "http"))]
mod of_gates {
    use super::*;

    pub(in crate::snapshot) fn meters_of(_: &RateLimiter) -> Vec<RateLimiter> {
        Vec::new()
    }

    pub(in crate::snapshot) fn overrides_of(_: &RateLimiter) -> Vec<(HashedKey, Arc<str>)> {
        Vec::new()
    }

    pub(super) fn has_override(_: &RateLimiter, _: &OwnedKey) -> bool {
        false
    }

    impl Targets {
        pub(in crate::snapshot) fn new(limiters: Vec<RateLimiter>, _: &Sections<'_>) -> Self {
            let by_name = HashMap::from_iter(
                limiters
                    .into_iter()
                    .map(|limiter| (limiter.name().to_owned(), limiter)),
            );
            Self {
                by_name,
                by_window: HashMap::new(),
            }
        }

        pub(in crate::snapshot) fn set_override(&self, _: &str, _: &OwnedKey, _: &str) -> bool {
            false
        }
    }
}

pub(super) use self::of_gates::overrides_of;
use self::of_gates::{has_override, meters_of};
