//! Waiting until the server admits a request, first come, first served within this process.

use std::time::Duration;

use super::claim::{Intent, RedisClaim};
use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::request::decide;
use crate::limiter::{InTask, Queue, Waiter};
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::sync::pinned;

impl RedisLimiter {
    /// Sleeps until a request of `cost` units is admitted, for at most `timeout`, as
    /// [`RateLimiter::wait`](crate::RateLimiter::wait) does.
    ///
    /// Each process has its own queue. Waiters in other processes compete with the first waiter here,
    /// and a refund or a reset in another process does not wake that waiter early.
    pub async fn wait(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        let key = UserKey::new(key.as_key());
        let queue = self.queue(&key);
        let mut waiter = Waiter::<InTask>::new(cost == 0 || !queue.queues.has_waiter(|| queue.key));
        loop {
            let decision = self.ask(&key, cost, waiter.is_first, waiter.slept).await;
            match decision.retry_after() {
                Some(pause) if waiter.retry(queue, pause, timeout).await => {}
                _ => {
                    self.count(&decision);
                    return decision;
                }
            }
        }
    }

    pub(crate) fn queue(&self, key: impl Key) -> Queue<'_> {
        Queue {
            queues: &self.shared.queues,
            key: self.shared.hash(key),
            clock: None,
        }
    }

    pub(crate) fn count(&self, decision: &Decision) {
        pinned(|guard| self.shared.counters.count(decision, guard));
    }

    /// Decides a waiter's request. A waiter that is not first in its queue is denied, even if it
    /// would fit.
    async fn ask(&self, key: &UserKey, cost: u32, is_first: bool, slept: Duration) -> Decision {
        let policies = &self.shared.policies;
        let may_pass =
            is_first || policies.is_exempt(key) || policies.rules(key).policy.is_shadow();
        let claim = RedisClaim {
            at: self.at.map(|start| start + slept.as_millis() as u64),
            is_counted: false,
            ..self.claim(cost)
        };
        match may_pass {
            true => decide(key, &[claim], Intent::Charge(&mut [])).await[0],
            false => decide(key, &[claim], Intent::Peek).await[0].behind_others(),
        }
    }
}
