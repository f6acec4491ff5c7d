//! Files that release 0.1.0 read. Each listing is what that release made of its file.

use std::sync::Arc;

use ringlimit::config::Reloader;
use ringlimit::{OwnedKey, Policy, Registry};

fn listing(file: &str) -> Vec<String> {
    let path = format!(
        "{}/tests/released/050ff00/{file}",
        env!("CARGO_MANIFEST_DIR")
    );
    let config = Reloader::new(Arc::new(Registry::new()))
        .reload(path)
        .unwrap();
    let mut lines = Vec::new();
    for resource in config.resources() {
        let cap = resource
            .max_keys()
            .map_or(String::new(), |keys| format!(", {keys} keys"));
        lines.push(format!("{}: {}{cap}", resource.id(), resource.policy()));
        for (key, policy) in resource.overrides() {
            let policy = policy.map_or("exempt".to_owned(), Policy::to_string);
            lines.push(format!("  {}: {policy}", OwnedKey::new(key)));
        }
    }
    lines
}

#[test]
fn files_of_the_release_mean_what_they_meant() {
    assert_eq!(
        listing("manual.toml"),
        [
            "login: 5/1m sliding-window-log, 100000 keys",
            "search: 10/1s token-bucket, burst 50",
            "  s:partner: 200/1s token-bucket, burst 400",
            "  n:1042: 0/1s token-bucket",
            "  a:192.0.2.7: exempt",
            "search-trial: 300/1m sliding-window-log, shadow",
        ]
    );
    assert_eq!(
        listing("gateway.toml"),
        [
            "burst: 10/1s token-bucket, burst 50",
            "hourly: 1000/1h sliding-window-log"
        ]
    );
    assert_eq!(
        listing("every-field.toml"),
        [
            "api.v2: 5/1m sliding-window-log, shadow, 10 keys",
            "  s:192.0.2.7: 5/1m token-bucket, burst 9, shadow",
            "  s:198.51.100.0/24: exempt",
            "  n:-7: 1/500ms sliding-window-log, shadow",
            "  a:192.0.2.7: 5/1m sliding-window-log",
            "api.v2/1s: 1000/1d fixed-window-counter",
        ]
    );
}
