//! Waiting until a request is admitted.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::shared::Shared;
use super::{At, RateLimiter};
use crate::model::decision::Decision;
use crate::model::key::Key;
use crate::model::time::{When, caller_millis};

impl RateLimiter {
    /// Sleeps until a request of `cost` units is admitted, for at most `timeout`.
    ///
    /// The denial comes back at once if the request would not fit by then or if waiting does not
    /// help, as with a cost that never fits. `Duration::MAX` sets no deadline.
    ///
    /// Nothing is held or charged during a sleep, so dropping the future is safe, and waiters are
    /// served in no particular order. A wait counts once in the statistics, when it ends.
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
    pub async fn wait(&self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        let when = |_| Some(When::Live);
        self.shared.wait(key, cost, timeout, when).await
    }
}

impl At<'_> {
    /// See [`RateLimiter::wait`]. This time advances by what Tokio has slept, so it also follows
    /// a paused Tokio clock.
    pub async fn wait(self, key: impl Key, cost: u32, timeout: Duration) -> Decision {
        let when = |slept| caller_millis(self.time.saturating_add(slept)).map(When::At);
        self.shared.wait(key, cost, timeout, when).await
    }
}

impl Shared {
    /// `when` gives the time after so much sleep, or `None` if that is out of range.
    async fn wait(
        &self,
        key: impl Key,
        cost: u32,
        timeout: Duration,
        when: impl Fn(Duration) -> Option<When>,
    ) -> Decision {
        let (start, mut slept) = (Instant::now(), Duration::ZERO);
        loop {
            let decision = match when(slept) {
                Some(when) => self.check_uncounted(key.as_key(), cost, when),
                None => self.time_out_of_range(),
            };
            match decision.retry_after() {
                Some(pause) if pause <= timeout.saturating_sub(slept) => sleep(pause).await,
                _ => {
                    self.count(&decision);
                    return decision;
                }
            }
            slept = start.elapsed();
        }
    }
}
