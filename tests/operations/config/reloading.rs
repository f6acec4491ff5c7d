//! Putting one file after another into force.

use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread;

use ringlimit::config::{Config, Reloader};
use ringlimit::{Key, Policy, RateLimiter, Registry};

struct Service {
    registry: Arc<Registry>,
    reloader: Reloader,
}

impl Service {
    fn new() -> Self {
        let registry = Arc::new(Registry::new());
        let reloader = Reloader::new(Arc::clone(&registry));
        Self { registry, reloader }
    }

    fn apply(&self, text: &str) {
        (self.reloader).apply(&Config::parse(text, &self.registry).unwrap());
    }

    /// Applies a file whose one resource, `api`, has these fields.
    fn api(&self, fields: &str) -> RateLimiter {
        self.apply(&format!("[resources.api]\n{fields}"));
        self.registry.resource("api").unwrap()
    }
}

/// How many of a hundred requests at time 0 pass.
fn passes(limiter: &RateLimiter, key: impl Key) -> usize {
    (0..100).filter(|_| limiter.allow(&key, 0)).count()
}

#[test]
fn a_reload_keeps_usage_and_reaches_handles() {
    for strategy in ["sliding-window-log", "fixed-window-counter", "token-bucket"] {
        let service = Service::new();
        let load = |limit: u32| {
            service.api(&format!(
                "strategy = '{strategy}'\nlimits = '{limit}/1h'\n\
                 overrides = [{{ key = 'vip', limits = '{limit}0/1h' }}]"
            ))
        };
        let handle = load(2);
        let both = || (passes(&handle, "a"), passes(&handle, "vip"));
        assert_eq!(both(), (2, 20));
        load(2);
        assert_eq!(both(), (0, 0));
        load(5);
        assert_eq!(both(), (3, 30));
    }
}

