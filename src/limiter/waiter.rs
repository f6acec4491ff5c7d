//! One request's wait for its turn, first come, first served. Limiters in process and on Redis
//! use it, and so does a gate's delay.
//!
//! The caller asks its limiter, and hands a denial to [`Waiter::retry`]. That sleeps until it is
//! worth asking again, or says that the wait is over.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::queues::{QueuePlace, Queues};
use crate::model::id::unique_id;
use crate::model::manual_clock::ManualClock;
use crate::store::tables::key::HashedKey;

/// The queue that a request would join.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'a> {
    pub(crate) queues: &'a Queues,
    pub(crate) key: HashedKey,
    /// The clock to wait by, if not the real one.
    pub(crate) clock: Option<&'a ManualClock>,
}

/// A way to sleep: in a task, or by blocking a thread.
pub(crate) trait Sleeper {
    fn new() -> Self;

    /// The real time since [`new`](Self::new).
    fn elapsed(&self) -> Duration;

    /// Ends a sleep early. If none is going on, it ends the next.
    fn waker(&self) -> &Waker;

    /// With no span, until it is woken.
    async fn sleep(&self, span: Option<Duration>);
}

pub(crate) struct Waiter<'a, S> {
    /// Only the first in a queue may pass.
    pub(crate) is_first: bool,
    pub(crate) slept: Duration,
    /// Set once it has found the queue full.
    pub(crate) found_queue_full: bool,
    joined: Option<Joined<'a, S>>,
}

struct Joined<'a, S> {
    place: QueuePlace<'a>,
    sleeper: S,
    alarm: Option<Alarm<'a>>,
}

impl<'a, S: Sleeper> Waiter<'a, S> {
    #[inline]
    pub(crate) fn new(is_first: bool) -> Self {
        Self {
            is_first,
            slept: Duration::ZERO,
            found_queue_full: false,
            joined: None,
        }
    }

    /// Sleeps until a request that was told to wait for `pause` should ask again. False if it
    /// should give up, because that is past the timeout or the queue is full.
    pub(crate) async fn retry(
        &mut self,
        queue: Queue<'a>,
        pause: Duration,
        timeout: Duration,
    ) -> bool {
        if pause > timeout.saturating_sub(self.slept) {
            return false;
        }
        let joined = match &mut self.joined {
            Some(joined) => {
                joined.sleep(self.slept, pause).await;
                joined
            }
            // The caller asks again without sleeping. Quota that was freed just before it joined
            // the queue has woken nobody.
            None => match Joined::new(queue) {
                Some(joined) => self.joined.insert(joined),
                None => {
                    self.found_queue_full = true;
                    return false;
                }
            },
        };
        loop {
            self.is_first = joined.place.is_first(joined.sleeper.waker());
            self.slept = joined.elapsed();
            if self.is_first || self.slept >= timeout {
                return true;
            }
            joined.sleep(self.slept, timeout - self.slept).await;
        }
    }
}

impl<'a, S: Sleeper> Joined<'a, S> {
    fn new(queue: Queue<'a>) -> Option<Self> {
        let alarm = |clock: &'a ManualClock| Alarm {
            clock,
            id: unique_id(),
            started: clock.now(),
        };
        Some(Self {
            place: queue.queues.join(queue.key)?,
            sleeper: S::new(),
            alarm: queue.clock.map(alarm),
        })
    }

    fn elapsed(&self) -> Duration {
        match &self.alarm {
            Some(alarm) => alarm.clock.now() - alarm.started,
            None => self.sleeper.elapsed(),
        }
    }

    /// Sleeps for `span`. A manual clock may have moved since `slept` was read, so its alarm is set
    /// from `slept` and not from the clock's present time.
    async fn sleep(&self, slept: Duration, span: Duration) {
        if let Some(Alarm { clock, id, started }) = &self.alarm {
            let due = (*started + slept).saturating_add(span);
            clock.wake_at(*id, due, self.sleeper.waker());
        }
        (self.sleeper.sleep(self.alarm.is_none().then_some(span))).await;
    }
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

/// Blocks the thread, so its futures are never pending.
pub(crate) struct InThread(std::time::Instant, Waker);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Sleeper for InThread {
    fn new() -> Self {
        Self(
            std::time::Instant::now(),
            Arc::new(Unpark(thread::current())).into(),
        )
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    fn waker(&self) -> &Waker {
        &self.1
    }

    async fn sleep(&self, span: Option<Duration>) {
        span.map_or_else(thread::park, thread::park_timeout);
    }
}

#[cfg(feature = "tokio")]
pub(crate) use self::in_task::InTask;

#[cfg(feature = "tokio")]
mod in_task {
    use tokio::sync::Notify;
    use tokio::time::Instant;

    use super::{Arc, Duration, Sleeper, Wake, Waker};

    pub(crate) struct InTask(Instant, Waker, Arc<Notifier>);

    struct Notifier(Notify);

    impl Wake for Notifier {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }

    impl Sleeper for InTask {
        fn new() -> Self {
            let notifier = Arc::new(Notifier(Notify::new()));
            Self(Instant::now(), Arc::clone(&notifier).into(), notifier)
        }

        fn elapsed(&self) -> Duration {
            self.0.elapsed()
        }

        fn waker(&self) -> &Waker {
            &self.1
        }

        async fn sleep(&self, span: Option<Duration>) {
            let woken = self.2.0.notified();
            match span {
                Some(span) => _ = tokio::time::timeout(span, woken).await,
                None => woken.await,
            }
        }
    }
}
