//! What a gate needs of a Redis limiter beyond its public API. A gate fixes a request's policy
//! before the request waits for anything, may ask several times while it delays the request, and
//! counts it only once.

use std::sync::Arc;

use smallvec::SmallVec;

use super::denials::Decisions;
use super::error::Error;
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::request::{Claim, Intent, decide};
use super::reservation::Reservation;
use super::rules::{Rules, Time};
use super::script::MAX_JOINED;
use super::shared::Shared;
use crate::model::decision::Decision;
use crate::model::key::KeyRef;
use crate::model::policy::Policy;

/// A policy made ready for one limiter.
#[derive(Clone)]
pub(crate) struct PreparedPolicy(Arc<Rules>);

impl PreparedPolicy {
    pub(crate) fn policy(&self) -> &Policy {
        &self.0.policy
    }
}

/// One charge of a gate's request.
pub(crate) struct RedisRequest {
    pub(crate) limiter: RedisLimiter,
    key: UserKey,
    cost: u32,
    /// `None` for an exempt key.
    rules: Option<Arc<Rules>>,
}

impl RedisRequest {
    /// If `policy` is `None`, the request takes the key's present policy.
    pub(crate) fn new(
        limiter: &RedisLimiter,
        policy: Option<&PreparedPolicy>,
        key: KeyRef<'_>,
        cost: u32,
    ) -> Self {
        let (key, policies) = (UserKey::new(key), &limiter.shared.policies);
        let rules = match policy {
            Some(policy) => Some(Arc::clone(&policy.0)),
            None => (!policies.is_exempt(&key)).then(|| policies.rules(&key)),
        };
        let limiter = limiter.clone();
        Self {
            limiter,
            key,
            cost,
            rules,
        }
    }

    /// Decides all in one call. `None`, with nothing charged, if they cannot share one.
    pub(crate) async fn decide_together(asks: &[&Self]) -> Option<Decisions> {
        let first = asks.first()?;
        let joins = |(index, ask): (usize, &&Self)| {
            let is_duplicate = |other: &&Self| other.limiter.name() == ask.limiter.name();
            Arc::ptr_eq(&ask.limiter.shared.store, &first.limiter.shared.store)
                && ask.key.bytes == first.key.bytes
                && !asks[..index].iter().any(is_duplicate)
        };
        if asks.len() > MAX_JOINED || !asks.iter().enumerate().all(joins) {
            return None;
        }
        let claims: SmallVec<[_; 4]> = asks.iter().map(|ask| ask.claim()).collect();
        Some(decide(&first.key, &claims, Intent::Charge).await)
    }

    pub(crate) async fn peek(&self) -> Decision {
        decide(&self.key, &[self.claim()], Intent::Peek).await[0]
    }

    pub(crate) async fn reserve(&self) -> Result<Reservation, Decision> {
        Reservation::make(self.key.clone(), self.claim()).await
    }

    fn claim(&self) -> Claim<'_> {
        Claim {
            is_counted: false,
            rules: self.rules.as_ref(),
            ..self.limiter.claim(self.cost)
        }
    }
}

impl RedisLimiter {
    /// A policy that requests can name before it becomes the limiter's own.
    pub(crate) fn prepare(&self, policy: Policy) -> Result<PreparedPolicy, Error> {
        let Shared {
            store,
            name,
            policies,
            ..
        } = &*self.shared;
        let rules = Rules::new(&store.prefix, name, policy, Time::given_or_now(self.at))?;
        Ok(PreparedPolicy(Arc::new(
            rules.after(&policies.default.load()),
        )))
    }

    /// A limiter on the same usage under another policy, with a share of its own for an outage.
    pub(crate) fn tier(&self, policy: Policy) -> Result<Self, Error> {
        let Shared {
            store,
            name,
            when_down,
            ..
        } = &*self.shared;
        let shared = Arc::new(Shared::new(Arc::clone(store), name, policy, *when_down)?);
        Ok(Self {
            shared,
            at: self.at,
        })
    }

    pub(crate) fn has_override(&self, key: KeyRef<'_>) -> bool {
        (self
            .shared
            .policies
            .with_override(&UserKey::new(key), |_| ()))
        .is_some()
    }

    /// The policy of the key's override, or `Some(None)` for an exemption.
    pub(crate) fn override_of(&self, key: KeyRef<'_>) -> Option<Option<Policy>> {
        let policy = |own: &Option<Arc<Rules>>| own.as_ref().map(|rules| rules.policy.clone());
        self.shared
            .policies
            .with_override(&UserKey::new(key), policy)
    }

    /// Settles in a task of the connection's, so that no response waits for it.
    pub(crate) fn settle_later(&self, reservation: Reservation, cost: u32) {
        let limiter = self.clone();
        let settle = async move { _ = limiter.settle(reservation, cost).await };
        self.shared.store.link.spawn(settle);
    }

    /// Whether the two are different limiters that count on the same keys.
    pub(crate) fn shares_keys_with(&self, other: &Self) -> bool {
        let (own, others) = (&*self.shared, &*other.shared);
        own.id != others.id
            && own.policies.default.load().namespace == others.policies.default.load().namespace
            && own.store.link.has_server_of(&others.store.link)
    }
}