#[test]
fn an_override_matches_its_own_kind_of_key() {
    let api = Service::new().api(
        "limits = '1/1h'
        overrides = [
            { key = 7, limits = '2/1h' },
            { key = '7', limits = '3/1h' },
            { key = -7, limits = '4/1h' },
            { key = 18446744073709551615, limits = '5/1h' },
            { ip = '::ffff:192.0.2.1', limits = '6/1h' },
            { text = '192.0.2.1', limits = '7/1h' },
        ]",
    );
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let keys: [&dyn Key; 7] = [&8, &7_u8, &"7", &-7_i64, &u64::MAX, &address, &"192.0.2.1"];
    assert_eq!(keys.map(|key| passes(&api, key)), [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_bad_file_changes_nothing_even_where_it_is_right() {
    let (service, file) = (Service::new(), tempfile::NamedTempFile::new().unwrap());
    let reload = |text: &str| {
        fs::write(&file, text).unwrap();
        service.reloader.reload(&file)
    };
    reload("resources.a.limits = '1/1h'\nresources.b.limits = '1/1h'").unwrap();
    let error = reload("resources.a.limits = '9/1h'\nresources.z.limits = '9'").unwrap_err();
    assert_eq!(error.line(), Some(2));
    assert_eq!(service.registry.resources(), ["a", "b"]);
    assert_eq!(service.registry.peek("a", 0).unwrap().limit(), 1);

    reload("resources.a.limits = '9/1h'").unwrap();
    assert_eq!(service.registry.resources(), ["a"]);
}

#[test]
fn a_handle_whose_resource_is_gone_keeps_its_last_policy_and_usage() {
    let service = Service::new();
    let handle = service.api("limits = '3/1h'");
    assert!(handle.allow("a", 0));
    service.apply("[resources]");
    assert!(service.registry.resources().is_empty());
    assert_eq!(passes(&handle, "a"), 2);
}

#[test]
fn a_handle_follows_a_resource_that_one_file_drops_and_the_next_restores() {
    let service = Service::new();
    let handle = service.api("limits = '9/1h'\noverrides = [{ key = 'a', exempt = true }]");
    service.apply("[resources]");
    service.api("limits = '2/1h'\noverrides = [{ key = 'b', limits = '3/1h' }]");
    assert_eq!(["a", "b"].map(|key| passes(&handle, key)), [2, 3]);
}

#[test]
fn a_byte_budget_holds_until_the_file_drops_it() {
    let service = Service::new();
    let api = service.api("limits = '1/1h'\nmax_bytes = 1");
    assert_eq!(["a", "b"].map(|key| passes(&api, key)), [1, 0]);
    service.api("limits = '1/1h'");
    assert_eq!(passes(&api, "b"), 1);
}

#[test]
fn only_the_files_own_overrides_are_withdrawn() {
    let service = Service::new();
    let api = service.api("limits = '1/1h'\noverrides = [{ key = 'file', exempt = true }]");
    api.exempt("code");
    assert_eq!(passes(&api, "file"), 100);
    service.api("limits = '1/1h'");
    assert_eq!((passes(&api, "file"), passes(&api, "code")), (1, 100));
}

#[test]
fn resources_added_in_code_stay_even_if_a_file_named_them_for_a_while() {
    let service = Service::new();
    let settings = RateLimiter::builder(Policy::parse("token-bucket", "1/1h").unwrap());
    for id in ["api", "other"] {
        (service
            .registry
            .add_limiter(id, settings.clone().max_keys(1)))
        .unwrap();
    }
    let api = service.api("limits = '2/1h'\noverrides = [{ key = 'a', exempt = true }]");
    service.apply("[resources]");
    assert_eq!(service.registry.resources(), ["api", "other"]);
    assert_eq!((passes(&api, "a"), passes(&api, "over the cap")), (2, 0));
}

#[test]
fn a_resource_removed_in_code_comes_back_with_the_next_reload() {
    let (service, fields) = (
        Service::new(),
        "limits = '0/s'\noverrides = [{ key = 1, exempt = true }]",
    );
    service.api(fields);
    service.registry.remove_resource("api");
    assert_eq!(passes(&service.api(fields), 1), 100);
}

#[test]
fn the_key_cap_changes_in_place_and_goes_with_its_line() {
    let service = Service::new();
    let admitted = |cap: &str| {
        let api = service.api(&format!("limits = '1/1h'\n{cap}"));
        ((0..10).filter(|key| api.allow(key, 0)).count(), api.len())
    };
    assert_eq!(admitted("max_keys = 2"), (2, 2));
    assert_eq!(admitted("max_keys = 3"), (1, 3));
    assert_eq!(
        admitted("max_keys = 3\nwhen_full = 'allow-untracked'"),
        (7, 3)
    );
    assert_eq!(admitted(""), (7, 10));
}

#[test]
fn leaving_shadow_mode_enforces_the_usage_counted_in_it() {
    let service = Service::new();
    assert_eq!(
        passes(&service.api("limits = '2/1h'\nshadow = true"), "a"),
        100
    );
    assert_eq!(passes(&service.api("limits = '2/1h'"), "a"), 0);
}

#[test]
fn a_key_keeps_its_usage_when_its_policy_moves_between_default_and_override() {
    let service = Service::new();
    let as_default = "limits = '5/1h'";
    let as_override = "strategy = 'token-bucket'\nlimits = '1/s'\n\
        overrides = [{ key = 'a', strategy = 'sliding-window-log', limits = '5/1h' }]";
    assert_eq!(passes(&service.api(as_default), "a"), 5);
    assert_eq!(passes(&service.api(as_override), "a"), 0);
    assert_eq!(passes(&service.api(as_default), "a"), 0);
}

#[test]
fn requests_that_race_reloads_never_find_a_resource_without_its_overrides() {
    let service = Service::new();
    thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for _ in 0..300 {
                service.api("limits = '9/s'\noverrides = [{ key = 'banned', limits = '0/s' }]");
                service.api("limits = '0/s'");
                service.apply("[resources]");
            }
        });
        while !reloads.is_finished() {
            let result = service.registry.check("api", "banned");
            assert!(!result.is_ok_and(|decision| decision.is_allowed()));
        }
    });
}
