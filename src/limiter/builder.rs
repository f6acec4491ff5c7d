//! A limiter's settings other than its policy.

use std::sync::Arc;

use super::RateLimiter;
use super::shared::LimiterCore;
use super::stats::Counters;
use crate::model::error::Error;
use crate::model::id::unique_id;
use crate::model::manual_clock::ManualClock;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::{Budget, Store, WhenFull};

pub(super) fn not_zero(cap: usize, otherwise: Error) -> Result<usize, Error> {
    (cap != 0).then_some(cap).ok_or(otherwise)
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
    max_bytes: usize,
    when_full: WhenFull,
    clock: Option<ManualClock>,
}

impl Builder {
    /// The key cap unless another is set: 2^24.
    pub const DEFAULT_MAX_KEYS: usize = 1 << 24;

    /// The byte budget unless another is set: 2 GiB.
    pub const DEFAULT_MAX_BYTES: usize = 1 << 31;

    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            name: "default".into(),
            max_keys: Self::DEFAULT_MAX_KEYS,
            max_bytes: Self::DEFAULT_MAX_BYTES,
            when_full: WhenFull::default(),
            clock: None,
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

    /// The most memory for keys and their states, 2 GiB by default. Past it, new keys are treated
    /// as at the [key cap](Self::max_keys). Logs stop growing: their keys never get more than their
    /// limits, but get quota back a little late.
    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// What a new key gets at the cap. It is denied by default.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = when_full;
        self
    }

    /// A clock in place of the live one, for tests. Call [`RateLimiter::sweep`] to evict idle keys then.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// The limiter, or [`Error::ZeroMaxKeys`] or [`Error::ZeroMaxBytes`].
    pub fn build(self) -> Result<RateLimiter, Error> {
        self.validate()?;
        Ok(self.finish())
    }

    /// Resets an existing limiter to what [`build`](Self::build) would give, apart from its name.
    /// All its handles see the change. `prepare` runs before the policy changes.
    pub(crate) fn rebuild(
        self,
        limiter: &RateLimiter,
        prepare: impl FnOnce(&RateLimiter),
    ) -> Result<(), Error> {
        self.validate()?;
        let LimiterCore {
            store, counters, ..
        } = &*limiter.shared;
        if store.clock != self.clock {
            return Err(Error::OtherClock(limiter.name().to_owned()));
        }
        store.budget.set_max_keys(self.max_keys, self.when_full);
        store.budget.set_max_bytes(self.max_bytes);
        for key in store.overridden() {
            store.set_override(&key, None, When::Live);
        }
        prepare(limiter);
        limiter.shared.replace(&self.policy);
        counters.restart(store);
        Ok(())
    }

    pub(super) fn finish(self) -> RateLimiter {
        let budget = Budget::new(self.max_keys, self.max_bytes, self.when_full);
        RateLimiter {
            shared: Arc::new(LimiterCore {
                store: Store::new(self.policy, budget, self.clock),
                counters: Counters::new(),
                queues: Default::default(),
                name: super::Name::new(self.name),
                id: unique_id(),
                #[cfg(feature = "http")]
                resource: Default::default(),
            }),
            _lease: None,
        }
    }

    fn validate(&self) -> Result<(), Error> {
        not_zero(self.max_keys, Error::ZeroMaxKeys)?;
        not_zero(self.max_bytes, Error::ZeroMaxBytes).map(drop)
    }
}

#[cfg(feature = "http")]
impl RateLimiter {
    /// A new limiter with the same clock and caps.
    pub(crate) fn sibling(&self, name: &str, policy: Policy) -> Self {
        let store = &self.shared.store;
        let builder =
            (store.clock.iter().cloned()).fold(Self::builder(policy).name(name), Builder::clock);
        let sibling = builder.finish();
        sibling.shared.store.budget.take_caps_of(&store.budget);
        sibling
    }
}
