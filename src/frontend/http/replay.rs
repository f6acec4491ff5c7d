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
use super::address::Addresses;
use super::attempt::Attempt;
use super::error::BuildError;
use super::forwarded::hops_in;
use super::gate::Gate;
use super::key::RequestKey;
use super::rule::{Match, Matches};
use super::rules::RuleSet;
use crate::config::Config;
use crate::config::resource::KeyedBy;
use crate::frontend::routing::ip::Ip;
use crate::frontend::routing::scope::List;
use crate::{Key, OwnedKey, RateLimiter, Registry};

/// Finds clients as a gate does.
pub struct Clients(Addresses);

impl Clients {
    /// With a builder's proxies and IPv6 prefix.
    pub fn new(settings: GateBuilder) -> Result<Self, BuildError> {
        let gate = settings
            .limit(RateLimiter::new(0, 1).expect("it is in range"))
            .build()?;
        Ok(Self(gate.0.rules.load().rules().options.addresses.clone()))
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
    /// When the request would have passed, had it been held.
    Delay,
}

/// Which of a resource's limits a request is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The position of the resource in its [`Config`].
    pub resource: u32,
    tier: u32,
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
    pub fn new(settings: GateBuilder, config: Config) -> Result<Self, BuildError> {
        let registry = Arc::new(Registry::new());
        let gate: Gate = settings
            .config(config.clone())
            .registry(Arc::clone(&registry))
            .build()?;
        let rules = Arc::clone(gate.0.rules.load().rules());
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
        let needs = [
            (rule.key == KeyedBy::Address || has_networks).then_some(Need::Address),
            (rule.scope.has(List::Paths) || rule.scope.has(List::ExceptPaths))
                .then_some(Need::Path),
            rule.scope.has(List::Methods).then_some(Need::Method),
            rule.scope.has(List::Hosts).then_some(Need::Host),
            match &rule.key {
                KeyedBy::Header(name) | KeyedBy::AuthenticatedHeader(name) => {
                    Some(Need::Header(name.clone()))
                }
                _ => None,
            },
            rule.count_statuses.as_ref().map(|_| Need::Status),
            rule.cost_header.clone().map(Need::CostHeader),
            rule.in_flight.map(|_| Need::InFlight),
            rule.delay.map(|_| Need::Delay),
        ];
        needs.into_iter().flatten().collect()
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
        // A preflight of a key with an override has a match for each limiter.
        for matches in matches.chunk_by(|one, other| std::ptr::eq(one.rule, other.rule)) {
            let matched @ &Match {
                tier,
                cost,
                is_preflight,
                ..
            } = &matches[0];
            let resource = matched.rule.resource;
            let route = Route {
                resource,
                tier: tier as u32,
                cost,
                is_preflight,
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
            matches.push(Match {
                rule: &self.rules.rules[route.resource as usize],
                tier: route.tier as usize,
                chosen: None,
                key: RequestKey::Borrowed(key),
                cost: route.cost,
                is_preflight: route.is_preflight,
            });
        }
        let mut attempt = Attempt::default();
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
        for (matched, reserved) in attempt.reserved.drain(..) {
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
