//! Either kind of limiter.

use std::net::IpAddr;

use super::address::Client;
#[cfg(feature = "redis")]
use crate::redis::RedisLimiter;
use crate::{Policy, RateLimiter};

/// A limiter that a gate can ask. It converts from a [`RateLimiter`] and, with feature `redis`,
/// from a `RedisLimiter`.
#[derive(Clone, Debug)]
pub struct Engine(pub(super) Backend);

#[derive(Clone, Debug)]
pub(super) enum Backend {
    Local(RateLimiter),
    #[cfg(feature = "redis")]
    Redis(RedisLimiter),
}

impl Engine {
    /// The limiter, if it decides in this process.
    #[inline(always)]
    pub(super) fn local(&self) -> Option<&RateLimiter> {
        match &self.0 {
            Backend::Local(limiter) => Some(limiter),
            #[cfg(feature = "redis")]
            Backend::Redis(_) => None,
        }
    }

    pub(super) fn key_of(&self, client: Client) -> IpAddr {
        match &self.0 {
            Backend::Local(limiter) => client.key_in(limiter),
            #[cfg(feature = "redis")]
            Backend::Redis(limiter) => client.key_given(|address| limiter.has_override(address)),
        }
    }

    pub(super) fn name(&self) -> &str {
        match &self.0 {
            Backend::Local(limiter) => limiter.name(),
            #[cfg(feature = "redis")]
            Backend::Redis(limiter) => limiter.name(),
        }
    }

    pub(super) fn policy(&self) -> Policy {
        match &self.0 {
            Backend::Local(limiter) => limiter.policy(),
            #[cfg(feature = "redis")]
            Backend::Redis(limiter) => limiter.policy(),
        }
    }
}

impl From<RateLimiter> for Engine {
    fn from(limiter: RateLimiter) -> Self {
        Self(Backend::Local(limiter))
    }
}

#[cfg(feature = "redis")]
impl From<RedisLimiter> for Engine {
    fn from(limiter: RedisLimiter) -> Self {
        Self(Backend::Redis(limiter))
    }
}
