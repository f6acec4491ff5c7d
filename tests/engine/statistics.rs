//! What a limiter counts.

use ringlimit::{Registry, Stats};

use crate::support::*;

#[test]
fn each_outcome_has_its_own_count_and_peeks_have_none() {
    let limiter = capped(LOG, "2/10s", 2);
    limiter.set_override("trial", policy(LOG, "1/10s").with_shadow(true));
    let at = limiter.at(secs(0));
    let passed = ["a", "trial", "newcomer"].map(|key| passes(at, key, 5));
    assert_eq!(passed, [2, 5, 0]);
    assert!(!at.peek("a").is_allowed() && !at.peek("newcomer").is_allowed());

    let stats = limiter.stats();
    assert_eq!(
        (stats.allowed, stats.denied, stats.shadow_denied),
        (3, 8, 4)
    );
    assert_eq!((stats.refused_at_cap, stats.live_keys), (5, 2));
    limiter.at(secs(60)).sweep();
    let stats = limiter.stats();
    assert_eq!((stats.live_keys, stats.evictions), (0, 2));
}

#[test]
fn counts_of_threads_that_have_ended_are_kept() {
    let limiter = limiter(FIXED, "100/1h");
    for _ in 0..3 {
        race(4, |_| passes(limiter.at(secs(0)), "a", 500));
    }
    let stats = limiter.stats();
    assert_eq!((stats.allowed, stats.denied), (100, 5_900));
}

#[test]
fn a_hundred_threads_at_once_lose_no_count() {
    let (limiter, all_alive) = (limiter(FIXED, "100/1h"), std::sync::Barrier::new(100));
    race(100, |_| {
        let first = passes(limiter.at(secs(0)), "a", 1);
        all_alive.wait();
        first + passes(limiter.at(secs(0)), "a", 1_999)
    });
    let stats = limiter.stats();
    assert_eq!((stats.allowed, stats.denied), (100, 199_900));
}

#[test]
fn each_resource_counts_for_itself_across_changes_of_policy() {
    let registry = Registry::new();
    registry.add_resource("idle", LOG, "1/1h").unwrap();
    for strategy in STRATEGIES {
        registry.add_resource("busy", strategy, "1/1h").unwrap();
        assert!(registry.is_allowed("busy", 0) && !registry.is_allowed("busy", 0));
    }
    let stats = |id| registry.resource(id).unwrap().stats();
    assert_eq!((stats("busy").allowed, stats("busy").denied), (3, 3));
    assert_eq!(stats("idle"), Stats::default());
}
