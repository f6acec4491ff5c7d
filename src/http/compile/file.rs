//! A gate's rules from a config file, and reloading them.
//!
//! A reload keeps each meter that the new file still names, so it only has to prepare the new plans,
//! update the limiters and publish. A request that is under way meanwhile is judged, on each meter,
//! by its plan's limit in the old file or in the new.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;

use super::error::BuildError;
use super::listing::{Change, Listed};
use super::{compile, meter};
use crate::backend::{Backend, Overrides, Prepared};
use crate::config::{Config, ConfigError};
use crate::http::closures::Closures;
use crate::http::request::plan::Meters;
use crate::http::request::rule::Rule;
use crate::http::request::rule_set::{Options, RuleSet};
use crate::rules::description::{Description, Target};
use crate::{InFlight, Registry};

const CHECKED: &str = "a file has been checked for its gate and its backend";

/// What a builder has been told about a file.
#[derive(Default)]
pub(crate) struct FileSettings {
    pub(crate) path: Option<PathBuf>,
    pub(crate) config: Option<Config>,
    pub(crate) backend: Option<Backend>,
}

pub(crate) struct File {
    pub(crate) path: Option<PathBuf>,
    pub(crate) backend: Backend,
    /// What code has set, to which the file adds.
    options: Options,
    in_code: Vec<Arc<Rule>>,
    closures: Closures,
    /// Each resource of the file in force. Its lock makes reloads take turns.
    resources: Mutex<HashMap<String, InForce>>,
    pub(crate) rules: ArcSwap<RuleSet>,
}

type InForce = (Arc<Rule>, Vec<Listed>);

impl FileSettings {
    /// The file in force beside the rules from code, or `None` if no file was given.
    pub(crate) fn open(
        self,
        in_code: &[Arc<Rule>],
        options: &Options,
        closures: &Closures,
    ) -> Result<Option<File>, BuildError> {
        let has_backend = self.backend.is_some();
        let backend = self
            .backend
            .unwrap_or_else(|| Backend::Local(Arc::new(Registry::new())));
        let config = match (self.config, &self.path) {
            (Some(config), _) => config,
            (None, Some(path)) => Config::read_for_gate(path, &backend.strategies())?,
            (None, None) if has_backend => {
                let cause = "a registry or Redis is for the limits of a file, but none was given";
                return Err(BuildError::InvalidRule(cause.into()));
            }
            (None, None) => return Ok(None),
        };
        let file = File {
            path: self.path,
            backend,
            options: options.clone(),
            in_code: in_code.to_vec(),
            closures: closures.clone(),
            resources: Mutex::default(),
            rules: ArcSwap::from_pointee(RuleSet::new(Vec::new(), Options::default())),
        };
        file.apply(|| Ok(config))?;
        Ok(Some(file))
    }
}

impl File {
    pub(crate) fn apply(
        &self,
        read: impl FnOnce() -> Result<Config, ConfigError>,
    ) -> Result<(), ConfigError> {
        // Locked first, so that of two racing calls the later reading wins.
        let mut resources = self
            .resources
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let config = read()?;
        self.check(&config)?;
        let (options, mut earlier) = (self.options_with(&config), mem::take(&mut *resources));

        let described = || config.resources().iter().map(|resource| &resource.rule);
        let own_names = |rule: &Arc<Description>| {
            Vec::from_iter(
                rule.names(&rule.base.policies)
                    .map(|(name, _)| name)
                    .chain([rule.name.clone()]),
            )
        };
        let names = BTreeSet::from_iter(described().flat_map(own_names));
        let (mut changes, mut dropped) = (Vec::new(), Vec::new());
        for rule in described() {
            let (old_rule, old_meters) = earlier.remove(&rule.name).unzip();
            let mut change = Change::new(&self.backend, rule, old_meters, &names);
            dropped.append(&mut change.dropped);
            changes.push((rule, change, old_rule));
        }
        // Those that go are unlisted first, as others may take their names. The old rules keep them alive.
        dropped.extend(earlier.into_values().flat_map(|(_, meters)| meters));
        dropped
            .iter()
            .for_each(|meter| meter.withdraw(&self.backend));
        self.backend.rename(&Vec::from_iter(
            changes.iter().flat_map(|(_, change, _)| change.moves()),
        ));

        let mut rules = self.in_code.clone();
        for (description, change, old) in changes {
            // It is missing only if code has just removed it from the registry.
            let Some(listed) = change.list(&self.backend, description) else {
                continue;
            };
            let rule = Arc::new(self.compile(description, &listed, old.as_deref(), &options));
            resources.insert(description.name.clone(), (Arc::clone(&rule), listed));
            rules.push(rule);
        }
        let meters = || {
            (rules[self.in_code.len()..].iter()).filter_map(|rule| {
                Some((rule.meters.as_ref()?, rule.description.base.policies.len()))
            })
        };
        for (meters, own) in meters() {
            // A meter that only tiers name now may still be judging the old file's own limit.
            let is_needed = |(place, meter): &(usize, &Prepared)| {
                *place < own || !meter.policy.counts_like(&meter.engine.policy())
            };
            meters
                .all
                .iter()
                .enumerate()
                .filter(is_needed)
                .for_each(|(_, meter)| meter.commit());
        }
        self.rules
            .store(Arc::new(RuleSet::new(rules.clone(), options)));
        meters().for_each(|(meters, _)| meters.commit());
        Ok(())
    }

