//! Waiting until the server admits a request, first come, first served within this process.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::keys::UserKey;
use super::limiter::RedisLimiter;
use super::request::{Claim, Intent, decide};
use crate::limiter::pause;
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::sync::pinned;

/// It remembers a wake-up that comes while a call is on its way.
#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl RedisLimiter {
    /// Sleeps until a request of `cost` units is admitted, for at most `timeout`, as
    /// [`RateLimiter::wait`](crate::RateLimiter::wait) does.
    ///
    /// The queue is this process's. Waiters in others compete with its first, and a refund or a
    /// reset there does not wake it early.
    pub async fn wait(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        let key = UserKey::new(key.as_key());
        let Break(decision) = self.queue(&key, cost, timeout).await;
        pinned(|guard| self.shared.counters.count(&decision, guard));
        decision
    }

    async fn queue(
        &self,
        key: &UserKey,
        cost: u32,
        timeout: Duration,
    ) -> ControlFlow<Decision, Infallible> {
        let (queues, hashed, started) =
            (&self.shared.queues, self.shared.hash(key), Instant::now());
        let decision = self
            .ask(
                key,
                cost,
                cost == 0 || !queues.has_waiter(|| hashed),
                Duration::ZERO,
            )
            .await;
        pause(decision, timeout)?;
        let place = queues.join(hashed).map_or(Break(decision), Continue)?;

        let bell = Arc::new(Bell::default());
        let waker = Waker::from(Arc::clone(&bell));
        loop {
            let (is_first, slept) = (place.is_first(&waker), started.elapsed());
            let mut sleep = timeout.saturating_sub(slept);
            if is_first || sleep.is_zero() {
                sleep = pause(self.ask(key, cost, is_first, slept).await, sleep)?;
            }
            let _ = tokio::time::timeout(sleep, bell.0.notified()).await;
        }
    }

    /// Only the first in a queue can pass.
    async fn ask(&self, key: &UserKey, cost: u32, is_first: bool, slept: Duration) -> Decision {
        let policies = &self.shared.policies;
        let may_pass =
            is_first || policies.is_exempt(key) || policies.rules(key).policy.is_shadow();
        let claim = Claim {
            at: self.at.map(|start| start + slept.as_millis() as u64),
            is_counted: false,
            ..self.claim(cost)
        };
        match may_pass {
            true => decide(key, &[claim], Intent::Charge).await[0],
            false => decide(key, &[claim], Intent::Peek).await[0].behind_others(),
        }
    }
}
