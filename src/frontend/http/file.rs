//! A gate's rules from a config file, and reloading them.
//!
//! A request must see the old rules or the new ones, but limiters change one after another. So a
//! reload takes three steps:
//!
//! 1. Publish the new rules with each changed policy named outright, as a tier's is, and wait for
//!    the requests that are being decided by the old rules.
//! 2. Update the limiters. No request reads their policies meanwhile.
//! 3. Publish the new rules with the limiters' own policies, which is faster.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ipnet::IpNet;

use super::engine::Engine;
use super::limit::Limit;
use super::published::Published;
use super::rule::{ChooseTier, Cost, OWN, Rule};
use super::rules::{Options, RuleSet};
use crate::config::backend::Backend;
use crate::config::resource::{KeyedBy, Limits};
use crate::config::{Config, ConfigError, OverrideKey, Reloader, Resource};
use crate::{InFlight, Key, Policy};

const VALIDATED: &str = "a Config has been checked for a gate and its backend";

/// A reloader on either backend.
pub(super) trait Limiters: Send + Sync {
    fn read(&self, path: &Path) -> Result<Config, ConfigError>;

    fn check(&self, config: &Config) -> Result<(), ConfigError>;

    fn apply(&self, config: &Config, before_changes: &mut dyn FnMut());

    fn find(&self, id: &str) -> Option<Engine>;
}

impl<R: Backend<Limiter: Into<Engine>> + Send + Sync> Limiters for Reloader<R> {
    fn read(&self, path: &Path) -> Result<Config, ConfigError> {
        self.registry().read(path)
    }

    fn check(&self, config: &Config) -> Result<(), ConfigError> {
        self.registry().check(config)
    }

    fn apply(&self, config: &Config, before_changes: &mut dyn FnMut()) {
        self.apply_in_steps(config, before_changes);
    }

    fn find(&self, id: &str) -> Option<Engine> {
        self.registry().find(id).map(Into::into)
    }
}

pub(super) struct File {
    pub(super) path: Option<PathBuf>,
    pub(super) limiters: Box<dyn Limiters>,
    /// What code has set, to which the file adds.
    pub(super) options: Options,
    pub(super) rules: Vec<Arc<Rule>>,
    pub(super) choose_tier: Option<ChooseTier>,
    /// Its lock makes reloads take turns.
    pub(super) in_force: Mutex<InForce>,
}

#[derive(Default)]
pub(super) struct InForce {
    config: Option<Config>,
    retained: Retained,
}

/// The state that survives a reload, apart from the limiters.
#[derive(Default)]
struct Retained {
    /// The permits of each resource, by its id.
    in_flight: HashMap<String, InFlight>,
    /// The tiers, by limiter and policy. On Redis each tier tracks its share of the usage, ready
    /// for an outage.
    tiers: HashMap<(String, String), Engine>,
}

impl File {
    pub(super) fn apply(
        &self,
        read: impl FnOnce() -> Result<Config, ConfigError>,
        published: &Published,
    ) -> Result<(), ConfigError> {
        // Locked first, so that of two racing calls the later reading wins.
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        let config = read()?;
        self.check(&config).map_err(|error| {
            self.path
                .iter()
                .fold(error, |error, path| error.in_file(path))
        })?;
        let InForce {
            config: old,
            retained,
        } = &mut *in_force;
        self.limiters.apply(&config, &mut || {
            if old.is_some() {
                published.replace(self.rules(&config, old.as_ref(), retained));
            }
        });
        published.replace(self.rules(&config, None, retained));
        *old = Some(config);
        Ok(())
    }

    fn check(&self, config: &Config) -> Result<(), ConfigError> {
        config.check_for_gate()?;
        if config.resources().is_empty() && self.rules.is_empty() {
            return Err(ConfigError::new(
                "no resources: a gate needs at least one limit",
            ));
        }
        let in_code = self.rules.iter().flat_map(|rule| &rule.tiers[OWN]);
        let mut on_redis = in_code
            .filter(|limiter| !limiter.is_local())
            .map(Engine::name);
        if let Some(name) = on_redis.find(|name| config.resource(name).is_some()) {
            return Err(ConfigError::new(super::error::BuildError::SharedName(
                name.to_owned(),
            )));
        }
        self.limiters.check(config)
    }

    /// Builds the rules of a file. `old` is the previous file, if the limiters still have its
    /// policies.
    fn rules(&self, config: &Config, old: Option<&Config>, retained: &mut Retained) -> RuleSet {
        let (gate, mut options) = (&config.gate, self.options.clone());
        options
            .addresses
            .trust(gate.trusted_proxies.iter().copied());
        if let Some(header) = &gate.forwarding_header {
            options.addresses.header = header.clone();
        }
        options.addresses.ipv6_prefix = gate.ipv6_prefix.unwrap_or(options.addresses.ipv6_prefix);
        options.headers = gate.headers.unwrap_or(options.headers);
        options
            .allowed_origins
            .extend_from_slice(&gate.allowed_origins);

        let (earlier, mut rules) = (mem::take(retained), self.rules.clone());
        for resource in config.resources() {
            let mut rule = limit(resource).into_rule().expect(VALIDATED).0;
            #[cfg(feature = "cli")]
            {
                rule.resource = rules.len() as u32;
            }
            rule.in_flight = resource.rule.in_flight.map(|most| {
                let id = resource.id();
                let permits = (earlier.in_flight.get(id))
                    .map_or_else(|| InFlight::new(most), |own| own.with_limit(most));
                retained.in_flight.insert(id.to_owned(), permits.clone());
                (permits, format!("{id}/in-flight"))
            });
            rule.choose_tier = self
                .choose_tier
                .clone()
                .filter(|_| !resource.tiers.is_empty());
            let old = old.and_then(|old| old.resource(resource.id()));
            let mut tiers = Tiers {
                limiters: (resource
                    .limiters
                    .iter()
                    .filter_map(|own| self.limiters.find(&own.id)))
                .collect(),
                rule: &mut rule,
                known: HashMap::new(),
                earlier: &earlier,
                retained,
            };
            // A limiter is missing only if code has just removed it from the registry.
            if tiers.limiters.len() == resource.limiters.len() {
                tiers.add_all(
                    resource,
                    old.filter(|old| old.limiters != resource.limiters),
                    &options,
                );
                rules.push(Arc::new(rule));
            }
        }
        RuleSet::new(rules, options)
    }
}

