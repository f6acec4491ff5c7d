//! `replay --config` beside a running gate.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{body::Body, extract::ConnectInfo};
use ringlimit::http::Gate;
use ringlimit::{ManualClock, Registry};
use serde_json::json;
use tower::{Layer, ServiceExt};

use crate::rules::{summary, under};

const EVERY_KIND_OF_RULE: &str = r#"
[gate]
trusted_proxies = ["10.0.0.0/8"]

[resources.login]
paths = ["/login"]
methods = ["POST"]
limits = "2/10s"
lockout = "30s"
count_statuses = [401]

[resources.api]
paths = ["/v1/{*rest}"]
except_paths = ["/v1/health"]
by_authenticated_header = "x-api-key"
limits = ["2/s", "12/m"]
tiers = { pro = ["3/s", "25/m"] }
overrides = [{ key = "acme", tier = "pro" }, { ip = "198.51.100.0/24", exempt = true }]

[resources.tokens]
paths = ["/v1/chat"]
strategy = "token-bucket"
by_authenticated_header = "x-api-key"
limits = "30/20s"
cost = 10
cost_header = "x-tokens"

[resources.admin]
hosts = ["admin.example.com"]
by_constant = "all"
strategy = "fixed-window-counter"
limits = "8/10s"

[resources.trial]
limits = "1/s"
shadow = true
"#;

#[tokio::test]
async fn a_replay_gives_the_decisions_that_a_gate_gives() {
    const START: u64 = 1_773_480_600_000;
    let clock = ManualClock::new();
    clock.advance(Duration::from_millis(START));
    let registry = Arc::new(Registry::with_clock(clock.clone()));
    let config = ringlimit::config::Config::parse(EVERY_KIND_OF_RULE, &registry).unwrap();
    let gate = Gate::builder()
        .config(config)
        .registry(registry)
        .build()
        .unwrap();

    let mut random = fastrand::Rng::with_seed(15);
    let (mut millis, mut lines) = (START, Vec::new());
    for _ in 0..4_000 {
        let mut one_of =
            |choices: &'static str| random.choice(Vec::from_iter(choices.split('|'))).unwrap();
        let peer = one_of("192.0.2.1|192.0.2.2|198.51.100.3|2001:db8::1|2001:db8::2|10.0.0.5");
        let forwarded = one_of("192.0.2.1|198.51.100.3, 10.0.0.6|203.0.113.4, 192.0.2.2");
        let method = one_of("GET|POST|POST|HEAD");
        let path = one_of("/login|/LOGIN/|/a/../login?b|/v1/chat|/v1/items|/v1/health|/");
        let (host, key) = (
            one_of("example.com|example.com|admin.example.com:443"),
            one_of("acme|bolt|"),
        );
        let (status, tokens) = (one_of("200|401|401"), one_of("0|5|40|"));
        let pause = random.u64(1..300);
        millis += pause;
        clock.advance(Duration::from_millis(pause));

        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("host", host);
        request = request.header("x-forwarded-for", forwarded);
        if !key.is_empty() {
            request = request.header("x-api-key", key);
        }
        let peer_and_port = std::net::SocketAddr::new(peer.parse::<IpAddr>().unwrap(), 4_000);
        let request = request
            .extension(ConnectInfo(peer_and_port))
            .body(Body::empty())
            .unwrap();
        let handler = tower::service_fn(async |_| {
            let response = http::Response::builder()
                .status(status)
                .header("x-tokens", tokens);
            Ok::<_, std::convert::Infallible>(response.body(Body::empty()).unwrap())
        });
        let response = gate.layer(handler).oneshot(request).await.unwrap();
        let decision = if response.status() == status.parse::<u16>().unwrap() {
            "allow"
        } else {
            "deny"
        };
        let line = json!({
            "ts": millis, "remote_addr": peer, "http_x_forwarded_for": forwarded, "request_method": method,
            "request_uri": path, "host": host, "http_x_api_key": key, "status": status, "sent_http_x_tokens": tokens,
        });
        lines.push((format!("{line}\n"), decision));
    }

    random.shuffle(&mut lines);
    let (log, expected): (String, Vec<_>) = lines.into_iter().unzip();
    let output = under(EVERY_KIND_OF_RULE, &["--output", "decisions"], &log).output();
    assert_eq!(Vec::from_iter(output.lines()), expected);
    let summary = summary(EVERY_KIND_OF_RULE, &[], &log);
    assert_eq!(summary["undecided"], json!([]));
    for resource in summary["resources"].as_array().unwrap() {
        let denials = if resource["id"] == "trial" {
            "shadow_denied"
        } else {
            "denied"
        };
        assert!(
            resource[denials].as_u64() > Some(20),
            "the traffic must test {resource}"
        );
    }
}
