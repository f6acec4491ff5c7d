//! All the rules of a gate at one moment. A reload makes a new set.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderValue, Method};

use super::address::Addresses;
use super::head::RequestHead;
use super::key::{Fault, RequestKey};
use super::method::{announced_method, has_overriding_method, has_own_method};
use super::plan::{GatePlan, PlanLimit, PlanRef};
use super::rule::{Match, Matches, Rule};
use crate::Key;
use crate::backend::{Overrides, Prepared};
use crate::rules::routing::Headers;
use crate::rules::routing::index::{Found, Index};
use crate::rules::routing::ip::Ip;

/// What code or the table `[gate]` of a file can set.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) addresses: Addresses,
    pub(crate) headers: Headers,
    pub(crate) allowed_origins: Vec<HeaderValue>,
}

pub(crate) struct RuleSet {
    pub(crate) rules: Vec<Arc<Rule>>,
    index: Index,
    /// The position of each rule by its name, or `None` if several have that name.
    names: HashMap<String, Option<usize>, ahash::RandomState>,
    /// The operators' overrides of the last rule that is on Redis, if any is.
    shared_overrides: Option<Overrides>,
    /// Each header that names a tier, once.
    #[cfg(feature = "serve")]
    pub(crate) tier_headers: Vec<http::HeaderName>,
    #[cfg(feature = "actix-web")]
    pub(crate) needed_headers: super::needed::NeededHeaders,
    pub(crate) options: Options,
}

impl RuleSet {
    pub(crate) fn new(rules: Vec<Arc<Rule>>, options: Options) -> Self {
        let mut names = HashMap::default();
        for (position, rule) in rules.iter().enumerate() {
            (names.entry(rule.description.name.clone()))
                .and_modify(|known| *known = None)
                .or_insert(Some(position));
        }
        let on_redis = rules
            .iter()
            .flat_map(|rule| &rule.meters)
            .rfind(|meters| !meters.main.is_local());
        Self {
            index: Index::new(rules.iter().map(|rule| &rule.description.scope)),
            names,
            #[cfg(feature = "serve")]
            tier_headers: {
                let named = rules
                    .iter()
                    .filter_map(|rule| rule.description.tier_header.clone());
                std::collections::HashSet::<_>::from_iter(named)
                    .into_iter()
                    .collect()
            },
            #[cfg(feature = "actix-web")]
            needed_headers: super::needed::NeededHeaders::of(&rules, &options.addresses),
            shared_overrides: on_redis.map(|meters| meters.overrides.clone()),
            rules,
            options,
        }
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Rule> {
        Some(&self.rules[(*self.names.get(name)?)?])
    }

    /// Waits until a process that has just started knows what operators have set on Redis.
    pub(crate) async fn overrides_are_read(&self) {
        if let Some(overrides) = &self.shared_overrides {
            overrides.are_read().await;
        }
    }

    /// Gives `then` all that a request is to be charged. Mostly one rule applies, which needs no
    /// list: that spares a request 20 ns.
    #[inline(always)]
    pub(crate) fn with_matches<'a, T>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        then: impl FnOnce(&[Match<'a>]) -> T,
    ) -> Result<T, Fault<'a>> {
        let mut buffer = Found::new();
        let (one, many);
        let matches = match self.index.find(
            request.method(),
            || request.uri(),
            request.headers(),
            &mut buffer,
        ) {
            &[position]
                if let rule = &*self.rules[position]
                    && request.method() != Method::OPTIONS
                    && has_own_method(&rule.description.scope, request) =>
            {
                one = rule.apply(request, client, &self.options.addresses)?;
                one.as_slice()
            }
            positions => {
                many = self.list(positions, request, client)?;
                &many
            }
        };
        Ok(then(matches))
    }

    /// All that a request is to be charged by the rules at the positions that `is_wanted` picks.
    pub(crate) fn matches_among<'a>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Matches<'a>, Fault<'a>> {
        let mut buffer = Found::new();
        let found = self.index.find(
            request.method(),
            || request.uri(),
            request.headers(),
            &mut buffer,
        );
        self.list(
            &Found::from_iter(
                found
                    .iter()
                    .copied()
                    .filter(|&position| is_wanted(position)),
            ),
            request,
            client,
        )
    }

    #[inline(never)]
    fn list<'a>(
        &'a self,
        positions: &[usize],
        request: &'a impl RequestHead,
        client: Option<Ip>,
    ) -> Result<Matches<'a>, Fault<'a>> {
        let (mut matches, announced) = (Matches::new(), announced_method(request));
        for rule in positions.iter().map(|&position| &*self.rules[position]) {
            let scope = &rule.description.scope;
            if has_own_method(scope, request)
                || announced.is_some_and(|method| scope.has_method(method))
                || has_overriding_method(scope, request)
            {
                matches.extend(rule.apply(request, client, &self.options.addresses)?);
            }
        }
        if announced.is_some() {
            matches = matches.into_iter().filter_map(as_preflight).collect();
        }
        Ok(matches)
    }
}

/// Moves a preflight's charge to a key of its own, under the limits that its real request has.
#[cold]
fn as_preflight(mut real: Match<'_>) -> Option<Match<'_>> {
    let key = real.key.as_key();
    if (real.plan.limits.iter()).any(|limit| limit.limiter.engine().override_of(key).is_some()) {
        let as_overridden = |PlanLimit {
                                 limiter,
                                 reported_as,
                             }: &PlanLimit| {
            let (engine, reported_as) = (limiter.engine(), reported_as.clone());
            let limiter = match engine.override_of(key) {
                None => limiter.clone(),
                Some(policy) => {
                    let (policy, own) = (policy?, engine.policy());
                    let has_its_window = policy.counts_like(&own);
                    let plan =
                        has_its_window.then(|| Prepared::as_it_is(engine, own).under(policy).ok());
                    plan.flatten().unwrap_or_else(|| limiter.clone())
                }
            };
            Some(PlanLimit {
                limiter,
                reported_as,
            })
        };
        real.plan = PlanRef::Made(Arc::new(GatePlan {
            name: real.plan.name.clone(),
            limits: real.plan.limits.iter().filter_map(as_overridden).collect(),
            in_flight: None,
        }));
    }
    (!real.plan.limits.is_empty()).then(|| Match {
        key: RequestKey::for_preflights(real.key.as_key()),
        cost: 1,
        is_preflight: true,
        ..real
    })
}