/// A resource's settings as a [`Limit`] that has no limiters yet.
fn limit(resource: &Resource) -> Limit {
    let rule = &resource.rule;
    let mut limit = Limit::of(Vec::new()).delay(rule.delay.unwrap_or_default());
    (limit.rule.scope, limit.rule.cost) = (rule.scope.clone(), Cost::Fixed(rule.cost.unwrap_or(1)));
    limit = match &rule.key {
        KeyedBy::Address => limit,
        KeyedBy::Header(name) => limit.by_header(name),
        KeyedBy::AuthenticatedHeader(name) => limit.by_authenticated_header(name),
        KeyedBy::Constant(key) => limit.by_constant(key),
    };
    limit = rule.cost_header.iter().fold(limit, Limit::cost_header);
    rule.count_statuses
        .clone()
        .into_iter()
        .fold(limit, Limit::count_statuses)
}

/// How a tier gets its policies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PolicySource {
    /// From the limiters, with their overrides.
    Own,
    /// Each request names the policy, because the limiters do not have it yet.
    Pinned,
    Named,
}

/// Gives one resource's rule its tiers.
struct Tiers<'a> {
    limiters: Vec<Engine>,
    rule: &'a mut Rule,
    /// Many overrides have the same limits, and share a tier.
    known: HashMap<(PolicySource, Vec<(usize, String)>), usize>,
    earlier: &'a Retained,
    retained: &'a mut Retained,
}

impl Tiers<'_> {
    /// Adds the tiers of a resource. `old` is its previous form, if the limiters still have those
    /// policies.
    fn add_all(&mut self, resource: &Resource, old: Option<&Resource>, options: &Options) {
        let own = resource
            .limits
            .iter()
            .map(|(position, _)| self.limiters[*position].clone());
        self.rule.tiers[OWN] = own.collect();
        let of_keys = old.map_or(PolicySource::Own, |_| PolicySource::Pinned);
        if let Some(old) = old {
            self.rule.default_tier = self.add(&resource.limits, PolicySource::Pinned);
            (old.keys.keys())
                .for_each(|key| self.rule.keys.insert(key.as_key(), self.rule.default_tier));
        }
        for (name, limits) in &resource.tiers {
            let tier = self.add(limits, PolicySource::Named);
            self.rule.named_tiers.push((name.clone(), tier));
        }
        let mut networks = Vec::new();
        for (key, limits) in &resource.keys {
            match key {
                OverrideKey::Ip(address) => {
                    networks.push((IpNet::from(*address), self.add(limits, PolicySource::Named)))
                }
                _ => {
                    let tier = self.add(limits, of_keys);
                    self.rule.keys.insert(key.as_key(), tier);
                }
            }
        }
        networks.extend(
            (resource.networks.iter())
                .map(|(range, limits)| (*range, self.add(limits, PolicySource::Named))),
        );
        self.rule.networks = options.addresses.networks(networks);
    }

    fn add(&mut self, limits: &Limits, policies: PolicySource) -> usize {
        let text = |policy: &Policy| {
            if policies == PolicySource::Own {
                String::new()
            } else {
                policy.to_string()
            }
        };
        let id = (
            policies,
            Vec::from_iter(
                limits
                    .iter()
                    .map(|(position, policy)| (*position, text(policy))),
            ),
        );
        if let Some(&tier) = self.known.get(&id) {
            return tier;
        }
        let engine = |(position, policy): &(usize, Policy)| {
            let limiter = &self.limiters[*position];
            match policies {
                PolicySource::Own => limiter.clone(),
                PolicySource::Pinned => limiter.pinned(policy.clone()).expect(VALIDATED),
                PolicySource::Named => {
                    let id = (limiter.name().to_owned(), policy.to_string());
                    // A tier in process is made anew, as its limiter may have another window now.
                    let earlier = self
                        .earlier
                        .tiers
                        .get(&id)
                        .filter(|tier| !tier.is_local())
                        .cloned();
                    let new = || {
                        earlier.unwrap_or_else(|| limiter.tier(policy.clone()).expect(VALIDATED))
                    };
                    self.retained.tiers.entry(id).or_insert_with(new).clone()
                }
            }
        };
        let tier = self.rule.add_tier(limits.iter().map(engine).collect());
        self.known.insert(id, tier);
        tier
    }
}
