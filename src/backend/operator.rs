//! What the operator of a resource does to its meters, and the overrides that they set.

use std::sync::Arc;

use super::{Engine, EngineKind, Limiter};
use crate::limiter::ResourceState;
use crate::model::heaviest::Heaviest;
use crate::model::key::label::{Secrets, label};
use crate::model::time::When;
#[cfg(feature = "redis")]
use crate::redis::RedisLimiter;
use crate::strategies::Demand;
use crate::{Decision, Key, KeyRef};

/// The server did not answer.
pub(crate) struct Unavailable;

/// Where the overrides of one resource are kept. Each is text, which the gate reads.
#[derive(Clone)]
pub(crate) enum Overrides {
    Local(Arc<ResourceState>),
    #[cfg(feature = "redis")]
    Redis(RedisLimiter, Box<str>),
}

impl Overrides {
    /// The overrides of the resource whose main limiter is `main`, or was until this reload.
    pub(crate) fn of(main: &Engine, _resource: &str) -> Self {
        match &main.0 {
            EngineKind::Local(limiter) => {
                let known = limiter.resource_state().clone();
                Self::Local(known.unwrap_or_else(|| ResourceState::new().into()))
            }
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => Self::Redis(limiter.clone(), _resource.into()),
        }
    }

    /// The limiters that a snapshot of the main one holds too.
    pub(crate) fn other_meters(&self) -> Vec<Engine> {
        match self {
            Self::Local(state) => state.meters().iter().cloned().map(Into::into).collect(),
            #[cfg(feature = "redis")]
            Self::Redis(..) => Vec::new(),
        }
    }

    /// Attaches these overrides and `others` to `main`, so that a snapshot of `main` includes them.
    pub(crate) fn attach(&self, main: &Engine, others: &[Engine]) {
        if let (Self::Local(state), Some(main)) = (self, main.local()) {
            let others = Vec::from_iter(others.iter().filter_map(Engine::local).cloned());
            // One of them may have been the main limiter, and would now keep itself alive.
            others
                .iter()
                .for_each(|other| *other.resource_state() = None);
            *state.meters() = others;
            *main.resource_state() = Some(Arc::clone(state));
        }
    }

    #[inline(always)]
    pub(crate) fn may_have_any(&self) -> bool {
        match self {
            Self::Local(state) => state.may_have_overrides(),
            #[cfg(feature = "redis")]
            Self::Redis(limiter, _) => limiter.may_have_shared_overrides(),
        }
    }

    pub(crate) fn get(&self, key: KeyRef<'_>) -> Option<Arc<str>> {
        match self {
            Self::Local(state) => state.override_of(key),
            #[cfg(feature = "redis")]
            Self::Redis(limiter, resource) => limiter.shared_override(resource, key),
        }
    }

    /// Sets or clears a key's override. False if there are too many overrides.
    pub(crate) async fn set(
        &self,
        key: KeyRef<'_>,
        text: Option<&str>,
    ) -> Result<bool, Unavailable> {
        match self {
            Self::Local(state) => Ok(state.set_override(key, text)),
            #[cfg(feature = "redis")]
            Self::Redis(limiter, resource) => {
                (limiter.set_shared_override(resource, key, text).await).map_err(|_| Unavailable)
            }
        }
    }

    /// Waits until this process has read the overrides that were set before it started.
    pub(crate) async fn are_read(&self) {
        #[cfg(feature = "redis")]
        if let Self::Redis(limiter, _) = self {
            limiter.shared_overrides_are_read().await;
        }
    }
}

impl Limiter {
    /// The decision that a request of one unit would get, and the units that count. `None` if the key
    /// is exempt on this limiter.
    pub(crate) async fn read(
        &self,
        key: KeyRef<'_>,
        when: When,
    ) -> Result<Option<(Decision, u64)>, Unavailable> {
        match self {
            Self::Local(limiter, plan) => {
                let limiter = limiter.uncounted(plan.as_ref(), when);
                let decision = limiter.decide(key, Demand::peek(1));
                Ok((!decision.is_exempt()).then(|| (decision, limiter.used(key))))
            }
            #[cfg(feature = "redis")]
            Self::Redis(limiter, plan) => limiter
                .read(plan.as_ref(), key)
                .await
                .map_err(|_| Unavailable),
        }
    }
}

impl Engine {
    /// Forgets a key's usage and lockout, and says whether it had any.
    pub(crate) async fn reset(&self, key: KeyRef<'_>) -> Result<bool, Unavailable> {
        match &self.0 {
            EngineKind::Local(limiter) => Ok(limiter.reset(key)),
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => limiter.reset(key).await.map_err(|_| Unavailable),
        }
    }

    /// The keys that have used the most, by their labels.
    pub(crate) async fn heaviest(
        &self,
        count: usize,
        secrets: Secrets,
        when: When,
    ) -> Result<Vec<(String, u64)>, Unavailable> {
        #[allow(
            clippy::infallible_destructuring_match,
            reason = "only a build with Redis has another kind"
        )]
        let limiter = match &self.0 {
            EngineKind::Local(limiter) => limiter,
            #[cfg(feature = "redis")]
            EngineKind::Redis(limiter) => {
                return limiter.heaviest(count).await.map_err(|_| Unavailable);
            }
        };
        let mut heaviest = Heaviest::new(count);
        for keys in limiter.keys() {
            for key in keys.iter().filter_map(|key| key.to_owned_key()) {
                heaviest.offer(limiter.uncounted(None, when).used(&key), || key);
            }
            // So that a million keys do not hold up the other tasks of this thread.
            tokio::task::coop::consume_budget().await;
        }
        let labelled = |(key, used): (crate::OwnedKey, _)| (label(key.as_key(), secrets), used);
        Ok(heaviest.into_sorted().into_iter().map(labelled).collect())
    }
}
