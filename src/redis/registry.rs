//! Named resources on one connection.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::error::Error;
use super::limiter::RedisLimiter;
use super::store::RedisStore;
use super::terms::{Terms, Time};
use crate::model::decision::Decision;
use crate::model::error::Error as Refusal;
use crate::model::key::Key;
use crate::model::policy::Policy;

/// A limiter for each named resource, as [`Registry`](crate::Registry) has in process.
///
/// Usage lies on the server, so adding a resource resets nothing, and adding one that exists is an
/// [update](RedisLimiter::update). Handles follow their id.
#[derive(Debug)]
pub struct RedisRegistry {
    store: RedisStore,
    listed: papaya::HashMap<String, RedisLimiter>,
    /// Removed resources, kept so that their handles follow the id if it is added again. Its lock
    /// also serialises all changes.
    removed: Mutex<BTreeMap<String, RedisLimiter>>,
}

impl RedisRegistry {
    /// An empty registry, whose limiters `store` makes.
    pub fn new(store: RedisStore) -> Self {
        Self {
            store,
            listed: papaya::HashMap::new(),
            removed: Mutex::default(),
        }
    }

    /// Adds a resource from the name of a strategy and limits as text.
    pub fn add_resource(&self, id: &str, strategy: &str, limits: &str) -> Result<(), Error> {
        self.add_policy(id, Policy::parse(strategy, limits)?)
    }

    /// Adds a resource. Besides a blank id, the errors are those of [`RedisStore::limiter`].
    pub fn add_policy(&self, id: &str, policy: Policy) -> Result<(), Error> {
        self.add_prepared(id, policy, |_| ())
    }

    /// `prepare` runs before any request can meet the policy.
    pub(crate) fn add_prepared(
        &self,
        id: &str,
        policy: Policy,
        prepare: impl FnOnce(&RedisLimiter),
    ) -> Result<(), Error> {
        if id.trim().is_empty() {
            return Err(Refusal::BlankResourceId.into());
        }
        let (mut removed, listed) = (self.removed(), self.listed.pin());
        let limiter = match listed.get(id).or_else(|| removed.get(id)) {
            Some(limiter) => limiter.clone(),
            None => self.store.limiter(id, policy.clone())?,
        };
        if removed.contains_key(id) {
            Self::accepts(&policy)?;
            limiter
                .shared
                .policies
                .overridden()
                .iter()
                .for_each(|key| limiter.clear_override(key));
        }
        prepare(&limiter);
        limiter.update(policy)?;
        removed.remove(id);
        listed.insert(id.to_owned(), limiter);
        Ok(())
    }

    /// Unlists a resource, and says whether there was one. Its handles go on working, and its
    /// usage stays on the server until it expires.
    pub fn remove_resource(&self, id: &str) -> bool {
        let mut removed = self.removed();
        removed.retain(|_, limiter| std::sync::Arc::strong_count(&limiter.shared) > 1);
        let limiter = self.listed.pin().remove(id).cloned();
        limiter.is_some_and(|limiter| removed.insert(id.to_owned(), limiter).is_none())
    }

    /// Lists limiters of this registry under other ids.
    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn rename(&self, moves: &[(&RedisLimiter, &str)]) {
        let (mut removed, listed) = (self.removed(), self.listed.pin());
        let before = Vec::from_iter(
            moves
                .iter()
                .map(|(limiter, _)| (limiter.name(), limiter.id())),
        );
        for (limiter, id) in moves {
            limiter.shared.name.set(id);
            removed.remove(*id);
            listed.insert((*id).to_owned(), (*limiter).clone());
        }
        for (id, own) in before {
            let _ = listed.remove_if(id, |_, limiter| limiter.id() == own && limiter.name() != id);
        }
    }

    /// The ids, in order.
    pub fn resources(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.listed.pin().keys().cloned().collect();
        ids.sort_unstable();
        ids
    }

    /// A handle to a resource's limiter.
    pub fn resource(&self, id: &str) -> Result<RedisLimiter, Error> {
        (self.listed.pin().get(id).cloned())
            .ok_or_else(|| Refusal::UnknownResource(id.to_owned()).into())
    }

    /// See [`RedisLimiter::check`]. An unknown id is an error.
    pub async fn check(&self, id: &str, key: impl Key) -> Result<Decision, Error> {
        self.check_n(id, key, 1).await
    }

    /// See [`RedisLimiter::check_n`].
    pub async fn check_n(&self, id: &str, key: impl Key, cost: u32) -> Result<Decision, Error> {
        Ok(self.resource(id)?.check_n(key, cost).await)
    }

    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn when_down(&self) -> super::WhenDown {
        self.store.when_down
    }

    /// Whether the server can decide a policy.
    pub(crate) fn accepts(policy: &Policy) -> Result<(), Error> {
        Terms::new(policy.clone(), Time::given_or_now(None)).map(drop)
    }

    fn removed(&self) -> MutexGuard<'_, BTreeMap<String, RedisLimiter>> {
        self.removed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
