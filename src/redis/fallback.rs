//! This process's share of a limit, for when the server is out.
//!
//! It follows the server's answers, so an outage starts from the usage known here.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::error::Error;
use super::keys::UserKey;
use super::local::LocalLimiter;
use super::lockouts::Lockouts;
use super::rules::RedisRules;
use super::terms::Time;
use crate::limiter::{Plan, Reservation};
use crate::model::decision::Decision;
use crate::model::policy::{Policy, StrategyKind};

/// A key's usage may end this much sooner here than on the server. An idle key is kept for longer
/// than that. So every key that this process has charged, and that still counts on the server, is
/// still here when an update looks for keys to convert.
const MAX_LEAD: Duration = Duration::from_millis(500);

pub(super) struct Fallback {
    pub(super) seen: LocalLimiter,
    pub(super) lockouts: Lockouts,
    /// Its lock also keeps `replicas` and the policies of `seen` consistent with these policies.
    whole: Mutex<FullPolicies>,
    replicas: AtomicU32,
}

/// The full policies, before they are divided among the processes.
struct FullPolicies {
    default: Policy,
    overrides: HashMap<Box<[u8]>, (UserKey, Policy)>,
}

impl Fallback {
    pub(super) fn new(policy: &Policy, replicas: u32, max_keys: usize) -> Result<Self, Error> {
        Ok(Self {
            seen: LocalLimiter::new(share_of(policy, replicas), max_keys)?,
            lockouts: Lockouts::new(max_keys),
            whole: Mutex::new(FullPolicies {
                default: policy.clone(),
                overrides: HashMap::new(),
            }),
            replicas: AtomicU32::new(replicas),
        })
    }

    pub(super) fn update(&self, policy: &Policy, time: Time) {
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        policy.clone_into(&mut whole.default);
        (self.seen).update(share_of(policy, self.replicas.load(Relaxed)), time);
    }

    pub(super) fn set_override(&self, key: &UserKey, policy: Option<&Policy>, time: Time) {
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        match policy {
            Some(policy) => {
                _ = whole
                    .overrides
                    .insert(key.bytes[..].into(), (key.clone(), policy.clone()))
            }
            None => _ = whole.overrides.remove(&key.bytes[..]),
        }
        let share = policy.map(|policy| share_of(policy, self.replicas.load(Relaxed)));
        self.seen.set_override(key, share, time);
    }

    /// Divides the limits by this number of processes from now on.
    #[inline]
    pub(super) fn divide_by(&self, replicas: u32, time: Time) {
        if self.replicas.load(Relaxed) != replicas {
            let whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
            self.seen.update(share_of(&whole.default, replicas), time);
            for (key, policy) in whole.overrides.values() {
                self.seen
                    .set_override(key, Some(share_of(policy, replicas)), time);
            }
            self.replicas.store(replicas, Relaxed);
        }
    }

    /// This process's share of a plan, or `None` for the rules of the limiter or of an override.
    #[inline]
    pub(super) fn share(&self, rules: &RedisRules) -> Option<Plan> {
        let (known, replicas) = (
            &rules.in_process.as_ref()?.share,
            self.replicas.load(Relaxed),
        );
        if let Some((divided_by, share)) = known.load().as_deref()
            && *divided_by == replicas
        {
            return Some(share.clone());
        }
        let share = self.seen.0.plan_ahead(share_of(&rules.policy, replicas));
        known.store(Some(Arc::new((replicas, share.clone()))));
        Some(share)
    }

    /// The most that one request can cost here.
    pub(super) fn capacity(&self, policy: &Policy) -> u32 {
        divide(policy.capacity(), self.replicas.load(Relaxed))
    }

    /// Takes in one of the server's decisions, which charged `charged` units. Afterwards no more
    /// is left here than this process's share of what the server has left.
    pub(super) fn observe(
        &self,
        key: &UserKey,
        rules: &RedisRules,
        time: Time,
        decision: Decision,
        mut charged: u32,
        mut keep: Option<&mut Option<Reservation>>,
    ) {
        let (policy, share) = (&rules.policy, self.share(rules));
        let (plan, share_left) = (
            share.as_ref(),
            decision.remaining() / self.replicas.load(Relaxed),
        );
        if charged != 0 && keep.is_none() {
            let here = self.seen.spend(plan, key, time, charged, None);
            if !here.would_deny() {
                if here.remaining() <= share_left {
                    return;
                }
                charged = 0;
            } else if here.remaining() == 0
                && here.reset_after() + MAX_LEAD < decision.reset_after()
            {
                self.seen.reset(key);
                charged = u32::MAX;
            }
        }

        // A log's usage ends with its newest entry, so that is when it is recorded here.
        let mut recorded_at = match policy.strategy() {
            StrategyKind::SlidingWindow => {
                time.earlier_by(policy.window().saturating_sub(decision.reset_after()))
            }
            _ => time,
        };
        loop {
            let left = self.seen.peek(plan, key, time).remaining();
            let units = left.saturating_sub(share_left).max(charged.min(left));
            if units == 0
                || !(self
                    .seen
                    .spend(plan, key, recorded_at, units, keep.as_deref_mut()))
                .would_deny()
            {
                return;
            }
            // The charge was denied, because of older usage at `recorded_at` or because another request
            // took some of the units.
            if recorded_at == time && self.seen.peek(plan, key, time).remaining() >= left {
                return;
            }
            recorded_at = time;
        }
    }
}

/// Rounds down, so that the shares stay within the limit, but leaves no replica with nothing.
fn divide(units: u32, replicas: u32) -> u32 {
    (units / replicas).max(units.min(1))
}

fn share_of(policy: &Policy, replicas: u32) -> Policy {
    let share = policy.window_for(policy.strategy().clone(), divide(policy.limit(), replicas));
    let share = share.and_then(|share| {
        let has_burst = policy.burst() != policy.limit();
        if has_burst {
            share.with_burst(divide(policy.burst(), replicas))
        } else {
            Ok(share)
        }
    });
    (share.expect("a part of a valid policy is valid")).with_shadow(policy.is_shadow())
}
