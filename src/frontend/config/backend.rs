//! What a reload needs of a registry and its limiters, in process or on Redis.

use super::{Config, ConfigError};
use crate::{KeyRef, Policy, RateLimiter, Registry};

pub(super) const VALIDATED: &str = "a Config has been checked for its backend";

/// Public only to bound [`Reloader`](super::Reloader). It cannot be named outside.
pub trait Backend {
    type Limiter: Limiter;

    /// Reads a file, with the custom strategies that are known here.
    fn read(&self, path: &std::path::Path) -> Result<Config, ConfigError>;

    /// Whether all the policies of a file can be decided here.
    fn check(&self, _: &Config) -> Result<(), ConfigError> {
        Ok(())
    }

    fn find(&self, id: &str) -> Option<Self::Limiter>;

    /// `prepare` runs before the resource is listed.
    fn add(&self, id: &str, policy: Policy, prepare: impl FnOnce(&Self::Limiter));

    fn remove(&self, id: &str);
}

pub trait Limiter {
    fn change(&self, policy: Policy);

    /// Sets a key's override, or exempts the key if `policy` is `None`.
    fn except(&self, key: KeyRef<'_>, policy: Option<&Policy>);

    fn end_exception(&self, key: KeyRef<'_>);

    /// The limiter that holds its keys in this process. The file's caps apply to that one.
    fn in_process(&self) -> &RateLimiter;
}

impl Backend for Registry {
    type Limiter = RateLimiter;

    fn read(&self, path: &std::path::Path) -> Result<Config, ConfigError> {
        Config::read(path, self)
    }

    fn find(&self, id: &str) -> Option<RateLimiter> {
        self.resource(id).ok()
    }

    fn add(&self, id: &str, policy: Policy, prepare: impl FnOnce(&RateLimiter)) {
        (self.add_prepared(id, RateLimiter::builder(policy), prepare)).expect(VALIDATED);
    }

    fn remove(&self, id: &str) {
        self.remove_resource(id);
    }
}

impl Limiter for RateLimiter {
    fn change(&self, policy: Policy) {
        self.update(policy);
    }

    fn except(&self, key: KeyRef<'_>, policy: Option<&Policy>) {
        match policy {
            Some(policy) => self.set_override(key, policy.clone()),
            None => self.exempt(key),
        }
    }

    fn end_exception(&self, key: KeyRef<'_>) {
        self.clear_override(key);
    }

    fn in_process(&self) -> &RateLimiter {
        self
    }
}

#[cfg(feature = "redis")]
mod on_redis {
    use super::*;
    use crate::redis::{RedisLimiter, RedisRegistry};

    impl Backend for RedisRegistry {
        type Limiter = RedisLimiter;

        fn read(&self, path: &std::path::Path) -> Result<Config, ConfigError> {
            Config::read(path, &Registry::new())
        }

        fn check(&self, config: &Config) -> Result<(), ConfigError> {
            config.resources().iter().try_for_each(|resource| {
                (resource.all_policies().try_for_each(Self::accepts)).map_err(|cause| {
                    ConfigError::new(format_args!("resource {:?}: {cause}", resource.id()))
                })
            })
        }

        fn find(&self, id: &str) -> Option<RedisLimiter> {
            self.resource(id).ok()
        }

        fn add(&self, id: &str, policy: Policy, prepare: impl FnOnce(&RedisLimiter)) {
            self.add_prepared(id, policy, prepare).expect(VALIDATED);
        }

        fn remove(&self, id: &str) {
            self.remove_resource(id);
        }
    }

    impl Limiter for RedisLimiter {
        fn change(&self, policy: Policy) {
            self.update(policy).expect(VALIDATED);
        }

        fn except(&self, key: KeyRef<'_>, policy: Option<&Policy>) {
            match policy {
                Some(policy) => self.set_override(key, policy.clone()).expect(VALIDATED),
                None => self.exempt(key),
            }
        }

        fn end_exception(&self, key: KeyRef<'_>) {
            self.clear_override(key);
        }

        fn in_process(&self) -> &RateLimiter {
            self.fallback()
        }
    }
}
