//! Putting a file into force.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::resource::WantedLimiter;
use super::{Config, ConfigError};
#[cfg(doc)]
use crate::RateLimiter;
use crate::backend::{Backend, EitherRegistry, Engine};
use crate::rules::description::Caps;
use crate::{Key, OwnedKey, Registry};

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
    /// What the file in force has put under each id.
    applied: Mutex<BTreeMap<String, Applied>>,
}

#[derive(Default)]
struct Applied {
    overridden: BTreeSet<OwnedKey>,
    caps: Caps,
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
        self.change(&mut self.applied(), config);
    }
}

#[cfg(feature = "redis")]
impl Reloader<crate::redis::RedisRegistry> {
    /// As `apply` in process. If the server cannot decide one of the policies, nothing changes.
    pub fn try_apply(&self, config: &Config) -> Result<(), ConfigError> {
        self.check_without_gate(config)?;
        self.change(&mut self.applied(), config);
        Ok(())
    }
}

impl<R: EitherRegistry> Reloader<R> {
    /// A reloader that has applied nothing yet.
    pub fn new(registry: Arc<R>) -> Self {
        let applied = Mutex::default();
        Self { registry, applied }
    }

    /// [Reads](Config::read) a file, [applies](Reloader::apply) it and gives its contents.
    /// On an error nothing changes. Several limits on one resource, or an override for a network,
    /// are errors here, as only a gate applies them.
    pub fn reload(&self, path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        // Lock before reading the file, so that of two racing calls the one that reads later wins.
        let mut applied = self.applied();
        let config = Config::read(path, &self.backend().strategies())?;
        self.check_without_gate(&config)?;
        self.change(&mut applied, &config);
        Ok(config)
    }

    fn backend(&self) -> Backend {
        Arc::clone(&self.registry).into_backend()
    }

    fn applied(&self) -> MutexGuard<'_, BTreeMap<String, Applied>> {
        self.applied.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_without_gate(&self, config: &Config) -> Result<(), ConfigError> {
        for resource in config.resources() {
            if let Some(feature) = resource.needs_a_gate() {
                let id = resource.id();
                let cause = format_args!(
                    "resource {id:?} has {feature}, which only a gate applies: use Gate::from_file"
                );
                return Err(config.locate(ConfigError::new(cause)));
            }
        }
        config.check_for(&self.backend())
    }

    fn change(&self, applied: &mut BTreeMap<String, Applied>, config: &Config) {
        let (backend, mut earlier) = (self.backend(), mem::take(applied));
        for resource in config.resources() {
            for WantedLimiter {
                id,
                policy,
                overrides,
            } in resource.listed()
            {
                let (old, found) = (earlier.remove(&id).unwrap_or_default(), backend.find(&id));
                let new = Applied {
                    overridden: overrides
                        .iter()
                        .map(|(key, _)| OwnedKey::new(key))
                        .collect(),
                    caps: resource.rule.caps,
                    is_from_file: old.is_from_file || found.is_none(),
                };
                let prepare = |limiter: &Engine| {
                    overrides
                        .iter()
                        .for_each(|&(key, policy)| limiter.set_override(key, policy));
                    limiter.set_caps(new.caps, Caps::default());
                };
                match found {
                    // In this order no key passes through a policy that neither file gives it.
                    Some(limiter) => {
                        prepare(&limiter);
                        limiter.update(policy.clone());
                        withdraw(&limiter, &old, &new);
                    }
                    None => backend.add(&id, policy.clone(), prepare),
                }
                applied.insert(id, new);
            }
        }
        for (id, gone) in earlier {
            if gone.is_from_file {
                backend.remove(&id);
            } else if let Some(limiter) = backend.find(&id) {
                withdraw(&limiter, &gone, &Applied::default());
            }
        }
    }
}

impl<R: fmt::Debug> fmt::Debug for Reloader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloader").field(&self.registry).finish()
    }
}

/// Undoes what `old` set and `new` does not.
fn withdraw(limiter: &Engine, old: &Applied, new: &Applied) {
    (old.overridden.difference(&new.overridden))
        .for_each(|key| limiter.clear_override(key.as_key()));
    limiter.set_caps(new.caps, old.caps);
}
