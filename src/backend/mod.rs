//! The one interface to "in process or on Redis". An [`Engine`] is a limiter of either kind, and a
//! [`Backend`] is a registry of either kind.

#[cfg(feature = "http")]
mod meters;
#[cfg(feature = "http")]
mod operator;
#[cfg(feature = "config")]
mod registry;

use std::fmt;

#[cfg(feature = "http")]
pub(crate) use self::meters::{Limiter, Meter, Prepared};
#[cfg(feature = "http")]
pub(crate) use self::operator::{Overrides, Unavailable};
#[cfg(feature = "config")]
pub use self::registry::{Backend, EitherRegistry};
#[cfg(feature = "redis")]
use crate::redis::RedisLimiter;
use crate::{Policy, RateLimiter};

/// A limiter that a gate can ask. It converts from a [`RateLimiter`] and, with feature `redis`,
/// from a `RedisLimiter`.
#[derive(Clone)]
pub struct Engine(pub(crate) EngineKind);

#[derive(Clone)]
pub(crate) enum EngineKind {
    Local(RateLimiter),
    #[cfg(feature = "redis")]
    Redis(RedisLimiter),
}

/// Evaluates an expression that suits both kinds of limiter.
macro_rules! on_either {
    ($engine:expr, $limiter:ident => $expression:expr) => {
        match &$engine.0 {
            $crate::backend::EngineKind::Local($limiter) => $expression,
            #[cfg(feature = "redis")]
            $crate::backend::EngineKind::Redis($limiter) => $expression,
        }
    };
}
#[cfg(feature = "config")]
use on_either;

impl Engine {
    #[inline(always)]
    pub(crate) fn name(&self) -> &str {
        on_either!(self, limiter => limiter.name())
    }

    /// The policy that it applies to keys with no override.
    pub(crate) fn policy(&self) -> Policy {
        on_either!(self, limiter => limiter.policy())
    }
}

#[cfg(feature = "http")]
impl Engine {
    #[inline(always)]
    pub(crate) fn is_local(&self) -> bool {
        self.local().is_some()
    }

    #[inline(always)]
    pub(crate) fn local(&self) -> Option<&RateLimiter> {
        match &self.0 {
            EngineKind::Local(limiter) => Some(limiter),
            #[cfg(feature = "redis")]
            EngineKind::Redis(_) => None,
        }
    }

    /// A number that nothing else in the process has.
    #[inline(always)]
    pub(crate) fn id(&self) -> u64 {
        on_either!(self, limiter => limiter.id())
    }

    #[inline(always)]
    pub(crate) fn count(&self, decision: &crate::Decision) {
        on_either!(self, limiter => limiter.count(decision));
    }

    pub(crate) fn queue(&self, key: crate::KeyRef<'_>) -> crate::limiter::Queue<'_> {
        on_either!(self, limiter => limiter.queue(key))
    }

    /// The policy of the key's override on this limiter, or `Some(None)` for an exemption.
    #[inline]
    pub(crate) fn override_of(&self, key: crate::KeyRef<'_>) -> Option<Option<Policy>> {
        match &self.0 {
            EngineKind::Local(limiter) => limiter
                .store()
                .override_of(|| limiter.store().hasher.hash(&key)),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => limiter.override_of(key),
        }
    }

    /// Whether the two are different limiters on Redis that count on the same keys.
    pub(crate) fn shares_keys_with(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            #[cfg(feature = "redis")]
            (EngineKind::Redis(own), EngineKind::Redis(other)) => own.shares_keys_with(other),
            _ => false,
        }
    }
}

impl From<RateLimiter> for Engine {
    fn from(limiter: RateLimiter) -> Self {
        Self(EngineKind::Local(limiter))
    }
}

#[cfg(feature = "redis")]
impl From<RedisLimiter> for Engine {
    fn from(limiter: RedisLimiter) -> Self {
        Self(EngineKind::Redis(limiter))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("name", &self.name())
            .field("policy", &self.policy())
            .finish()
    }
}
