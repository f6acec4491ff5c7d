//! Either kind of limiter, with the policy that a gate asks it to apply.

use std::fmt;

use crate::limiter::{Queue, Tier};
#[cfg(feature = "redis")]
use crate::redis::{PreparedPolicy, RedisLimiter};
use crate::{Decision, KeyRef, Policy, RateLimiter};

/// A limiter that a gate can ask. It converts from a [`RateLimiter`] and, with feature `redis`,
/// from a `RedisLimiter`.
#[derive(Clone)]
pub struct Engine(pub(super) EngineKind);

#[derive(Clone)]
pub(super) enum EngineKind {
    Local(RateLimiter, Option<Tier>),
    #[cfg(feature = "redis")]
    Redis(std::sync::Arc<OnRedis>),
}

#[cfg(feature = "redis")]
#[derive(Clone)]
pub(super) struct OnRedis {
    /// The limiter that has the statistics, the overrides and the waiters.
    pub(super) own: RedisLimiter,
    /// The limiter that decides. For a tier it is another one with the same name, which has its own
    /// share for an outage.
    pub(super) deciding: RedisLimiter,
    pub(super) policy: Option<PreparedPolicy>,
}

/// Calls a method that both kinds of limiter have.
macro_rules! on_limiter {
    ($engine:expr, $($call:tt)*) => {
        match &$engine.0 {
            EngineKind::Local(limiter, _) => limiter.$($call)*,
            #[cfg(feature = "redis")]
            EngineKind::Redis(redis) => redis.own.$($call)*,
        }
    };
}

impl Engine {
    #[inline(always)]
    pub(super) fn is_local(&self) -> bool {
        matches!(self.0, EngineKind::Local(..))
    }

    #[inline(always)]
    pub(super) fn name(&self) -> &str {
        on_limiter!(self, name())
    }

    /// A number that nothing else in the process has.
    #[inline(always)]
    pub(super) fn id(&self) -> u64 {
        on_limiter!(self, id())
    }

    #[inline(always)]
    pub(super) fn count(&self, decision: &Decision) {
        on_limiter!(self, count(decision));
    }

    pub(super) fn queue(&self, key: KeyRef<'_>) -> Queue<'_> {
        on_limiter!(self, queue(key))
    }

    #[inline]
    pub(super) fn has_override(&self, key: KeyRef<'_>) -> bool {
        on_limiter!(self, has_override(key))
    }

    /// The policy of the key's override, or `Some(None)` for an exemption.
    pub(super) fn override_of(&self, key: KeyRef<'_>) -> Option<Option<Policy>> {
        on_limiter!(self, override_of(key))
    }

    /// The policy that it applies to keys with no override.
    pub(super) fn policy(&self) -> Policy {
        match &self.0 {
            EngineKind::Local(limiter, tier) => {
                (tier.as_ref().and_then(Tier::policy).cloned()).unwrap_or_else(|| limiter.policy())
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(redis) => match &redis.policy {
                Some(prepared) => prepared.policy().clone(),
                None => redis.deciding.policy(),
            },
        }
    }

    pub(super) fn update(&self, policy: Policy) -> Result<(), String> {
        match &self.0 {
            EngineKind::Local(limiter, _) => limiter.update(policy),
            #[cfg(feature = "redis")]
            EngineKind::Redis(redis) => redis
                .own
                .update(policy)
                .map_err(|error| error.to_string())?,
        }
        Ok(())
    }

    /// The same limiter under another policy, which takes the place of any override.
    pub(super) fn tier(&self, policy: Policy) -> Result<Self, String> {
        Ok(Self(match &self.0 {
            EngineKind::Local(limiter, _) => {
                EngineKind::Local(limiter.clone(), Some(limiter.tier(policy)))
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(redis) => {
                let deciding = redis.own.tier(policy).map_err(|error| error.to_string())?;
                let (own, policy) = (redis.own.clone(), None);
                EngineKind::Redis(
                    OnRedis {
                        own,
                        deciding,
                        policy,
                    }
                    .into(),
                )
            }
        }))
    }

    /// As [`tier`](Self::tier), for brief use. It is cheap to make, but during an outage of Redis
    /// it has the limiter's own share.
    pub(super) fn pinned(&self, policy: Policy) -> Result<Self, String> {
        Ok(Self(match &self.0 {
            EngineKind::Local(limiter, _) => {
                EngineKind::Local(limiter.clone(), Some(limiter.brief_tier(policy)))
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(redis) => {
                let policy = Some(
                    redis
                        .own
                        .prepare(policy)
                        .map_err(|error| error.to_string())?,
                );
                EngineKind::Redis(
                    OnRedis {
                        policy,
                        ..OnRedis::clone(redis)
                    }
                    .into(),
                )
            }
        }))
    }

    /// Whether the two are different limiters on Redis that count on the same keys.
    pub(super) fn shares_keys_with(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            #[cfg(feature = "redis")]
            (EngineKind::Redis(own), EngineKind::Redis(other)) => {
                own.own.shares_keys_with(&other.own)
            }
            _ => false,
        }
    }
}

impl From<RateLimiter> for Engine {
    fn from(limiter: RateLimiter) -> Self {
        Self(EngineKind::Local(limiter, None))
    }
}

#[cfg(feature = "redis")]
impl From<RedisLimiter> for Engine {
    fn from(own: RedisLimiter) -> Self {
        let (deciding, policy) = (own.clone(), None);
        Self(EngineKind::Redis(
            OnRedis {
                own,
                deciding,
                policy,
            }
            .into(),
        ))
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
