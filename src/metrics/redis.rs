//! The series that only a store on Redis has.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::Reading;
use crate::redis::{Cause, RedisStore};

const DEGRADED: &str = "ringlimit_redis_degraded_total";
const ROUND_TRIPS: &str = "ringlimit_redis_round_trips_total";
const ROUND_TRIP_MICROS: &str = "ringlimit_redis_round_trip_microseconds_total";
const REPLICAS: &str = "ringlimit_redis_replicas";

#[derive(Debug)]
pub(super) struct RedisSource {
    store: RedisStore,
    published: Mutex<LastPublished>,
}

#[derive(Debug, Default)]
struct LastPublished {
    round_trips: u64,
    micros: u64,
    degraded: HashMap<(u64, Cause), u64>,
}

impl RedisSource {
    pub(super) fn new(store: RedisStore) -> Self {
        let published = Mutex::default();
        Self { store, published }
    }

    /// Publishes these series, and gives the statistics that any limiter has.
    pub(super) fn publish_and_read(&self) -> Vec<Reading> {
        describe_counter!(DEGRADED, "Requests decided without the server, by cause.");
        describe_counter!(ROUND_TRIPS, "Batches that the server has answered.");
        describe_counter!(ROUND_TRIP_MICROS, "The sum of those batches' times.");
        describe_gauge!(REPLICAS, "Processes that share the limits.");

        let mut published = self
            .published
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (before, stats) = (mem::take(&mut *published), self.store.stats());
        (published.round_trips, published.micros) =
            (stats.round_trips, stats.round_trip_time.as_micros() as u64);
        counter!(ROUND_TRIPS).increment(published.round_trips - before.round_trips);
        counter!(ROUND_TRIP_MICROS).increment(published.micros - before.micros);
        gauge!(REPLICAS).set(stats.replicas);

        let mut readings = Vec::new();
        for limiter in self.store.limiters() {
            let (resource, start): (Arc<str>, _) = (limiter.name().into(), limiter.id());
            for &cause in Cause::ALL {
                let count = limiter.degraded(cause);
                let growth = count - before.degraded.get(&(start, cause)).unwrap_or(&0);
                counter!(DEGRADED, "resource" => Arc::clone(&resource), "cause" => cause.name())
                    .increment(growth);
                published.degraded.insert((start, cause), count);
            }
            let stats = limiter.stats();
            readings.push(Reading {
                resource,
                stats,
                start,
            });
        }
        readings
    }
}
