//! Publishing statistics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use ringlimit::metrics::Publisher;
use ringlimit::{Policy, RateLimiter, Registry};

/// Each series that one call touches, as its name and labels, with what a counter gained or
/// what a gauge was set to.
fn publish(publisher: &Publisher) -> BTreeMap<String, u64> {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || publisher.publish());
    let series = recorder.snapshotter().snapshot().into_vec().into_iter();
    series
        .map(|(key, _, description, value)| {
            assert!(description.is_some());
            let labels = (key.key().labels()).map(|l| format!(" {}={}", l.key(), l.value()));
            let name = key.key().name().to_owned() + &labels.collect::<String>();
            match value {
                DebugValue::Counter(count) => (name, count),
                DebugValue::Gauge(level) => (name, level.0 as u64),
                other => panic!("{name} is {other:?}"),
            }
        })
        .collect()
}

#[test]
fn every_statistic_is_published_and_no_label_holds_a_key() {
    let policy = Policy::parse("sliding-window-log", "2/10s").unwrap();
    let settings = RateLimiter::builder(policy.clone()).name("api").max_keys(2);
    let limiter = settings.build().unwrap();
    limiter.set_override("trial", policy.with_shadow(true));
    for (key, time, requests) in [("a", 0, 5), ("trial", 9, 8), ("newcomer", 9, 2)] {
        (0..requests).for_each(|_| _ = limiter.allow(key, time));
    }
    limiter.at(Duration::from_secs(12)).sweep();

    let bytes = limiter.stats().live_bytes as u64;
    assert!(bytes >= 85);
    let expected = [
        ("ringlimit_evictions_total resource=api", 1),
        ("ringlimit_live_bytes resource=api", bytes),
        ("ringlimit_live_keys resource=api", 1),
        ("ringlimit_refused_at_cap_total resource=api", 2),
        ("ringlimit_requests_total resource=api outcome=allowed", 4),
        ("ringlimit_requests_total resource=api outcome=denied", 5),
        (
            "ringlimit_requests_total resource=api outcome=shadow_denied",
            6,
        ),
    ];
    let expected = BTreeMap::from(expected.map(|(name, value)| (name.to_owned(), value)));
    assert_eq!(publish(&Publisher::of_limiter(limiter)), expected);
}

#[test]
fn a_registry_is_followed_as_resources_come_go_and_come_again() {
    let registry = Arc::new(Registry::new());
    let publisher = Publisher::of_registry(Arc::clone(&registry));
    let add = || {
        registry
            .add_resource("api", "token-bucket", "9/1h")
            .unwrap()
    };
    let serve = |users| (0..users).all(|user| registry.check("api", user).unwrap().is_allowed());
    let allowed_and_keys = || {
        let series = publish(&publisher);
        let allowed = series.get("ringlimit_requests_total resource=api outcome=allowed");
        (allowed.copied(), series["ringlimit_live_keys resource=api"])
    };
    assert!(publish(&publisher).is_empty());

    add();
    assert!(serve(3));
    assert_eq!(allowed_and_keys(), (Some(3), 3));
    assert!(serve(2));
    assert_eq!(allowed_and_keys(), (Some(2), 3));

    registry.remove_resource("api");
    add();
    assert!(serve(7));
    assert_eq!(allowed_and_keys(), (Some(7), 7));
    registry.remove_resource("api");
    assert_eq!(allowed_and_keys(), (None, 0));
}
