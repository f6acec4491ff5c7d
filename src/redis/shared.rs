//! The limiter behind all its handles.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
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
use super::rules::RedisRules;
use super::script::{Instruction, Introduction, Item, ScriptAction};
use super::terms::{Terms, Time};
use super::unanswered::Unanswered;
use crate::WhenFull;
use crate::limiter::{Counters, Name, Queues, RateLimiter};
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::store::Override;
use crate::store::tables::key::HashedKey;

pub use crate::model::when_down::WhenDown;

/// What the limiters of one connection have in common.
pub(super) struct StoreCore {
    pub(super) link: Arc<Link>,
    pub(super) denials: DenialCache,
    pub(super) unanswered: Unanswered,
    pub(super) limiters: Mutex<Vec<std::sync::Weak<RedisCore>>>,
    pub(super) prefix: String,
    pub(super) max_keys: usize,
    pub(super) max_bytes: usize,
}

pub(super) struct RedisCore {
    pub(super) id: u64,
    pub(super) name: Name,
    pub(super) store: Arc<StoreCore>,
    pub(super) policies: Arc<Policies>,
    pub(super) queues: Queues,
    /// A [`WhenDown`], which a gate's file may change.
    pub(super) when_down: AtomicU8,
    /// Set while a reload has left it out of its resource. A correction from it would name the
    /// resource's old meters, and so bring them back.
    pub(super) is_dropped: AtomicBool,
    pub(super) fallback: Fallback,
    pub(super) corrections: Arc<Corrections>,
    pub(super) counters: Counters,
    pub(super) degraded: [AtomicU64; Cause::ALL.len()],
    /// Keeps the rules, the fallback and the corrections on the same policy.
    updating: Mutex<()>,
}

impl RedisCore {
    pub(super) fn new(
        store: Arc<StoreCore>,
        name: &str,
        policy: Policy,
        when_down: WhenDown,
    ) -> Result<Self, Error> {
        let terms = Terms::new(policy, Time::given_or_now(None))?;
        let rules = Arc::new(RedisRules::alone(&store.prefix, name, terms));
        let (link, max_keys) = (Arc::clone(&store.link), store.max_keys);
        let policies = Arc::new(Policies::new(Arc::clone(&rules)));
        let shared = Self {
            id: rules.id,
            name: Name::new(name),
            fallback: Fallback::new(&rules.policy, link.replicas(), max_keys)?,
            corrections: Arc::new(Corrections::new(link, Arc::clone(&policies), max_keys)?),
            store,
            policies,
            queues: Queues::default(),
            is_dropped: AtomicBool::new(false),
            when_down: AtomicU8::new(when_down as u8),
            counters: Counters::new(),
            degraded: Default::default(),
            updating: Mutex::new(()),
        };
        shared.set_caps(None, Some(shared.store.max_bytes));
        Ok(shared)
    }

    pub(super) fn when_down(&self) -> WhenDown {
        [WhenDown::Share, WhenDown::Allow, WhenDown::Deny]
            [usize::from(self.when_down.load(Relaxed))]
    }

    /// Changes the caps that are given. None of them is 0.
    pub(super) fn set_caps(&self, keys: Option<(usize, WhenFull)>, bytes: Option<usize>) {
        // In a long outage the two come to hold the same keys.
        for local in [&self.fallback.seen, &self.corrections.unwritten] {
            let budget = &local.0.store().budget;
            keys.inspect(|&(most, when_full)| budget.set_max_keys(most, when_full));
            bytes.inspect(|most| budget.set_max_bytes(most.div_ceil(2)));
        }
    }

    pub(super) fn update(&self, policy: Policy, at: Option<u64>) -> Result<(), Error> {
        let (old, now) = (self.policies.default.load_full(), Time::given_or_now(at));
        if old.policy != policy {
            self.take_up(self.following(&old, policy, now)?.into(), now);
        }
        Ok(())
    }

