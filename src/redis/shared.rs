//! The limiter behind all its handles.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::join_all;
use smallvec::smallvec;

use super::corrections::Corrections;
use super::denials::DenialCache;
use super::error::Error;
use super::fallback::Fallback;
use super::keys::UserKey;
use super::link::{CallResult, Cause, Link};
use super::policies::Policies;
use super::rules::{Rules, Time};
use super::script::{Action, Instruction, Item};
use super::unanswered::Unanswered;
use crate::limiter::{Counters, Queues, RateLimiter};
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::store::Override;
use crate::store::tables::key::HashedKey;

/// What a request gets during an outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenDown {
    /// This process enforces its share of the policy, starting from the usage that it has seen.
    /// See [`Builder::replicas`](super::Builder::replicas).
    #[default]
    Share,
    /// It passes, unless its cost never fits. So does any request that the server is too slow for.
    Allow,
    /// It is denied with [`Denial::Unavailable`](crate::Denial::Unavailable).
    Deny,
}

/// What the limiters of one connection have in common.
pub(super) struct Store {
    pub(super) link: Arc<Link>,
    pub(super) denials: DenialCache,
    pub(super) unanswered: Unanswered,
    pub(super) prefix: String,
    pub(super) max_keys: usize,
}

pub(super) struct Shared {
    pub(super) id: u64,
    pub(super) name: Box<str>,
    pub(super) store: Arc<Store>,
    pub(super) policies: Arc<Policies>,
    pub(super) queues: Queues,
    pub(super) when_down: WhenDown,
    pub(super) fallback: Fallback,
    pub(super) corrections: Arc<Corrections>,
    pub(super) counters: Counters,
    pub(super) degraded: [AtomicU64; Cause::ALL.len()],
    /// Keeps the rules, the fallback and the corrections on the same policy.
    updating: Mutex<()>,
}

impl Shared {
    pub(super) fn new(
        store: Arc<Store>,
        name: &str,
        policy: Policy,
        when_down: WhenDown,
    ) -> Result<Self, Error> {
        let rules = Arc::new(Rules::new(
            &store.prefix,
            name,
            policy,
            Time::given_or_now(None),
        )?);
        let (link, max_keys) = (Arc::clone(&store.link), store.max_keys);
        let policies = Arc::new(Policies::new(Arc::clone(&rules)));
        Ok(Self {
            id: rules.id,
            name: name.into(),
            fallback: Fallback::new(&rules.policy, link.replicas(), max_keys)?,
            corrections: Arc::new(Corrections::new(link, Arc::clone(&policies), max_keys)?),
            store,
            policies,
            queues: Queues::default(),
            when_down,
            counters: Counters::new(),
            degraded: Default::default(),
            updating: Mutex::new(()),
        })
    }

    pub(super) fn update(&self, policy: Policy, at: Option<u64>) -> Result<(), Error> {
        let _alone = self.updating.lock().unwrap_or_else(PoisonError::into_inner);
        let (old, now) = (self.policies.default.load_full(), Time::given_or_now(at));
        if old.policy == policy {
            return Ok(());
        }
        let new = Arc::new(Rules::new(&self.store.prefix, &self.name, policy, now)?.after(&old));
        self.fallback.update(&new.policy, now);
        self.corrections.update(&new, now);
        self.queues.wake_all();
        // Keys written at a caller's time stay for an extra minute, so they are left to convert at
        // their next request.
        if at.is_none() && new.changes_pace_of(&old) {
            let (link, seen) = (&self.store.link, self.fallback.seen.0.clone());
            link.spawn(carry_over(
                Arc::clone(link),
                seen,
                Arc::clone(&self.policies),
            ));
        }
        Ok(())
    }

    /// Sets or ends one key's override.
    pub(super) fn set_override(
        &self,
        key: UserKey,
        wanted: Option<Override>,
        at: Option<u64>,
    ) -> Result<(), Error> {
        let _alone = self.updating.lock().unwrap_or_else(PoisonError::into_inner);
        let (old, now) = (self.policies.rules(&key), Time::given_or_now(at));
        let policy = wanted.map(Override::into_policy);
        let present = (self.policies)
            .with_override(&key, |own| own.as_ref().map(|rules| rules.policy.clone()));
        if present == policy {
            return Ok(());
        }
        let next = policy
            .clone()
            .flatten()
            .unwrap_or_else(|| self.policies.default.load().policy.clone());
        let new = Arc::new(Rules::new(&self.store.prefix, &self.name, next, now)?.after(&old));
        self.fallback
            .set_override(&key, policy.as_ref().and_then(Option::as_ref), now);
        let own_rules = policy
            .as_ref()
            .map(|policy| policy.as_ref().map(|_| Arc::clone(&new)));
        self.corrections.set_override(&key, own_rules, now);

        // The server converts the key, or forgets it, without waiting for its next request.
        let is_exempt = policy == Some(None);
        if is_exempt {
            self.fallback.seen.reset(&key);
            self.corrections.forget(&key);
        }
        if is_exempt || new.changes_pace_of(&old) {
            let action = if is_exempt {
                Action::Reset
            } else {
                Action::Convert
            };
            let item = Item::new(
                &key,
                new,
                at,
                Instruction {
                    action,
                    ..Instruction::default()
                },
            );
            let (link, shard) = (Arc::clone(&self.store.link), key.shard);
            self.store
                .link
                .spawn(async move { _ = link.send(shard, smallvec![item]).final_result().await });
        }
        self.freed(&key);
        Ok(())
    }

    pub(super) fn hash(&self, key: impl Key) -> HashedKey {
        self.fallback.seen.0.store().hasher.hash(&key.as_key())
    }

    /// Drops a key's cached denials and wakes its first waiter. Call it after any change that may
    /// have given the key quota.
    pub(super) fn freed(&self, key: &UserKey) {
        self.store.denials.invalidate(key);
        self.queues.wake(&self.hash(key));
    }

    /// Runs a reset or a refund, and says how much it took away.
    pub(super) async fn amend(&self, key: &UserKey, item: Item) -> Result<u64, Error> {
        let link = &self.store.link;
        self.corrections.correct_first(key);
        let reply = link
            .send(key.shard, smallvec![item])
            .reply(link.health())
            .await;
        self.freed(key);
        Ok(reply.map_err(|_| Error::Unavailable)?.reports[0].used)
    }
}

/// Has the server convert each key that this process has seen. Otherwise a key that gets no request
/// would expire when its old policy said.
async fn carry_over(link: Arc<Link>, seen: RateLimiter, policies: Arc<Policies>) {
    let convert = |key: UserKey| {
        let instruction = Instruction {
            action: Action::Convert,
            ..Instruction::default()
        };
        let item = Item::new(&key, policies.rules(&key), None, instruction);
        link.send(key.shard, smallvec![item]).final_result()
    };
    let mut missed = 0;
    for keys in seen.keys() {
        let keys = keys
            .iter()
            .filter_map(|key| key.to_owned_key())
            .map(|key| UserKey::new(key.as_key()));
        let results = join_all(keys.map(convert)).await;
        missed += results
            .iter()
            .filter(|result| !matches!(result, CallResult::Ran(_)))
            .count();
    }
    if missed != 0 {
        let policy = &policies.default.load().policy;
        log::warn!(
            "Redis did not carry {missed} keys over to {policy}; each will at its next request"
        );
    }
}
