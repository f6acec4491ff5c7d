//! Waiting until a request is admitted, first come, first served.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::request::Operation;
use super::shared::LimiterCore;
#[cfg(feature = "tokio")]
use super::waiter::InTask;
use super::waiter::{InThread, Queue, Sleeper, Waiter};
use super::{At, RateLimiter};
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::time::When;
use crate::strategies::Demand;

impl RateLimiter {
    /// Sleeps until a request of `cost` units is admitted, for at most `timeout`.
    ///
    /// Waiters on one key pass in order of arrival, whatever their cost. The denial comes back at
    /// once if the request would not fit in time even alone, if waiting does not help, or if
    /// 65,536 are waiting for the key. `Duration::MAX` sets no deadline.
    ///
    /// Nothing is charged during a sleep, so dropping the future is safe. A wait counts once in the
    /// statistics, when it ends.
    ///
    /// # Panics
    ///
    /// If it has to sleep outside a Tokio runtime with timers.
    ///
    /// ```
    /// use ringlimit::{Policy, RateLimiter};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ringlimit::Error> {
    /// let limiter = RateLimiter::with_policy(Policy::parse("token-bucket", "1/10ms")?);
    /// for _ in 0..3 {
    ///     assert!(limiter.wait("upstream", 1, Duration::from_secs(5)).await.is_allowed());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub async fn wait(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        self.shared.wait::<InTask>(key, cost, timeout, None).await
    }

    /// As `wait`, in the same queue, but it blocks the thread and needs no runtime.
    pub fn wait_blocking(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        block_on(self.shared.wait::<InThread>(key, cost, timeout, None))
    }
}

impl At<'_> {
    /// See [`RateLimiter::wait`]. This time advances by what Tokio has slept, so it also follows
    /// a paused Tokio clock.
    #[cfg(feature = "tokio")]
    pub async fn wait(self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        (self
            .shared
            .wait::<InTask>(key, cost, timeout, Some(self.time)))
        .await
    }

    /// See [`RateLimiter::wait_blocking`]. This time advances by what the thread has slept.
    pub fn wait_blocking(self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        block_on(
            self.shared
                .wait::<InThread>(key, cost, timeout, Some(self.time)),
        )
    }
}

impl LimiterCore {
    /// `start` is the caller's time, if the limiter's clock is not to be used.
    async fn wait<S: Sleeper>(
        &self,
        key: impl Key,
        cost: u32,
        timeout: Duration,
        start: Option<Duration>,
    ) -> Decision {
        let is_first = cost == 0 || !self.queues.has_waiter(|| self.hash(key.as_key()));
        let mut waiter = Waiter::<S>::new(is_first);
        loop {
            let time = start.map(|start| start.saturating_add(waiter.slept));
            let decision = self.decide_in_turn(key.as_key(), cost, waiter.is_first, time);
            if let Some(pause) = decision.retry_after() {
                let mut queue = self.queue(key.as_key());
                queue.clock = queue.clock.filter(|_| start.is_none());
                if waiter.retry(queue, pause, timeout).await {
                    continue;
                }
            }
            self.count(&decision);
            return decision;
        }
    }

    pub(super) fn queue(&self, key: KeyRef<'_>) -> Queue<'_> {
        Queue {
            queues: &self.queues,
            key: self.hash(key),
            clock: self.store.clock.as_ref(),
        }
    }

    /// Decides a waiter's request. A waiter that is not first in its queue is denied, even if it
    /// would fit.
    fn decide_in_turn(
        &self,
        key: KeyRef<'_>,
        cost: u32,
        is_first: bool,
        time: Option<Duration>,
    ) -> Decision {
        let Some(when) = When::given_or_live(time) else {
            return self.time_out_of_range();
        };
        if !is_first {
            let decision = self.decide(key, || Operation::uncounted(Demand::peek(cost), when));
            if decision.makes_wait() {
                return decision.behind_others();
            }
        }
        self.decide(key, || Operation::uncounted(Demand::spend(cost), when))
    }
}

/// Runs a wait to its end. Its sleeps block the thread, so it needs no runtime.
fn block_on(wait: impl Future<Output = Decision>) -> Decision {
    let mut wait = pin!(wait);
    loop {
        if let Poll::Ready(decision) = wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return decision;
        }
    }
}
