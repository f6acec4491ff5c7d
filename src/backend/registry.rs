//! What putting a file into force needs of a registry and its limiters.

use std::sync::Arc;

use super::{Engine, EngineKind};
#[cfg(feature = "redis")]
use crate::redis::RedisRegistry;
use crate::rules::description::Caps;
use crate::{Builder, KeyRef, Policy, RateLimiter, Registry};

const CHECKED: &str = "a file has been checked for its backend";

/// Public only for [`EitherRegistry`]. It cannot be named outside.
#[derive(Clone, Debug)]
pub enum Backend {
    Local(Arc<Registry>),
    #[cfg(feature = "redis")]
    Redis(Arc<RedisRegistry>),
}

/// Public only to bound a `Reloader`. It cannot be named outside.
pub trait EitherRegistry {
    fn into_backend(self: Arc<Self>) -> Backend;
}

impl EitherRegistry for Registry {
    fn into_backend(self: Arc<Self>) -> Backend {
        Backend::Local(self)
    }
}

#[cfg(feature = "redis")]
impl EitherRegistry for RedisRegistry {
    fn into_backend(self: Arc<Self>) -> Backend {
        Backend::Redis(self)
    }
}

impl Backend {
    /// A registry that knows the custom strategies which can run here.
    pub(crate) fn strategies(&self) -> Arc<Registry> {
        match self {
            Self::Local(registry) => Arc::clone(registry),
            #[cfg(feature = "redis")]
            Self::Redis(_) => Arc::default(),
        }
    }

    /// Whether a policy can be decided here.
    pub(crate) fn accepts(&self, _policy: &Policy) -> Result<(), String> {
        match self {
            Self::Local(_) => Ok(()),
            #[cfg(feature = "redis")]
            Self::Redis(_) => RedisRegistry::accepts(_policy).map_err(|error| error.to_string()),
        }
    }

    pub(crate) fn find(&self, id: &str) -> Option<Engine> {
        match self {
            Self::Local(registry) => registry.resource_if_any(id).map(Into::into),
            #[cfg(feature = "redis")]
            Self::Redis(registry) => registry.resource(id).ok().map(Into::into),
        }
    }

    /// Adds a limiter, whose policy the backend must [accept](Self::accepts). `prepare` runs before the
    /// policy is in force.
    pub(crate) fn add(&self, id: &str, policy: Policy, prepare: impl FnOnce(&Engine)) {
        match self {
            Self::Local(registry) => {
                (registry.add_prepared(id, RateLimiter::builder(policy), |limiter| {
                    prepare(&limiter.clone().into())
                }))
                .expect(CHECKED)
            }
            #[cfg(feature = "redis")]
            Self::Redis(registry) => (registry
                .add_prepared(id, policy, |limiter| prepare(&limiter.clone().into())))
            .expect(CHECKED),
        }
    }

    pub(crate) fn remove(&self, id: &str) {
        match self {
            Self::Local(registry) => registry.remove_resource(id),
            #[cfg(feature = "redis")]
            Self::Redis(registry) => registry.remove_resource(id),
        };
    }

    /// Lists limiters of this registry under other ids.
    #[cfg(feature = "http")]
    pub(crate) fn rename(&self, moves: &[(&Engine, &str)]) {
        macro_rules! of_kind {
            ($kind:ident) => {
                &Vec::from_iter(moves.iter().filter_map(|&(engine, id)| match &engine.0 {
                    EngineKind::$kind(limiter) => Some((limiter, id)),
                    #[cfg(feature = "redis")]
                    _ => None,
                }))
            };
        }
        match self {
            _ if moves.is_empty() => {}
            Self::Local(registry) => registry.rename(of_kind!(Local)),
            #[cfg(feature = "redis")]
            Self::Redis(registry) => registry.rename(of_kind!(Redis)),
        }
    }

    /// With `None`, the limiter uses its store's setting for an outage.
    #[cfg(feature = "http")]
    pub(crate) fn set_when_down(
        &self,
        _engine: &Engine,
        _when_down: Option<crate::model::when_down::WhenDown>,
    ) {
        #[cfg(feature = "redis")]
        if let (Self::Redis(registry), EngineKind::Redis(limiter)) = (self, &_engine.0) {
            limiter.set_when_down(_when_down.unwrap_or(registry.when_down()));
        }
    }
}

/// These methods take only policies that the backend [accepts](Backend::accepts).
impl Engine {
    pub(crate) fn update(&self, policy: Policy) {
        match &self.0 {
            EngineKind::Local(limiter) => limiter.update(policy),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => limiter.update(policy).expect(CHECKED),
        }
    }

    /// Sets a key's override, or exempts the key if `policy` is `None`.
    pub(crate) fn set_override(&self, key: KeyRef<'_>, policy: Option<&Policy>) {
        match (&self.0, policy.cloned()) {
            (_, None) => super::on_either!(self, limiter => limiter.exempt(key)),
            (EngineKind::Local(limiter), Some(policy)) => limiter.set_override(key, policy),
            #[cfg(feature = "redis")]
            (EngineKind::Redis(limiter), Some(policy)) => {
                limiter.set_override(key, policy).expect(CHECKED)
            }
        }
    }

    pub(crate) fn clear_override(&self, key: KeyRef<'_>) {
        super::on_either!(self, limiter => limiter.clear_override(key));
    }

    /// Sets the caps of a file, and restores the default of each that only the earlier file set.
    pub(crate) fn set_caps(&self, caps: Caps, earlier: Caps) {
        let has_key_cap = |caps: Caps| caps.max_keys.is_some() || caps.when_full.is_some();
        let keys = (has_key_cap(caps) || has_key_cap(earlier)).then(|| {
            (
                caps.max_keys.unwrap_or(Builder::DEFAULT_MAX_KEYS),
                caps.when_full.unwrap_or_default(),
            )
        });
        let bytes = caps
            .max_bytes
            .or(earlier.max_bytes.map(|_| Builder::DEFAULT_MAX_BYTES));
        match &self.0 {
            EngineKind::Local(limiter) => {
                keys.inspect(|&(most, when_full)| {
                    limiter.set_max_keys(most, when_full).expect(CHECKED)
                });
                bytes.inspect(|&most| limiter.set_max_bytes(most).expect(CHECKED));
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => limiter.set_caps(keys, bytes),
        }
    }
}
