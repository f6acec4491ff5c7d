//! Putting a file into force.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Config, ConfigError, Resource};
use crate::{Builder, RateLimiter, Registry, WhenFull};

const VALIDATED: &str = "a Config holds no blank id and no cap of 0";

/// Keeps a registry in step with a file, and remembers what the file put there.
///
/// Keep one for as long as the file may change. It starts no thread: call it on a signal, on a
/// timer or from a file watcher.
///
/// ```no_run
/// use ringlimit::Registry;
/// use ringlimit::config::Reloader;
/// use std::sync::Arc;
///
/// let registry = Arc::new(Registry::new());
/// let reloader = Reloader::new(Arc::clone(&registry));
/// reloader.reload("limits.toml")?;
///
/// // Later: a bad file leaves the last good one in force.
/// if let Err(error) = reloader.reload("limits.toml") {
///     eprintln!("{error}");
/// }
/// # Ok::<(), ringlimit::config::ConfigError>(())
/// ```
pub struct Reloader {
    registry: Arc<Registry>,
    in_force: Mutex<InForce>,
}

type InForce = BTreeMap<String, Applied>;

struct Applied {
    resource: Resource,
    /// False if code had added the resource before a file named it.
    is_from_file: bool,
}

impl Reloader {
    /// A reloader that has applied nothing yet.
    pub fn new(registry: Arc<Registry>) -> Self {
        let in_force = Mutex::default();
        Self { registry, in_force }
    }

    /// [Reads](Config::read) a file, [applies](Self::apply) it and gives its contents.
    /// On an error nothing changes.
    pub fn reload(&self, path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        // Locked first, so that of two racing calls the later reading wins.
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        let config = Config::read(path, &self.registry)?;
        self.change(&mut in_force, &config);
        Ok(config)
    }

    /// Adds the file's new resources and [updates](RateLimiter::update) the others, which keeps
    /// their usage and their handles.
    ///
    /// Resources, overrides and key caps that the previous file had and this one lacks are
    /// removed. Those added in code stay. Resources change one after another, each key atomically.
    pub fn apply(&self, config: &Config) {
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        self.change(&mut in_force, config);
    }

    fn change(&self, in_force: &mut InForce, config: &Config) {
        let mut previous = mem::take(in_force);
        for resource in config.resources() {
            let applied = self.install(resource, previous.remove(resource.id()));
            in_force.insert(resource.id.clone(), applied);
        }
        for (id, gone) in previous {
            if gone.is_from_file {
                self.registry.remove_resource(&id);
            } else if let Ok(limiter) = self.registry.resource(&id) {
                withdraw(&limiter, &gone.resource, None);
            }
        }
    }

    fn install(&self, resource: &Resource, previous: Option<Applied>) -> Applied {
        let is_from_file = if let Ok(limiter) = self.registry.resource(resource.id()) {
            // In this order no key passes through a policy that neither file gives it.
            set_exceptions(&limiter, resource);
            limiter.update(resource.policy.clone());
            previous.is_some_and(|previous| {
                withdraw(&limiter, &previous.resource, Some(resource));
                previous.is_from_file
            })
        } else {
            let settings = RateLimiter::builder(resource.policy.clone());
            let prepare = |limiter: &RateLimiter| set_exceptions(limiter, resource);
            (self.registry.add_prepared(resource.id(), settings, prepare)).expect(VALIDATED);
            true
        };
        Applied {
            resource: resource.clone(),
            is_from_file,
        }
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloader").field(&self.registry).finish()
    }
}

/// Sets all that a resource has beside its default policy.
fn set_exceptions(limiter: &RateLimiter, resource: &Resource) {
    for (key, policy) in resource.overrides() {
        match policy {
            Some(policy) => limiter.set_override(key, policy.clone()),
            None => limiter.exempt(key),
        }
    }
    if has_cap(resource) {
        set_cap(limiter, resource.max_keys, resource.when_full);
    }
    if let Some(max_bytes) = resource.max_bytes {
        limiter.set_max_bytes(max_bytes).expect(VALIDATED);
    }
}

/// Undoes what `old` set and `new` does not.
fn withdraw(limiter: &RateLimiter, old: &Resource, new: Option<&Resource>) {
    for key in old.overrides.keys() {
        if !new.is_some_and(|new| new.overrides.contains_key(key)) {
            limiter.clear_override(key);
        }
    }
    if has_cap(old) && !new.is_some_and(has_cap) {
        set_cap(limiter, None, None);
    }
    if old.max_bytes.is_some() && new.is_none_or(|new| new.max_bytes.is_none()) {
        (limiter.set_max_bytes(Builder::DEFAULT_MAX_BYTES)).expect(VALIDATED);
    }
}

fn has_cap(resource: &Resource) -> bool {
    resource.max_keys.is_some() || resource.when_full.is_some()
}

fn set_cap(limiter: &RateLimiter, max_keys: Option<usize>, when_full: Option<WhenFull>) {
    let max_keys = max_keys.unwrap_or(Builder::DEFAULT_MAX_KEYS);
    (limiter.set_max_keys(max_keys, when_full.unwrap_or_default())).expect(VALIDATED);
}
