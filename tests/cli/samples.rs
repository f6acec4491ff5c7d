//! The same two requests in each format: a failed `POST /login` from 192.0.2.1 at 09:30:00, and a
//! `GET /v1/items` from 198.51.100.23 a second later.

/// Each with the name that the summary gives its format.
pub const LOGS: [(&str, &str); 12] = [
    ("access log", include_str!("logs/access.log")),
    ("HAProxy log", include_str!("logs/haproxy.log")),
    ("HAProxy TCP log", include_str!("logs/haproxy-tcp.log")),
    ("Envoy log", include_str!("logs/envoy.log")),
    ("Istio log", include_str!("logs/istio.log")),
    ("AWS load balancer log", include_str!("logs/alb.log")),
    ("AWS load balancer log", include_str!("logs/elb.log")),
    (
        "AWS network load balancer log",
        include_str!("logs/nlb.log"),
    ),
    ("S3 log", include_str!("logs/s3.log")),
    ("W3C log", include_str!("logs/iis.log")),
    ("W3C log", include_str!("logs/cloudfront.log")),
    ("JSON Lines", include_str!("logs/cloudflare.log")),
];

pub type Wrap = fn(&str) -> String;

/// Their own addresses and times are not the requests'.
pub const WRAPPERS: [(&str, Wrap); 10] = [
    ("syslog", |line| {
        format!("Mar  4 11:00:00 10.0.0.9 proxy[7]: {line}")
    }),
    ("syslog", |line| {
        format!("2026-03-04T11:00:00.123456+01:00 10.0.0.9 proxy: {line}")
    }),
    ("syslog", |line| {
        format!(r#"<134>1 2026-03-04T11:00:00Z 10.0.0.9 proxy 7 - [origin ip="10.0.0.9"] {line}"#)
    }),
    ("Compose's output", |line| format!("proxy-1  | {line}")),
    ("Compose's output", |line| {
        format!("\x1b[36mproxy_1  |\x1b[0m {line}")
    }),
    ("kubectl's output", |line| {
        format!("[pod/proxy-5d8/proxy] {line}")
    }),
    ("timestamped lines", |line| {
        format!("2026-03-04T11:00:00.123456789Z {line}")
    }),
    ("timestamped lines in Compose's output", |line| {
        format!("proxy-1  | 2026-03-04T11:00:00.123456789Z {line}")
    }),
    ("a Kubernetes container log", |line| {
        format!("2026-03-04T11:00:00.123456789Z stdout F {line}")
    }),
    ("Docker's JSON", |line| docker(&format!("{line}\n"))),
];

pub fn docker(text: &str) -> String {
    let text = serde_json::Value::from(text);
    format!(r#"{{"log":{text},"stream":"stdout","time":"2026-03-04T11:00:00.123456789Z"}}"#)
}

pub fn wrapped(log: &str, wrap: Wrap) -> String {
    log.lines().map(|line| wrap(line) + "\n").collect()
}
