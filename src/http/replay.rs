//! What the `ringlimit` command needs to put a log before a gate's own code. It is no part of the
//! library's API, and may change in any release.
//!
//! A log is not in time order. So each request is first [matched](Replay::charges) to the rules, on
//! any thread, and only what it is to be charged is kept. Those charges are then
//! [decided](Replay::decide) in order.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, request, response};

use super::GateBuilder;
use super::gate::Gate;
use crate::config::Config;
use crate::http::compile::error::BuildError;
use crate::http::decision::attempt::Attempt;
use crate::http::request::address::Addresses;
use crate::http::request::forwarded::hops_in;
use crate::http::request::key::RequestKey;
use crate::http::request::plan::PlanRef;
use crate::http::request::rule::{Match, Matches};
use crate::http::request::rule_set::RuleSet;
use crate::rules::description::Cost;
use crate::rules::key_part::KeyPart;
use crate::rules::routing::ip::Ip;
use crate::rules::routing::scope::List;
use crate::{Key, OwnedKey, RateLimiter, Registry};

/// Finds clients as a gate does.
pub struct Clients(Addresses);

impl Clients {
    /// With a builder's proxies and IPv6 prefix.
    pub fn new(settings: GateBuilder) -> Result<Self, BuildError> {
        let gate = settings
            .limit(RateLimiter::new(0, 1).expect("it is in range"))
            .build()?;
        Ok(Self(gate.0.rules.load().get().options.addresses.clone()))
    }

    /// Whether it trusts any proxy.
    pub fn has_proxies(&self) -> bool {
        self.0.has_proxies()
    }

    /// The header that trusted proxies write.
    pub fn header(&self) -> &HeaderName {
        &self.0.header
    }

    /// The client, given the peer and the forwarding header. If a log has one list for both, that
    /// is `peer`, and its last hop stands for the peer. `None` if that is no address.
    pub fn address(&self, peer: &[u8], forwarded: &[u8]) -> Option<IpAddr> {
        let mut hops = hops_in(peer, &HeaderName::from_static("x-forwarded-for"));
        let peer = Ip::from(hops.next()??);
        let hops = hops.chain(hops_in(forwarded, &self.0.header));
        let behind = self
            .0
            .is_trusted(peer)
            .then(|| self.0.first_untrusted(hops));
        Some(behind.flatten().unwrap_or(peer).get())
    }

    /// What a client is counted under, with the length of its prefix if that is not all of it.
    pub fn key(&self, client: IpAddr) -> (IpAddr, Option<u8>) {
        let key = self.0.key(client.into(), None, |_| false).get();
        (key, self.prefix_of(key))
    }

    /// The length of the IPv6 prefix that a key stands for.
    pub fn prefix_of(&self, key: IpAddr) -> Option<u8> {
        let (IpAddr::V6(key), length) = (key, self.0.ipv6_prefix) else {
            return None;
        };
        (length < 128 && key.to_bits().trailing_zeros() >= u32::from(128 - length))
            .then_some(length)
    }
}

/// Something that a resource has to know about a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The client's address.
    Address,
    /// The request's path.
    Path,
    /// Its method.
    Method,
    /// Its host.
    Host,
    /// One of its headers.
    Header(HeaderName),
    /// The response's status.
    Status,
    /// The response's header that names the cost.
    CostHeader(HeaderName),
    /// How long the request ran.
    InFlight,
    /// What a closure of the application says, by its name. No log has that.
    Closure(String),
    /// The cost that a closure or the handler gives.
    CostInCode,
    /// When the request would have passed, had it been held.
    Delay,
}

/// Which of a resource's limits a request is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The position of the resource in its [`Config`].
    pub resource: u32,
    plan: u32,
    cost: u32,
    /// Whether the request is a CORS preflight.
    pub is_preflight: bool,
}

/// One resource's part of a request.
#[derive(Clone, Copy)]
pub struct LoggedCharge<'a> {
    /// Its limits.
    pub route: Route,
    /// Its key.
    pub key: &'a OwnedKey,
    /// The cost that the response names, if it names one.
    pub settles_at: Option<u32>,
}

/// A file's rules, with limiters of their own.
pub struct Replay {
    rules: Arc<RuleSet>,
    registry: Arc<Registry>,
    config: Config,
    clients: Clients,
}

impl Replay {
    /// A gate's rules from `settings` and the file.
    pub fn new(mut settings: GateBuilder, config: Config) -> Result<Self, BuildError> {
        // The application's closures are not here. The report says what was left out for that.
        for rule in config.resources().iter().map(|resource| &resource.rule) {
            for part in &rule.key {
                if let KeyPart::Code(name) = part {
                    settings = settings.key(name, |_| None::<u8>);
                }
            }
            if let Some(Cost::Code(name)) = &rule.cost {
                settings = settings.cost(name, |_| 1);
            }
        }
        let registry = Arc::new(Registry::new());
        let gate: Gate = settings
            .config(config.clone())
            .registry(Arc::clone(&registry))
            .build()?;
        let rules = Arc::clone(gate.0.rules.load().get());
        let clients = Clients(rules.options.addresses.clone());
        Ok(Self {
            rules,
            registry,
            config,
            clients,
        })
    }

