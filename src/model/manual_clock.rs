//! A clock that a test moves.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::time::{MAX_TIME_MILLIS, caller_millis};

/// A clock for a whole limiter or registry, which moves only when it is told to. With it, tests of
/// checks, waits, gates and reloads need no sleeping.
///
/// It counts whole milliseconds from the Unix epoch, and stops at 10^13 s. Clones share the time.
///
/// ```
/// use ringlimit::{ManualClock, Policy, RateLimiter};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let limiter = RateLimiter::builder(Policy::parse("token-bucket", "1/h")?).clock(clock.clone()).build()?;
/// assert!(limiter.check("alice").is_allowed());
/// assert!(!limiter.check("alice").is_allowed());
/// clock.advance(Duration::from_secs(3_600));
/// assert!(limiter.check("alice").is_allowed());
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ManualClock(Arc<ClockState>);

#[derive(Default)]
struct ClockState {
    millis: AtomicU64,
    /// Each sleeper's due time and waker, by the sleeper's id.
    sleepers: Mutex<HashMap<u64, (Duration, Waker)>>,
}

impl ManualClock {
    /// A clock at time 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        Duration::from_millis(self.millis())
    }

    /// Moves the time on by the whole milliseconds of `span`, and wakes the waiters that are due.
    pub fn advance(&self, span: Duration) {
        let span = caller_millis(span).unwrap_or(MAX_TIME_MILLIS);
        let later = |millis: u64| Some((millis + span).min(MAX_TIME_MILLIS));
        let _ = self.0.millis.fetch_update(SeqCst, SeqCst, later);
        let now = self.now();
        let due: Vec<_> = self
            .sleepers()
            .extract_if(|_, (at, _)| *at <= now)
            .collect();
        due.into_iter().for_each(|(_, (_, waker))| waker.wake());
    }

    pub(crate) fn millis(&self) -> u64 {
        self.0.millis.load(SeqCst)
    }

    /// Sets a sleeper's one alarm.
    pub(crate) fn wake_at(&self, sleeper: u64, time: Duration, waker: &Waker) {
        self.sleepers().insert(sleeper, (time, waker.clone()));
        // The clock may have passed `time` just before the alarm was registered.
        if time <= self.now() {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn forget(&self, sleeper: u64) {
        self.sleepers().remove(&sleeper);
    }

    fn sleepers(&self) -> MutexGuard<'_, HashMap<u64, (Duration, Waker)>> {
        self.0
            .sleepers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Two clocks are equal only if one is a clone of the other.
impl PartialEq for ManualClock {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
