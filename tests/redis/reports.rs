//! Statistics, metrics and warnings.

use std::sync::Mutex;

use ringlimit::redis::Cause;

use crate::server::Server;
use crate::support::{LOG, admitted, connect, lasting};

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[tokio::test]
async fn each_cause_is_counted_and_logged_once() {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let mut server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", lasting(LOG, 3)).unwrap();
    assert_eq!(admitted(&limiter, "a", 10).await, 3);
    let stats = store.stats();
    assert!(
        stats.round_trips >= 4 && !stats.round_trip_time.is_zero(),
        "{stats:?}"
    );

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(admitted(&limiter, "b", 20).await, 3);
    server.kill();
    assert_eq!(admitted(&limiter, "c", 30).await, 3);
    let degraded = Vec::from_iter(Cause::ALL.iter().map(|&cause| limiter.degraded(cause)));
    assert_eq!(degraded, [30, 20, 0, 0]);
    assert_eq!((limiter.stats().allowed, limiter.stats().denied), (9, 51));

    let address = format!("127.0.0.1:{}:", server.port());
    let mut warnings = WARNINGS.0.lock().unwrap().clone();
    warnings.retain(|warning| warning.contains(&address));
    let is_each_once =
        matches!(&warnings[..], [full, down] if full.contains("OOM") && down.contains("(down)"));
    assert!(is_each_once, "{warnings:?}");
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn a_store_publishes_what_a_limiter_in_process_does_and_more() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let mut server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", lasting(LOG, 3)).unwrap();
    assert_eq!(admitted(&limiter, "a", 4).await, 3);
    server.kill();
    assert_eq!(admitted(&limiter, "b", 2).await, 2);

    let recorder = DebuggingRecorder::new();
    let publisher = ringlimit::metrics::Publisher::of_redis(store.clone());
    metrics::with_local_recorder(&recorder, || (0..2).for_each(|_| publisher.publish()));
    let series = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str, label: &str| {
        let is_wanted = |key: &metrics::Key| {
            key.name() == name && (label.is_empty() || key.labels().any(|l| l.value() == label))
        };
        match series
            .iter()
            .find(|(key, ..)| is_wanted(key.key()))
            .map(|series| &series.3)
        {
            Some(DebugValue::Counter(count)) => *count,
            Some(DebugValue::Gauge(level)) => level.0 as u64,
            _ => panic!("there is no {name} for {label:?} in {series:?}"),
        }
    };
    assert_eq!(value("ringlimit_requests_total", "allowed"), 5);
    assert_eq!(value("ringlimit_redis_degraded_total", "down"), 2);
    assert_eq!(value("ringlimit_redis_degraded_total", "late"), 0);
    assert_eq!(value("ringlimit_redis_replicas", ""), 1);
    assert_eq!(
        value("ringlimit_redis_round_trips_total", ""),
        store.stats().round_trips
    );
}
