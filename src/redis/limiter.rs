//! The public limiter.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use smallvec::smallvec;

use super::error::Error;
use super::fallback::Fallback;
use super::keys::UserKey;
use super::request::{Intent, decide};
use super::rules::{Rules, Time};
use super::script::{Action, Item, Order};
use super::store::{RedisStore, Store, WhenDown};
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::model::policy::Policy;

/// The server stores a time in six bytes.
const TIME_SPAN: Duration = Duration::from_millis(1 << 48);

/// Limits each key by one [`Policy`], together with every limiter of the same name on the same
/// server. It comes from [`RedisStore::limiter`].
///
/// Clones are handles to the same limiter. Its futures need a Tokio runtime with timers and I/O.
/// Dropping one does not take back a charge that is already on its way.
#[derive(Clone)]
pub struct RedisLimiter {
    pub(super) shared: Arc<Shared>,
    /// The caller's time in milliseconds, if the server's is not to be used.
    pub(super) at: Option<u64>,
}

pub(super) struct Shared {
    pub(super) id: u64,
    pub(super) store: Arc<Store>,
    pub(super) rules: ArcSwap<Rules>,
    pub(super) outage: Outage,
    name: Box<str>,
    /// Keeps the rules and the fallback on the same policy.
    updating: Mutex<()>,
}

/// [`WhenDown`], with what it needs.
pub(super) enum Outage {
    Share(Fallback),
    Allow,
    Deny,
}

impl RedisStore {
    /// A limiter for the resource `name`. Nothing is sent, and stored usage goes on counting.
    ///
    /// It is an error if the strategy is a custom one, or if the policy is a bucket that the
    /// server cannot count exactly.
    pub fn limiter(&self, name: &str, policy: Policy) -> Result<RedisLimiter, Error> {
        let store = Arc::clone(&self.store);
        let rules = Rules::new(&store.prefix, name, policy, Time::given_or_now(None))?;
        let outage = match self.when_down {
            WhenDown::Share => Outage::Share(Fallback::new(
                &rules.policy,
                store.replicas,
                store.max_keys,
            )?),
            WhenDown::Allow => Outage::Allow,
            WhenDown::Deny => Outage::Deny,
        };
        let shared = Arc::new(Shared {
            id: rules.id,
            store,
            rules: ArcSwap::from_pointee(rules),
            outage,
            name: name.into(),
            updating: Mutex::new(()),
        });
        Ok(RedisLimiter { shared, at: None })
    }
}

impl RedisLimiter {
    /// Decides one request, and records it if it passes. If the server does not answer in time,
    /// the decision follows [`WhenDown`] and [is degraded](Decision::is_degraded).
    pub async fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1).await
    }

    /// Decides a request that costs `cost` units. A cost of 0 passes and stores nothing.
    pub async fn check_n(&self, key: impl Key, cost: u32) -> Decision {
        let key = UserKey::new(key.as_key());
        decide(&key, &[(self, cost)], Intent::Charge).await[0]
    }

    /// Whether one request would pass now. It always asks the server. Nothing is spent, so
    /// [`remaining`](Decision::remaining) is what the key has before that request.
    pub async fn peek(&self, key: impl Key) -> Decision {
        let key = UserKey::new(key.as_key());
        decide(&key, &[(self, 1)], Intent::Peek).await[0]
    }

    /// Forgets a key's usage, and says whether the server had any state for it. Other replicas
    /// see the reset within a second.
    ///
    /// [`Error::Unavailable`] says that the server did not answer.
    pub async fn reset(&self, key: impl Key) -> Result<bool, Error> {
        let key = UserKey::new(key.as_key());
        let order = Order {
            action: Action::Reset,
            ..Order::default()
        };
        let deleted = self
            .amend(&key, self.shared.rules.load_full(), order)
            .await?;
        if let Some(fallback) = self.fallback() {
            fallback.reset(&key.bytes);
        }
        Ok(deleted != 0)
    }

    /// Changes the policy of this limiter and its clones. Nothing is sent: each key's usage
    /// carries over, as in [`RateLimiter::update`](crate::RateLimiter::update), at its next
    /// request. The errors are those of [`RedisStore::limiter`].
    pub fn update(&self, policy: Policy) -> Result<(), Error> {
        let Shared { store, rules, .. } = &*self.shared;
        let _alone = (self.shared.updating.lock()).unwrap_or_else(PoisonError::into_inner);
        let (old, now) = (rules.load_full(), Time::given_or_now(self.at));
        if old.policy == policy {
            return Ok(());
        }
        let new = Rules::new(&store.prefix, self.name(), policy, now)?.after(&old);
        if let Some(fallback) = self.fallback() {
            fallback.update(&new.policy, now)?;
        }
        rules.store(Arc::new(new));
        Ok(())
    }

    /// A handle that works at the caller's time, floored to milliseconds, and not on the
    /// server's clock. It is meant for tests and replays, and remembers no denials.
    ///
    /// Keys still expire in real time, so the caller's may fall behind it by a minute at most.
    /// A time past 2^48 ms is an error.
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
        self.shared.rules.load().policy.clone()
    }

    /// The name of the resource.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub(super) fn fallback(&self) -> Option<&Fallback> {
        match &self.shared.outage {
            Outage::Share(fallback) => Some(fallback),
            Outage::Allow | Outage::Deny => None,
        }
    }

    pub(super) fn item(&self, key: &UserKey, rules: Arc<Rules>, order: Order) -> Item {
        Item {
            key: rules.namespace.key(key),
            rules,
            at: self.at,
            order,
        }
    }

    /// Runs a reset or a refund, and says how much it took away.
    pub(super) async fn amend(
        &self,
        key: &UserKey,
        rules: Arc<Rules>,
        order: Order,
    ) -> Result<u64, Error> {
        let store = &self.shared.store;
        let items = smallvec![self.item(key, rules, order)];
        let reply = store.link.call(key.shard, items).await;
        store.denials.forget(key);
        Ok(reply.ok_or(Error::Unavailable)?.reports[0].used)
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