    /// The rules for a policy that is to take the place of `old`, for all keys or for one.
    fn following(&self, old: &RedisRules, policy: Policy, now: Time) -> Result<RedisRules, Error> {
        let (mut terms, own) = (
            Terms::new(policy, now)?.after(old),
            self.policies.default.load(),
        );
        let prefix = &self.store.prefix;
        Ok(
            if terms.meter == own.meter
                || (own.layout.meters.len() > 1 && terms.strategy() == own.strategy())
            {
                // A gate's meter keeps its id and its place in the layout, because the gate's other
                // limiters refer to it by those.
                (terms.meter, terms.lowest_limit) = (own.meter, own.lowest_limit);
                RedisRules::in_layout(terms.into(), &own.layout)
            } else if own.layout.meters.len() > 1 {
                RedisRules::alone(
                    prefix,
                    &format!("{}/{}", &*self.name, terms.policy.strategy().name()),
                    terms,
                )
            } else {
                RedisRules::alone(prefix, &self.name, terms)
            },
        )
    }

    /// Makes these the limiter's own rules.
    pub(super) fn take_up(&self, new: Arc<RedisRules>, now: Time) {
        let _alone = self.updating.lock().unwrap_or_else(PoisonError::into_inner);
        let old = self.policies.default.load_full();
        self.fallback.update(&new.policy, now);
        self.corrections.update(&new, now);
        self.queues.wake_all();
        // Keys written at a caller's time stay for an extra minute, so they are left to convert at
        // their next request.
        if now.is_live && new.changes_pace_of(&old) {
            let (link, seen) = (&self.store.link, self.fallback.seen.0.clone());
            link.spawn(carry_over(
                Arc::clone(link),
                seen,
                Arc::clone(&self.policies),
            ));
        }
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
        let new = Arc::new(self.following(&old, next, now)?);
        self.fallback
            .set_override(&key, policy.as_ref().and_then(Option::as_ref), now);
        let own_rules = policy
            .as_ref()
            .map(|policy| policy.as_ref().map(|_| Arc::clone(&new)));
        self.corrections.set_override(&key, own_rules, now);

        // The server converts the key, or forgets it, without waiting for its next request.
        let is_exempt = policy == Some(None);
        let link = &self.store.link;
        if is_exempt {
            self.forget(&key, at);
            let reset = self.reset(&key, new, at);
            link.spawn(async move { _ = reset.await });
        } else if new.changes_pace_of(&old) {
            let converted = link.send_one(Item::new(
                &key,
                ScriptAction::Convert,
                at,
                new,
                Instruction::default(),
            ));
            link.spawn(async move { _ = converted.await });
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

    /// Asks the server to forget one meter of a key. The future says whether that meter had any state.
    pub(super) fn reset(
        &self,
        key: &UserKey,
        rules: Arc<RedisRules>,
        at: Option<u64>,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let link = Arc::clone(&self.store.link);
        // With only a label, the script does not look for state of version 1, which the reset removes anyway.
        let item = || Item {
            introduction: Introduction::Label,
            ..Item::new(
                key,
                ScriptAction::Reset,
                at,
                Arc::clone(&rules),
                Instruction::default(),
            )
        };
        self.corrections.correct_first(key);
        let (pending, item) = (link.send(smallvec![item()]), item());
        async move {
            let mut had_state = link
                .reply(pending)
                .await
                .map_err(|_| Error::Unavailable)?
                .reports[0]
                .used
                != 0;
            // What version 1 stored would otherwise count again at the next request.
            if link.may_have_old_state(rules.layout.old.lifetime_millis) {
                let is_own = |old: &super::migration::OldName| {
                    old.strategy == rules.strategy()
                        && old.slot.is_none_or(|slot| slot == rules.slot)
                };
                let deleted = link.on_old_names::<bool>("DEL", &item, is_own).await;
                had_state |= deleted.map_err(|_| Error::Unavailable)?.contains(&true);
            }
            Ok(had_state)
        }
    }

    /// Forgets what this process knows of a key's usage.
    pub(super) fn forget(&self, key: &UserKey, at: Option<u64>) {
        self.fallback.seen.reset(key);
        self.fallback.lockouts.set(key, Time::given_or_now(at), 0);
        self.corrections.forget(key);
        self.freed(key);
    }
}

/// Asks the server to convert each key that this process has seen. Otherwise a key that gets no request
/// would expire when its old policy said.
async fn carry_over(link: Arc<Link>, seen: RateLimiter, policies: Arc<Policies>) {
    let convert = |key: UserKey| {
        link.send_one(Item::new(
            &key,
            ScriptAction::Convert,
            None,
            policies.rules(&key),
            Instruction::default(),
        ))
    };
    let mut missed = 0;
    for keys in seen.keys() {
        let keys = keys
            .iter()
            .filter_map(|key| key.to_owned_key())
            .map(UserKey::from);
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
