//! Putting a file into force.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Backend, Limiter, VALIDATED};
use super::resource::LimiterSettings;
use super::{Config, ConfigError};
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
    resource: LimiterSettings,
    /// False if code had added the resource before a file named it.
    is_from_file: bool,
}

impl Reloader {
    /// Adds the file's new resources and [updates](RateLimiter::update) the others, which keeps
    /// their usage and their handles.
    ///
    /// Resources, overrides and key caps that the previous file had and this one lacks are
    /// removed. Those added in code stay. Resources change one after another, each key atomically.
    ///
    /// Each further limit of a resource is listed by itself, such as `api/1s` beside `api`, and
    /// overrides for networks are left out. Only a gate applies those together.
    pub fn apply(&self, config: &Config) {
        self.apply_in_steps(config, || ());
    }
}

#[cfg(feature = "redis")]
impl Reloader<crate::redis::RedisRegistry> {
    /// As `apply` in process. If the server cannot decide one of the policies, nothing changes.
    pub fn try_apply(&self, config: &Config) -> Result<(), ConfigError> {
        self.check_without_gate(config)?;
        self.apply_in_steps(config, || ());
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
    /// On an error nothing changes. Several limits on one resource, or an override for a network,
    /// are errors here, as only a gate applies them.
    pub fn reload(&self, path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        // Lock before reading the file, so that of two racing calls the one that reads later wins.
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        let config = self.registry.read(path.as_ref())?;
        (self.check_without_gate(&config)).map_err(|error| error.in_file(path.as_ref()))?;
        self.change(&mut in_force, &config, || ());
        Ok(config)
    }

    #[cfg(feature = "http")]
    pub(crate) fn registry(&self) -> &R {
        &self.registry
    }

    /// Applies a file that the registry has checked. `before_changes` runs once all the file's
    /// limiters exist, and before any existing one changes.
    pub(crate) fn apply_in_steps(&self, config: &Config, before_changes: impl FnOnce()) {
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        self.change(&mut in_force, config, before_changes);
    }

    fn check_without_gate(&self, config: &Config) -> Result<(), ConfigError> {
        for resource in config.resources() {
            if let Some(feature) = resource.needs_a_gate() {
                let id = resource.id();
                let cause = format_args!(
                    "resource {id:?} has {feature}, which only a gate applies: use Gate::from_file"
                );
                return Err(ConfigError::new(cause));
            }
        }
        Backend::check(&*self.registry, config)
    }

    fn change(&self, in_force: &mut InForce, config: &Config, before_changes: impl FnOnce()) {
        let (mut previous, mut known) = (mem::take(in_force), Vec::new());
        let mut note = |resource: &LimiterSettings, is_from_file| {
            let resource = resource.clone();
            in_force.insert(
                resource.id.clone(),
                Applied {
                    resource,
                    is_from_file,
                },
            );
        };
        for resource in config
            .resources()
            .iter()
            .flat_map(|resource| &resource.limiters)
        {
            match (
                self.registry.find(&resource.id),
                previous.remove(&resource.id),
            ) {
                (Some(limiter), previous) => known.push((limiter, resource, previous)),
                (None, _) => {
                    let prepare = |limiter: &R::Limiter| set_exceptions(limiter, resource);
                    (self.registry).add(&resource.id, resource.policy.clone(), prepare);
                    note(resource, true);
                }
            }
        }
        before_changes();
        for (limiter, resource, previous) in known {
            // In this order no key passes through a policy that neither file gives it.
            set_exceptions(&limiter, resource);
            limiter.change(resource.policy.clone());
            if let Some(previous) = &previous {
                withdraw(&limiter, &previous.resource, Some(resource));
            }
            note(
                resource,
                previous.is_some_and(|previous| previous.is_from_file),
            );
        }
        for (id, gone) in previous {
            if gone.is_from_file {
                self.registry.remove(&id);
            } else if let Some(limiter) = self.registry.find(&id) {
                withdraw(&limiter, &gone.resource, None);
            }
        }
    }
}

impl<R: fmt::Debug> fmt::Debug for Reloader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloader").field(&self.registry).finish()
    }
}

/// Sets all that a resource has beside its default policy.
fn set_exceptions(limiter: &impl Limiter, resource: &LimiterSettings) {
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
fn withdraw(limiter: &impl Limiter, old: &LimiterSettings, new: Option<&LimiterSettings>) {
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

fn has_cap(resource: &LimiterSettings) -> bool {
    resource.max_keys.is_some() || resource.when_full.is_some()
}

fn set_cap(limiter: &RateLimiter, max_keys: Option<usize>, when_full: Option<WhenFull>) {
    let max_keys = max_keys.unwrap_or(Builder::DEFAULT_MAX_KEYS);
    (limiter.set_max_keys(max_keys, when_full.unwrap_or_default())).expect(VALIDATED);
}
