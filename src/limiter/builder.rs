//! A limiter's settings other than its policy.

use std::sync::Arc;

use super::RateLimiter;
use super::shared::Shared;
use super::stats::Counters;
use crate::model::error::Error;
use crate::model::policy::Policy;
use crate::store::rules::unique_id;
use crate::store::{Store, WhenFull};

pub(super) fn valid_cap(max_keys: usize) -> Result<usize, Error> {
    (max_keys != 0)
        .then_some(max_keys)
        .ok_or(Error::ZeroMaxKeys)
}

/// Settings for a [`RateLimiter`], from [`RateLimiter::builder`].
///
/// ```
/// use ringlimit::{Denial, Policy, RateLimiter};
///
/// let policy = Policy::parse("token-bucket", "10/1m")?;
/// let limiter = RateLimiter::builder(policy).name("login").max_keys(1).build()?;
/// assert!(limiter.check("alice").is_allowed());
/// assert_eq!(limiter.check("bob").denial(), Some(Denial::KeyCapReached));
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    policy: Policy,
    name: Box<str>,
    max_keys: usize,
    when_full: WhenFull,
}

impl Builder {
    /// The key cap unless another is set: 2^24.
    pub const DEFAULT_MAX_KEYS: usize = 1 << 24;

    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            name: "default".into(),
            max_keys: Self::DEFAULT_MAX_KEYS,
            when_full: WhenFull::default(),
        }
    }

    /// The name under which group decisions, headers and metrics report this limit.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// The most keys to hold, 2^24 by default. At the cap, expired keys make room first and
    /// known keys stay exact.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// What a new key gets at the cap. It is denied by default.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = when_full;
        self
    }

    /// The limiter, or [`Error::ZeroMaxKeys`].
    pub fn build(self) -> Result<RateLimiter, Error> {
        valid_cap(self.max_keys)?;
        Ok(self.finish())
    }

    pub(super) fn finish(self) -> RateLimiter {
        RateLimiter {
            shared: Arc::new(Shared {
                store: Store::new(self.policy, self.max_keys, self.when_full),
                counters: Counters::default(),
                name: self.name,
                id: unique_id(),
            }),
            _lease: None,
        }
    }
}
