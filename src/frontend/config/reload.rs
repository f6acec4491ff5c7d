//! Putting a file into force.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Backend, Limiter, VALIDATED};
use super::{Config, ConfigError, Resource};
use crate::{Builder, Key, RateLimiter, Registry, WhenFull};

/// Keeps a [`Registry`] or a `RedisRegistry` in step with a file, and remembers what the file put there.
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
pub struct Reloader<R = Registry> {
    registry: Arc<R>,
    in_force: Mutex<InForce>,
}

type InForce = BTreeMap<String, Applied>;

struct Applied {
    resource: Resource,
    /// False if code had added the resource before a file named it.
    is_from_file: bool,
}

impl Reloader {
    /// Adds the file's new resources and [updates](RateLimiter::update) the others, which keeps
    /// their usage and their handles.
    ///
    /// Resources, overrides and key caps that the previous file had and this one lacks are
    /// removed. Those added in code stay. Resources change one after another, each key atomically.
    pub fn apply(&self, config: &Config) {
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        self.change(&mut in_force, config);
    }
}

#[cfg(feature = "redis")]
impl Reloader<crate::redis::RedisRegistry> {
    /// As `apply` in process. If the server cannot decide one of the policies, nothing changes.
    pub fn try_apply(&self, config: &Config) -> Result<(), ConfigError> {
        super::backend::on_redis::check(config)?;
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        self.change(&mut in_force, config);
        Ok(())
    }
}

impl<R: Backend> Reloader<R> {
    /// A reloader that has applied nothing yet.
    pub fn new(registry: Arc<R>) -> Self {
        let in_force = Mutex::default();
        Self { registry, in_force }
    }

    /// [Reads](Config::read) a file, [applies](Reloader::apply) it and gives its contents.
    /// On an error nothing changes.
    pub fn reload(&self, path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        // Locked first, so that of two racing calls the later reading wins.
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        let config = self.registry.read(path.as_ref())?;
        self.change(&mut in_force, &config);
        Ok(config)
    }

    fn change(&self, in_force: &mut InForce, config: &Config) {
        let mut previous = mem::take(in_force);
        for resource in config.resources() {
            let applied = self.install(resource, previous.remove(resource.id()));
            in_force.insert(resource.id.clone(), applied);
        }
        for (id, gone) in previous {
            if gone.is_from_file {
                self.registry.remove(&id);
            } else if let Some(limiter) = self.registry.find(&id) {
                withdraw(&limiter, &gone.resource, None);
            }
        }
    }

    fn install(&self, resource: &Resource, previous: Option<Applied>) -> Applied {
        let is_from_file = if let Some(limiter) = self.registry.find(resource.id()) {
            // In this order no key passes through a policy that neither file gives it.
            set_exceptions(&limiter, resource);
            limiter.change(resource.policy.clone());
            previous.is_some_and(|previous| {
                withdraw(&limiter, &previous.resource, Some(resource));
                previous.is_from_file
            })
        } else {
            let prepare = |limiter: &R::Limiter| set_exceptions(limiter, resource);
            (self.registry).add(resource.id(), resource.policy.clone(), prepare);
            true
        };
        Applied {
            resource: resource.clone(),
            is_from_file,
        }
    }
}

impl<R: fmt::Debug> fmt::Debug for Reloader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloader").field(&self.registry).finish()
    }
}

/// Sets all that a resource has beside its default policy.
fn set_exceptions(limiter: &impl Limiter, resource: &Resource) {
    for (key, policy) in resource.overrides() {
        limiter.except(key, policy);
    }
    let limiter = limiter.in_process();
    if has_cap(resource) {
        set_cap(limiter, resource.max_keys, resource.when_full);
    }
    if let Some(max_bytes) = resource.max_bytes {
        limiter.set_max_bytes(max_bytes).expect(VALIDATED);
    }
}

/// Undoes what `old` set and `new` does not.
fn withdraw(limiter: &impl Limiter, old: &Resource, new: Option<&Resource>) {
    for key in old.overrides.keys() {
        if !new.is_some_and(|new| new.overrides.contains_key(key)) {
            limiter.end_exception(key.as_key());
        }
    }
    let limiter = limiter.in_process();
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
