//! Waiting until a request is admitted, first come, first served.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::queues::Place;
use super::shared::Shared;
use super::{At, RateLimiter};
use crate::model::decision::Decision;
use crate::model::key::{Key, KeyRef};
use crate::model::manual_clock::ManualClock;
use crate::model::time::{When, caller_millis};
use crate::store::rules::unique_id;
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
        Waiter::new(&self.shared, None, cost, timeout)
            .sleep(key)
            .await
    }

    /// As `wait`, in the same queue, but it blocks the thread and needs no runtime.
    pub fn wait_blocking(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        Waiter::new(&self.shared, None, cost, timeout).block(key.as_key())
    }
}

impl At<'_> {
    /// See [`RateLimiter::wait`]. This time advances by what Tokio has slept, so it also follows
    /// a paused Tokio clock.
    #[cfg(feature = "tokio")]
    pub async fn wait(self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        Waiter::new(self.shared, Some(self.time), cost, timeout)
            .sleep(key)
            .await
    }

    /// See [`RateLimiter::wait_blocking`]. This time advances by what the thread has slept.
    pub fn wait_blocking(self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        Waiter::new(self.shared, Some(self.time), cost, timeout).block(key.as_key())
    }
}

#[derive(Clone, Copy)]
struct Waiter<'a> {
    shared: &'a Shared,
    /// The caller's time at the start, if the live clock is not to be used.
    start: Option<Duration>,
    cost: u32,
    timeout: Duration,
}

impl<'a> Waiter<'a> {
    fn new(shared: &'a Shared, start: Option<Duration>, cost: u32, timeout: Duration) -> Self {
        Self {
            shared,
            start,
            cost,
            timeout,
        }
    }

    #[cfg(feature = "tokio")]
    async fn sleep(self, key: impl Key) -> Decision {
        use std::task::Poll;
        use tokio::time::{Instant, sleep};

        let decision = match self.arrive(key.as_key()) {
            Break(decision) => decision,
            Continue(place) if let Some(alarm) = self.alarm() => {
                std::future::poll_fn(move |cx| {
                    let decision = self.step_by(&alarm, key.as_key(), &place, cx.waker());
                    decision.map_or(Poll::Pending, Poll::Ready)
                })
                .await
            }
            Continue(place) => {
                let (started, mut timer) = (Instant::now(), std::pin::pin!(None));
                std::future::poll_fn(move |cx| {
                    loop {
                        match self.step(key.as_key(), &place, started.elapsed(), cx.waker()) {
                            Break(decision) => return Poll::Ready(decision),
                            Continue(pause) => timer.set(Some(sleep(pause))),
                        }
                        if timer
                            .as_mut()
                            .as_pin_mut()
                            .is_none_or(|timer| timer.poll(cx).is_pending())
                        {
                            return Poll::Pending;
                        }
                    }
                })
                .await
            }
        };
        self.shared.count(&decision);
        decision
    }

    fn block(self, key: KeyRef<'_>) -> Decision {
        let decision = match self.arrive(key) {
            Break(decision) => decision,
            Continue(place) if let Some(alarm) = self.alarm() => {
                let waker = Arc::new(Unpark(thread::current())).into();
                loop {
                    match self.step_by(&alarm, key, &place, &waker) {
                        Some(decision) => break decision,
                        None => thread::park(),
                    }
                }
            }
            Continue(place) => {
                let (started, waker) = (Instant::now(), Arc::new(Unpark(thread::current())).into());
                loop {
                    match self.step(key, &place, started.elapsed(), &waker) {
                        Break(decision) => break decision,
                        Continue(pause) => thread::park_timeout(pause),
                    }
                }
            }
        };
        self.shared.count(&decision);
        decision
    }

    /// Ends the wait at once, or joins the key's queue.
    fn arrive(&self, key: KeyRef<'_>) -> ControlFlow<Decision, Place<'a>> {
        let Shared { queues, .. } = self.shared;
        let is_first = self.cost == 0 || !queues.has_waiter(|| self.shared.hash(key));
        let decision = self.ask(key, is_first, Duration::ZERO);
        pause(decision, self.timeout)?;
        (queues.join(self.shared.hash(key))).map_or(Break(decision), Continue)
    }

    /// Ends the wait, or says how long to sleep unless `waker` is woken.
    fn step(
        &self,
        key: KeyRef<'_>,
        place: &Place<'_>,
        slept: Duration,
        waker: &Waker,
    ) -> ControlFlow<Decision, Duration> {
        let (is_first, left) = (place.is_first(waker), self.timeout.saturating_sub(slept));
        if !is_first && !left.is_zero() {
            return Continue(left);
        }
        pause(self.ask(key, is_first, slept), left)
    }

    /// `None` unless it waits by a manual clock.
    fn alarm(&self) -> Option<Alarm<'a>> {
        let clock = self
            .shared
            .store
            .clock
            .as_ref()
            .filter(|_| self.start.is_none())?;
        let (id, started) = (unique_id(), clock.now());
        Some(Alarm { clock, id, started })
    }

    /// A [`step`](Self::step) whose sleep is left to a manual clock.
    fn step_by(
        &self,
        alarm: &Alarm<'_>,
        key: KeyRef<'_>,
        place: &Place<'_>,
        waker: &Waker,
    ) -> Option<Decision> {
        let now = alarm.clock.now();
        self.step(key, place, now - alarm.started, waker)
            .map_continue(|pause| {
                alarm
                    .clock
                    .wake_at(alarm.id, now.saturating_add(pause), waker)
            })
            .break_value()
    }

    /// Only the first in a queue can pass.
    fn ask(&self, key: KeyRef<'_>, is_first: bool, slept: Duration) -> Decision {
        let at = |start: Duration| caller_millis(start.saturating_add(slept)).map(When::At);
        let Some(when) = self.start.map_or(Some(When::Live), at) else {
            return self.shared.time_out_of_range();
        };
        let ask = |demand| self.shared.ask_uncounted(key, demand, when);
        if !is_first {
            let decision = ask(Demand::peek(self.cost));
            // A shadow policy or an exemption makes nobody wait, so its queue is about to empty.
            if !decision.is_shadow() && !decision.is_exempt() {
                return decision.behind_others();
            }
        }
        ask(Demand::spend(self.cost))
    }
}

/// A decision ends the wait, unless the request may fit within the time that is `left`.
pub(crate) fn pause(decision: Decision, left: Duration) -> ControlFlow<Decision, Duration> {
    (decision.retry_after().filter(|&pause| pause <= left)).map_or(Break(decision), Continue)
}

/// One waiter's use of a manual clock.
struct Alarm<'a> {
    clock: &'a ManualClock,
    id: u64,
    started: Duration,
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.clock.forget(self.id);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