    fn check(&self, config: &Config) -> Result<(), ConfigError> {
        let in_code = Vec::from_iter(self.in_code.iter().map(|rule| &*rule.description));
        let Closures { keys, costs, .. } = &self.closures;
        config.check_for_gate()?;
        config.check_beside(
            &in_code,
            |name| keys.contains_key(name),
            |name| costs.contains_key(name),
        )?;
        if config.resources().is_empty() && in_code.is_empty() {
            return Err(config.locate(ConfigError::new(
                "no resources: a gate needs at least one limit",
            )));
        }
        let limiters = self
            .in_code
            .iter()
            .flat_map(|rule| &rule.meters)
            .flat_map(|meters| &meters.all);
        let mut on_redis = limiters
            .map(|meter| &meter.engine)
            .filter(|limiter| !limiter.is_local());
        if let Some(limiter) = on_redis.find(|limiter| config.resource(limiter.name()).is_some()) {
            return Err(config.locate(ConfigError::new(BuildError::SharedName(
                limiter.name().to_owned(),
            ))));
        }
        config.check_for(&self.backend)
    }

    fn options_with(&self, config: &Config) -> Options {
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
        options
    }

    fn compile(
        &self,
        description: &Arc<Description>,
        listed: &[Listed],
        old: Option<&Rule>,
        options: &Options,
    ) -> Rule {
        let (name, old_meters) = (&description.name, old.and_then(|old| old.meters.as_ref()));
        let meters = Vec::from_iter(
            listed
                .iter()
                .map(|own| meter(description, own.engine.clone(), own.policy.clone())),
        );
        let (main, others): (Vec<_>, Vec<_>) = listed
            .iter()
            .map(|own| own.engine.clone())
            .partition(|engine| engine.name() == name);
        let overrides = old_meters.map_or_else(
            || Overrides::of(&main[0], name),
            |old| old.overrides.clone(),
        );
        overrides.attach(&main[0], &others);

        let meters = Meters::new(
            description,
            Prepared::all(name, &meters, description.secrets()).expect(CHECKED),
            overrides,
        );
        for text in old_meters.iter().flat_map(|old| old.made.keys()) {
            meters.plan_of_limits(description, &text);
        }
        let permits = old.map_or_else(
            || (InFlight::new(0), format!("{name}/in-flight")),
            |old| old.permits.clone(),
        );
        let rule = compile(
            Arc::clone(description),
            Some(meters),
            &self.closures,
            &options.addresses,
            permits,
        )
        .expect(CHECKED);
        old.inspect(|old| link_plans(old, &rule));
        rule
    }
}

/// Links each old plan to the new plan of the same tier, key or network, for requests that are under way.
fn link_plans(old: &Rule, new: &Rule) {
    let of_tiers = old
        .tiers
        .iter()
        .filter_map(|(name, plan)| Some((*plan, new.tier(name.as_bytes())?)));
    let of_keys = old
        .description
        .overrides
        .iter()
        .filter_map(|given| match &given.target {
            Target::Key(key) => old.keys.get(key).zip(new.keys.get(key)),
            Target::Network(_) => None,
        });
    let networks = HashMap::<_, _>::from_iter(new.networks.entries().iter().copied());
    let of_networks = (old.networks.entries().iter())
        .filter_map(|(range, plan)| Some((*plan, *networks.get(range)?)));
    for (before, after) in of_tiers.chain(of_keys).chain(of_networks) {
        for limit in &old.plans[before].limits {
            (new.plans[after].limits.iter()).for_each(|next| limit.limiter.precede(&next.limiter));
        }
    }
}
