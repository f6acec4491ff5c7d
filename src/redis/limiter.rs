//! The public limiter.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::claim::{Intent, RedisClaim};
use super::error::Error;
use super::keys::UserKey;
use super::request::decide;
use super::shared::RedisCore;
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::store::Override;

#[cfg(doc)]
use super::{RedisStore, WhenDown};

/// The server stores a time in six bytes.
const TIME_SPAN: Duration = Duration::from_millis(1 << 48);

/// Limits each key by one [`Policy`], together with every limiter of the same name on the same
/// server. It comes from [`RedisStore::limiter`].
///
/// Clones are handles to the same limiter. Its futures need a Tokio runtime with timers and I/O.
/// Dropping one does not take back a charge that is already on its way.
#[derive(Clone)]
pub struct RedisLimiter {
    pub(super) shared: Arc<RedisCore>,
    /// The caller's time in milliseconds, if the server's is not to be used.
    pub(super) at: Option<u64>,
}

impl RedisLimiter {
    /// Decides one request, and records it if it passes. If the server does not decide it in time,
    /// the decision [is degraded](Decision::is_degraded). In an outage it follows [`WhenDown`].
    pub async fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1).await
    }

    /// Decides a request that costs `cost` units. A cost of 0 passes and stores nothing.
    pub async fn check_n(&self, key: impl Key, cost: u32) -> Decision {
        let key = UserKey::new(key.as_key());
        decide(&key, &[self.claim(cost)], Intent::Charge(&mut [])).await[0]
    }

    /// Whether one request would pass now. It always asks the server. Nothing is spent, so
    /// [`remaining`](Decision::remaining) is what the key has before that request.
    pub async fn peek(&self, key: impl Key) -> Decision {
        let key = UserKey::new(key.as_key());
        decide(&key, &[self.claim(1)], Intent::Peek).await[0]
    }

    /// Forgets a key's usage, and says whether the server had any state for it. Other replicas
    /// see the reset within a second.
    ///
    /// [`Error::Unavailable`] says that the server did not answer.
    pub async fn reset(&self, key: impl Key) -> Result<bool, Error> {
        let key = UserKey::new(key.as_key());
        let had_state = self
            .shared
            .reset(&key, self.shared.policies.rules(&key), self.at)
            .await?;
        self.shared.forget(&key, self.at);
        Ok(had_state)
    }

    /// Changes the policy of this limiter and its clones, and keeps usage as
    /// [`RateLimiter::update`](crate::RateLimiter::update) does. If the window or a bucket's rate
    /// changes, a task asks the server to convert the keys that this limiter has seen. Any other key
    /// converts at its next request. The errors are those of [`RedisStore::limiter`].
    pub fn update(&self, policy: Policy) -> Result<(), Error> {
        self.shared.update(policy, self.at)
    }

    /// Gives one key a policy of its own in this limiter and its clones, as
    /// [`RateLimiter::set_override`](crate::RateLimiter::set_override) does. Like the policy, each
    /// process sets it for itself. The errors are those of [`RedisStore::limiter`].
    pub fn set_override(&self, key: impl Key, policy: Policy) -> Result<(), Error> {
        (self.shared).set_override(
            UserKey::new(key.as_key()),
            Some(Override::Policy(policy)),
            self.at,
        )
    }

    /// Lets every request of one key through with no call to the server. Its usage is forgotten.
    pub fn exempt(&self, key: impl Key) {
        self.set_exemption(key, Some(Override::Exempt));
    }

    /// Ends a key's override or exemption. Its usage carries over as in [`update`](Self::update).
    pub fn clear_override(&self, key: impl Key) {
        self.set_exemption(key, None);
    }

    fn set_exemption(&self, key: impl Key, wanted: Option<Override>) {
        let changed = (self.shared).set_override(UserKey::new(key.as_key()), wanted, self.at);
        changed.expect("the default policy has been accepted before");
    }

    /// A handle that works at the caller's time, floored to milliseconds, and not on the
    /// server's clock. It is meant for tests and replays, and remembers no denials.
    ///
    /// Keys still expire in real time, so the caller's time may fall behind it by a minute at most. A
    /// time past 2^48 ms is an error.
    pub fn at(&self, time: Duration) -> Result<Self, Error> {
        if time >= TIME_SPAN {
            return Err(Error::TimeOutOfRange(time));
        }
        Ok(Self {
            shared: Arc::clone(&self.shared),
            at: Some(time.as_millis() as u64),
        })
    }

    /// The policy that this limiter applies.
    pub fn policy(&self) -> Policy {
        self.shared.policies.default.load().policy.clone()
    }

    /// The name of the resource.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Caps the keys and bytes that this limiter keeps in process for use in an outage.
    #[cfg(feature = "config")]
    pub(crate) fn set_caps(&self, keys: Option<(usize, crate::WhenFull)>, bytes: Option<usize>) {
        self.shared.set_caps(keys, bytes);
    }

    /// A number that no other limiter of this process has.
    #[cfg(any(feature = "http", feature = "metrics"))]
    pub(crate) fn id(&self) -> u64 {
        self.shared.id
    }

    pub(super) fn claim(&self, cost: u32) -> RedisClaim<'_> {
        RedisClaim {
            limiter: &self.shared,
            at: self.at,
            cost,
            is_counted: true,
            reported_as: &self.shared,
            rules: None,
            is_reserved: false,
            may_lock: true,
        }
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("name", &self.name())
            .field("policy", &self.policy())
            .finish_non_exhaustive()
    }
}
