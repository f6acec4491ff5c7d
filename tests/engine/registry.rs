//! Named resources.

use ringlimit::{Error, RateLimiter, Registry};

use crate::support::*;

fn registry_with(strategy: &str, limits: &str) -> Registry {
    let registry = Registry::new();
    registry.add_resource("api", strategy, limits).unwrap();
    registry
}

#[test]
fn adding_an_id_again_swaps_its_policy_and_drops_its_state() {
    let registry = registry_with(FIXED, "2,5");
    let allow = |time| registry.is_allowed("api", time);
    assert_eq!([1, 2, 4].map(allow), [true, true, false]);
    for _even_with_the_same_policy in 0..2 {
        (registry.add_resource("api", "sliding-window-counter", "2,3")).unwrap();
        assert_eq!([6, 7, 8].map(allow), [true, true, false]);
    }
}

#[test]
fn an_unknown_resource_is_denied_or_an_error() {
    let registry = registry_with(LOG, "1,1");
    let unknown = Some(Error::UnknownResource("API".into()));
    assert!(!registry.is_allowed("API", 0));
    assert_eq!(registry.check("API", "a").err(), unknown);
    assert_eq!(registry.check_n("API", "a", 0).err(), unknown);
    assert_eq!(registry.peek("API", "a").err(), unknown);
    assert_eq!(registry.reset("API", "a").err(), unknown);
    assert_eq!(registry.update("API", policy(LOG, "1,1")).err(), unknown);
    assert_eq!(registry.resource("API").err(), unknown);
}

#[test]
fn every_operation_reaches_the_resource_by_name() {
    let registry = registry_with(LOG, "5/1h");
    assert_eq!(registry.check("api", "a").unwrap().remaining(), 4);
    assert_eq!(registry.check_n("api", "a", 3).unwrap().remaining(), 1);
    registry.update("api", policy(LOG, "10/1h")).unwrap();
    assert_eq!(registry.peek("api", "a").unwrap().remaining(), 6);
    assert_eq!(registry.reset("api", "a"), Ok(true));
    assert_eq!(registry.peek("api", "a").unwrap().remaining(), 10);
}

#[test]
fn the_whole_resource_counts_apart_from_users_and_outside_the_cap() {
    let registry = Registry::new();
    let settings = RateLimiter::builder(policy(LOG, "1/10s")).max_keys(3);
    registry.add_limiter("api", settings).unwrap();
    let users = registry.resource("api").unwrap();
    assert!(users.allow("", 0) && users.allow("api", 0) && users.allow(0, 0));
    assert!(registry.is_allowed("api", 0));
    assert_eq!(users.at(secs(100)).sweep(), 3);
    assert!(!registry.is_allowed("api", 9), "it is never evicted");
}

#[test]
fn an_update_keeps_the_usage_of_the_whole_resource() {
    for strategy in STRATEGIES {
        let registry = registry_with(strategy, "2/1h");
        let passed = || (0..9).filter(|_| registry.is_allowed("api", 0)).count();
        assert_eq!(passed(), 2);
        registry.update("api", policy(strategy, "5/1h")).unwrap();
        assert_eq!(passed(), 3);
    }
}

#[test]
fn many_resources_are_listed_in_order_and_share_nothing() {
    let registry = Registry::new();
    let ids: Vec<_> = (0..300).map(|n| format!("{n:03}").repeat(n + 1)).collect();
    for id in ids.iter().rev() {
        registry.add_resource(id, LOG, "1/1h").unwrap();
        assert!(registry.is_allowed(id, 0));
    }
    assert_eq!(registry.resources(), ids);
    for id in &ids {
        assert_eq!(registry.resource(id).unwrap().name(), id);
        assert!(registry.remove_resource(id) && !registry.remove_resource(id));
    }
    assert!(registry.resources().is_empty());
}

#[test]
fn a_handle_sees_new_policies_and_outlives_its_resource() {
    let registry = registry_with(LOG, "1/1h");
    let handle = registry.resource("api").unwrap();
    registry.add_resource("api", FIXED, "3/1h").unwrap();
    assert_eq!(passes(handle.at(secs(0)), "a", 2), 2);
    registry.remove_resource("api");
    assert!(registry.check("api", "a").is_err());
    drop(registry);
    assert_eq!(passes(handle.at(secs(0)), "a", 9), 1);
}

#[test]
fn a_handle_follows_its_id_through_add_limiter() {
    let registry = registry_with(LOG, "50/1m");
    let handle = registry.resource("api").unwrap();
    handle.exempt("a");
    assert!(handle.check("b").is_allowed());
    let settings = RateLimiter::builder(policy(LOG, "1/1m")).max_keys(1);
    assert_eq!(
        registry.add_limiter("api", settings.clone().max_keys(0)),
        Err(Error::ZeroMaxKeys)
    );
    assert_eq!(handle.peek("b").remaining(), 49);

    registry.add_limiter("api", settings).unwrap();
    assert_eq!((handle.stats(), handle.name()), (Default::default(), "api"));
    assert_eq!(
        ["a", "b"].map(|key| passes(handle.at(secs(0)), key, 50)),
        [1, 0]
    );
}

#[test]
fn a_handle_follows_its_id_through_a_removal_and_a_later_adding() {
    let registry = registry_with(LOG, "50/1h");
    let handle = registry.resource("api").unwrap();
    assert!(registry.remove_resource("api"));
    for id in (0..100).map(|n| n.to_string()) {
        registry.add_resource(&id, LOG, "1/1h").unwrap();
        assert!(registry.remove_resource(&id));
    }
    registry.add_resource("api", LOG, "2/1h").unwrap();
    assert!(registry.check("api", "a").unwrap().is_allowed());
    assert_eq!(
        (0..50).filter(|_| handle.check("a").is_allowed()).count(),
        1
    );
}

#[test]
fn a_resource_is_never_unknown_while_it_is_being_replaced() {
    let registry = registry_with("token-bucket", "5/1m");
    let settings = RateLimiter::builder(registry.resource("api").unwrap().policy());
    std::thread::scope(|scope| {
        let replace = || (0..3_000).try_for_each(|_| registry.add_limiter("api", settings.clone()));
        let replacer = std::sync::Arc::new(scope.spawn(move || replace().unwrap()));
        // More readers than cores, so that some are suspended in the middle of a lookup.
        for replacer in std::iter::repeat_n(replacer, 6) {
            let registry = &registry;
            scope.spawn(move || {
                while !replacer.is_finished() {
                    registry.resource("api").unwrap();
                }
            });
        }
    });
}
