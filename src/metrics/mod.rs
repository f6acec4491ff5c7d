//! Statistics through the [`metrics`] crate.
//!
//! Each of these series has the label `resource`, the limiter's name. No label holds a user's key.
//!
//! | Name | Kind | From [`Stats`] |
//! |---|---|---|
//! | `ringlimit_requests_total` | counter | `outcome` is `allowed`, `denied` or `shadow_denied` |
//! | `ringlimit_refused_at_cap_total` | counter | `refused_at_cap` |
//! | `ringlimit_evictions_total` | counter | `evictions` |
//! | `ringlimit_live_keys` | gauge | `live_keys` |
//! | `ringlimit_live_bytes` | gauge | `live_bytes` |
//!
//! A store on Redis has these too. Only the first has the label `resource`.
//!
//! | Name | Kind | What |
//! |---|---|---|
//! | `ringlimit_redis_degraded_total` | counter | Requests decided without the server, by `cause` |
//! | `ringlimit_redis_round_trips_total` | counter | Batches answered |
//! | `ringlimit_redis_round_trip_microseconds_total` | counter | The sum of their times |
//! | `ringlimit_redis_replicas` | gauge | Processes that share the limits |

#[cfg(feature = "redis")]
mod redis;

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::{RateLimiter, Registry, Stats};

const REQUESTS: &str = "ringlimit_requests_total";
const REFUSED_AT_CAP: &str = "ringlimit_refused_at_cap_total";
const EVICTIONS: &str = "ringlimit_evictions_total";
const LIVE_KEYS: &str = "ringlimit_live_keys";
const LIVE_BYTES: &str = "ringlimit_live_bytes";

/// Copies statistics to the installed recorder each time it is asked to.
///
/// Requests never touch the recorder and no thread is started: call [`publish`](Self::publish)
/// before each scrape or on a timer. Keep one publisher for each source, since each adds what
/// has happened since its own last call.
///
/// ```
/// use ringlimit::{Registry, metrics::Publisher};
/// use std::sync::Arc;
///
/// let registry = Arc::new(Registry::new());
/// let publisher = Publisher::of_registry(Arc::clone(&registry));
/// registry.add_resource("search", "token-bucket", "100/1m")?;
/// publisher.publish();
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Debug)]
pub struct Publisher {
    source: Source,
    /// What was last published, by the id of the statistics' start. A name would not do, because a
    /// resource that is added again counts from 0.
    published: Mutex<HashMap<u64, (Arc<str>, Stats)>>,
}

#[derive(Debug)]
enum Source {
    Limiter(RateLimiter),
    Registry(Arc<Registry>),
    #[cfg(feature = "redis")]
    Redis(redis::RedisSource),
}

impl Publisher {
    /// Publishes one limiter, under its [name](RateLimiter::name).
    pub fn of_limiter(limiter: RateLimiter) -> Self {
        Self::of(Source::Limiter(limiter))
    }

    /// Publishes every resource that the registry has at the time of each call.
    pub fn of_registry(registry: Arc<Registry>) -> Self {
        Self::of(Source::Registry(registry))
    }

    /// Publishes a store on Redis, and every limiter that it has at the time of each call.
    #[cfg(feature = "redis")]
    pub fn of_redis(store: crate::redis::RedisStore) -> Self {
        Self::of(Source::Redis(redis::RedisSource::new(store)))
    }

    /// Brings the recorder up to date. The gauges of a resource that is gone fall to 0.
    pub fn publish(&self) {
        describe_counter!(REQUESTS, "Requests decided, by outcome.");
        describe_counter!(REFUSED_AT_CAP, "Requests of new keys that met the key cap.");
        describe_counter!(EVICTIONS, "Keys evicted.");
        describe_gauge!(LIVE_KEYS, "Keys held now.");
        describe_gauge!(LIVE_BYTES, "Bytes that those keys count for.");

        let mut published = self
            .published
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut previous = mem::take(&mut *published);
        let readings = self.source.read();
        let known: Vec<_> = readings
            .iter()
            .map(|reading| previous.remove(&reading.start))
            .collect();
        // Zero the gauges of removed resources first, because a new resource may have taken over
        // the name.
        for (resource, _) in previous.into_values() {
            gauge!(LIVE_KEYS, "resource" => Arc::clone(&resource)).set(0);
            gauge!(LIVE_BYTES, "resource" => resource).set(0);
        }
        for (
            Reading {
                resource,
                stats,
                start,
            },
            known,
        ) in readings.into_iter().zip(known)
        {
            record(
                &resource,
                &known.map_or_else(Stats::default, |(_, before)| before),
                &stats,
            );
            published.insert(start, (resource, stats));
        }
    }

    fn of(source: Source) -> Self {
        let published = Mutex::default();
        Self { source, published }
    }
}

/// One limiter's statistics.
struct Reading {
    resource: Arc<str>,
    stats: Stats,
    /// Changes when they start from 0 again.
    start: u64,
}

impl Source {
    fn read(&self) -> Vec<Reading> {
        let read = |limiter: &RateLimiter| {
            let ((stats, start), resource) = (limiter.stats_and_start(), limiter.name().into());
            Reading {
                resource,
                stats,
                start,
            }
        };
        match self {
            Self::Limiter(limiter) => vec![read(limiter)],
            Self::Registry(registry) => (registry.resources().iter())
                .filter_map(|id| Some(read(&registry.resource(id).ok()?)))
                .collect(),
            #[cfg(feature = "redis")]
            Self::Redis(source) => source.publish_and_read(),
        }
    }
}

fn record(resource: &Arc<str>, before: &Stats, now: &Stats) {
    let growth = |count: fn(&Stats) -> u64| count(now).saturating_sub(count(before));
    let resource = || Arc::clone(resource);
    let requests = |outcome| counter!(REQUESTS, "resource" => resource(), "outcome" => outcome);
    requests("allowed").increment(growth(|stats| stats.allowed));
    requests("denied").increment(growth(|stats| stats.denied));
    requests("shadow_denied").increment(growth(|stats| stats.shadow_denied));
    counter!(REFUSED_AT_CAP, "resource" => resource())
        .increment(growth(|stats| stats.refused_at_cap));
    counter!(EVICTIONS, "resource" => resource()).increment(growth(|stats| stats.evictions));
    gauge!(LIVE_KEYS, "resource" => resource()).set(now.live_keys as f64);
    gauge!(LIVE_BYTES, "resource" => resource()).set(now.live_bytes as f64);
}