    /// The file.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How it finds clients.
    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    /// What the resource at a position has to know.
    pub fn needs(&self, resource: usize) -> Vec<Need> {
        let rule = &self.config.resources()[resource].rule;
        let has_networks = !self.rules.rules[resource].networks.entries().is_empty();
        let has =
            |list| rule.scope.has(list) || rule.costs.iter().any(|(scope, ..)| scope.has(list));
        let of_key = rule.key.iter().filter_map(|part| match part {
            KeyPart::Address => Some(Need::Address),
            KeyPart::Host => Some(Need::Host),
            KeyPart::Header(name) => Some(Need::Header(name.clone())),
            KeyPart::Cookie(_) => Some(Need::Header(http::header::COOKIE)),
            KeyPart::Query(_) | KeyPart::Path(_) => Some(Need::Path),
            KeyPart::Code(name) => Some(Need::Closure(name.clone())),
            KeyPart::Constant(_) => None,
        });
        let is_costed_in_code = matches!(rule.cost, Some(Cost::Code(_)))
            || (rule.settling.in_handler && rule.settling.header.is_none());
        let others = [
            (rule.key.is_empty() || has_networks).then_some(Need::Address),
            (has(List::Paths) || has(List::ExceptPaths)).then_some(Need::Path),
            has(List::Methods).then_some(Need::Method),
            has(List::Hosts).then_some(Need::Host),
            rule.tier_header.clone().map(Need::Header),
            rule.settling.statuses.as_ref().map(|_| Need::Status),
            rule.settling.header.clone().map(Need::CostHeader),
            is_costed_in_code.then_some(Need::CostInCode),
            rule.plans()
                .any(|limits| limits.in_flight.is_some())
                .then_some(Need::InFlight),
            rule.delay.map(|_| Need::Delay),
        ];
        let mut needs = Vec::new();
        for need in others.into_iter().flatten().chain(of_key) {
            if !needs.contains(&need) {
                needs.push(need);
            }
        }
        needs
    }

    /// Gives `keep` the route, the key and the settled cost of each charge of a request. False if
    /// a resource needs the client's address and there is none.
    pub fn charges(
        &self,
        request: &request::Parts,
        client: Option<IpAddr>,
        response: &response::Parts,
        is_decided: impl Fn(usize) -> bool,
        mut keep: impl FnMut(Route, OwnedKey, Option<u32>),
    ) -> bool {
        let Ok(matches) = (self.rules).matches_among(request, client.map(Ip::from), is_decided)
        else {
            return false;
        };
        for matched in &matches {
            let resources = self.config.resources();
            let route = Route {
                resource: resources
                    .partition_point(|own| own.id() < &*matched.rule.description.name)
                    as u32,
                plan: matched
                    .rule
                    .plans
                    .element_offset(&matched.plan)
                    .unwrap_or_default() as u32,
                cost: matched.cost,
                is_preflight: matched.is_preflight,
            };
            let settles_at = matched
                .settlement()
                .and_then(|settlement| settlement.cost_of(response));
            keep(route, OwnedKey::new(matched.key.as_key()), settles_at);
        }
        true
    }

    /// Decides one request, and says whether it passes. `denies` gets the position of each charge
    /// whose resource denies it or, in shadow mode, would have, and whether that is enforced.
    pub fn decide(
        &self,
        time: Duration,
        charges: &[LoggedCharge<'_>],
        mut denies: impl FnMut(usize, bool),
    ) -> bool {
        let mut matches = Matches::new();
        for &LoggedCharge { route, key, .. } in charges {
            let rule = &self.rules.rules[route.resource as usize];
            matches.push(Match {
                rule,
                plan: PlanRef::OfRule(&rule.plans[route.plan as usize]),
                key: RequestKey::Borrowed(key),
                cost: route.cost,
                is_preflight: route.is_preflight,
            });
        }
        let mut attempt = Attempt::default();
        // Nothing is held here, so each denial is final.
        attempt.is_last = true;
        attempt.charge_here(&matches, false, Some(time));
        let position = |matched: &Match<'_>| matches.element_offset(matched).unwrap_or_default();
        for decisions in attempt
            .decisions
            .chunk_by(|one, other| std::ptr::eq(one.matched, other.matched))
        {
            if decisions
                .iter()
                .any(|decided| decided.decision.would_deny())
            {
                denies(
                    position(decisions[0].matched),
                    !decisions
                        .iter()
                        .all(|decided| decided.decision.is_allowed()),
                );
            }
        }
        for (matched, _, reserved) in attempt.reserved.drain(..) {
            if let Some(cost) = charges[position(matched)].settles_at {
                reserved.settle(cost, Some(time));
            }
        }
        attempt.is_allowed()
    }

    /// Frees the keys that are idle at a time which no later request will precede.
    pub fn sweep(&self, time: Duration) {
        for limiter in
            (self.registry.resources().iter()).filter_map(|id| self.registry.resource_if_any(id))
        {
            limiter.at(time).sweep();
        }
    }
}
