//! What a limiter and a connection have done.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::limiter::RedisLimiter;
use super::link::Cause;
use super::store::RedisStore;
use crate::limiter::Stats;

/// What a connection has done since it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreStats {
    /// How many processes share the limits, as last counted.
    pub replicas: u32,
    /// Batches that the server has answered.
    pub round_trips: u64,
    /// The sum of their times. Divide the growth of this by that of `round_trips` for the mean.
    pub round_trip_time: Duration,
}

impl RedisStore {
    /// Counts since the store was made.
    pub fn stats(&self) -> StoreStats {
        let (round_trips, round_trip_time) = self.store.link.health().round_trips();
        StoreStats {
            replicas: self.store.link.replicas(),
            round_trips,
            round_trip_time,
        }
    }
}

impl RedisLimiter {
    /// This limiter's requests since it was made, counted as in process. The figures on keys are
    /// for those that it follows in process, ready for an outage. The bytes include what it has yet
    /// to write back.
    pub fn stats(&self) -> Stats {
        let mut stats = self.shared.fallback.seen.0.stats();
        stats.live_bytes += self.shared.corrections.unwritten.0.stats().live_bytes;
        self.shared.counters.with_outcomes(stats)
    }

    /// How many of those requests were decided without the server for this cause.
    pub fn degraded(&self, cause: Cause) -> u64 {
        self.shared.degraded[cause as usize].load(Relaxed)
    }
}
