//! What both gateways do with limits in their own process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use http::Request;
use tokio::task::JoinSet;

use super::process::{Example, Gateway, Upstream};
use super::resource;
use crate::answer::item;
use crate::wire::{Connection, PROTOCOLS, assert_limits_grpc, assert_limits_http};

on_both_gateways! {
    http_is_limited,
    grpc_is_limited,
    a_request_reaches_the_upstream_whole,
    clients_are_told_apart_only_behind_a_trusted_proxy,
    a_reload_keeps_usage_and_a_bad_file_changes_nothing,
    a_hangup_without_a_file_changes_nothing,
    the_upstream_sees_exactly_the_limit_under_load_and_reloads,
    the_sample_file_works,
    bad_options_are_named,
}

async fn http_is_limited(example: Example) {
    for protocol in PROTOCOLS {
        let upstream = Upstream::start().await;
        let gateway = example.start(&upstream, &["--limit", "2/1h"]).await;
        assert_limits_http(gateway.address, protocol).await;
        assert_eq!(upstream.requests(), 2);
    }
}

async fn grpc_is_limited(example: Example) {
    let gateway = example
        .start(&Upstream::start().await, &["--limit", "2/1h"])
        .await;
    assert_limits_grpc(gateway.address).await;
}

async fn a_request_reaches_the_upstream_whole(example: Example) {
    let gateway = example
        .start(&Upstream::start().await, &["--limit", "9/1h"])
        .await;
    let body = "0123456789".repeat(30_000);
    for protocol in PROTOCOLS {
        let request = Request::put("/a/b?c=d")
            .header("x-forwarded-for", "203.0.113.7")
            .header("x-own", "kept");
        let answer = Connection::open(gateway.address, protocol)
            .await
            .send(request, body.clone())
            .await;
        assert!(answer.body == body);
        let saw = ["uri", "host", "x-own", "x-forwarded-for"]
            .map(|name| answer.header(&format!("saw-{name}")).unwrap());
        assert_eq!(
            saw,
            ["/a/b?c=d", "gateway.test", "kept", "203.0.113.7, 127.0.0.1"]
        );
    }
}

async fn statuses<const N: usize>(gateway: &Gateway, clients: [&str; N]) -> Vec<u16> {
    let (mut connection, mut statuses) = (gateway.connect().await, Vec::new());
    for client in clients {
        let request = Request::get("/").header("x-forwarded-for", client);
        statuses.push(connection.send(request, "").await.status);
    }
    statuses
}

async fn clients_are_told_apart_only_behind_a_trusted_proxy(example: Example) {
    let upstream = Upstream::start().await;
    let file = resource("api", "1/1h") + "overrides = [{ ip = '2001:db8::7', exempt = true }]";
    let clients = ["2001:db8::1", "203.0.113.7", "2001:db8::2", "2001:db8::7"];

    let trusting = example
        .start_with_file(&upstream, &file, &["--trusted-proxy", "127.0.0.0/8"])
        .await;
    assert_eq!(statuses(&trusting, clients).await, [200, 200, 429, 200]);
    assert_eq!(trusting.lines_with("WARN"), [""; 0]);

    let wary = example.start_with_file(&upstream, &file, &[]).await;
    assert_eq!(statuses(&wary, clients).await, [200, 429, 429, 429]);
    assert_eq!(wary.lines_with("not a trusted proxy").len(), 1);
}

pub async fn assert_reloads(mut gateway: Gateway) {
    let mut connection = gateway.connect().await;
    assert_eq!(
        [connection.get().await.status, connection.get().await.status],
        [200, 429]
    );

    for (file, cause) in [
        (resource("api", "lots"), "lots"),
        (String::new(), "no resources"),
    ] {
        let line = gateway.reload(&file).await;
        assert!(line.contains("keeping") && line.contains(cause), "{line}");
        assert_eq!(connection.get().await.status, 429);
    }

    gateway
        .reload(&(resource("api", "2/1h") + &resource("added", "5/1m")))
        .await;
    assert_eq!(
        connection.get().await.policies(),
        [item("added", 5, 60), item("api", 2, 3_600)]
    );
    assert_eq!(connection.get().await.status, 429);

    gateway.reload(&resource("added", "5/1h")).await;
    let answer = connection.get().await;
    assert_eq!(
        (answer.policies(), answer.states()[0].1),
        (vec![item("added", 5, 3_600)], 3)
    );
}

async fn a_reload_keeps_usage_and_a_bad_file_changes_nothing(example: Example) {
    let upstream = Upstream::start().await;
    assert_reloads(
        example
            .start_with_file(&upstream, &resource("api", "1/1h"), &[])
            .await,
    )
    .await;
}

async fn a_hangup_without_a_file_changes_nothing(example: Example) {
    let mut gateway = example
        .start(&Upstream::start().await, &["--limit", "1/1h"])
        .await;
    let mut connection = gateway.connect().await;
    assert_eq!(connection.get().await.status, 200);
    gateway.reload("").await;
    assert_eq!(connection.get().await.status, 429);
}

async fn the_upstream_sees_exactly_the_limit_under_load_and_reloads(example: Example) {
    const CONNECTIONS: usize = 16;
    let upstream = Upstream::start().await;
    let file =
        |limit: usize| resource("api", &format!("{limit}/1h")) + &resource("roomy", "9999/1h");
    let mut gateway = example.start_with_file(&upstream, &file(200), &[]).await;

    let is_done = Arc::new(AtomicBool::new(false));
    let refusals = Arc::new(AtomicUsize::new(0));
    let mut clients = JoinSet::new();
    for protocol in PROTOCOLS.into_iter().cycle().take(CONNECTIONS) {
        let mut connection = Connection::open(gateway.address, protocol).await;
        let (is_done, refusals) = (Arc::clone(&is_done), Arc::clone(&refusals));
        clients.spawn(async move {
            let mut served = 0;
            while !is_done.load(SeqCst) {
                match connection.get().await.status {
                    200 => served += 1,
                    429 => drop(refusals.fetch_add(1, SeqCst)),
                    status => panic!("status {status}"),
                }
            }
            served
        });
    }

    for limit in [200, 200, 400, 400, 100, 600, 600, 800, 800] {
        gateway.reload(&file(limit)).await;
    }
    // Each connection may yet hear one refusal from under an earlier limit.
    let enough = refusals.load(SeqCst) + 10 * CONNECTIONS;
    while refusals.load(SeqCst) < enough {
        assert!(
            clients.try_join_next().is_none(),
            "a connection was dropped"
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    is_done.store(true, SeqCst);
    let served: usize = clients.join_all().await.into_iter().sum();
    assert_eq!((served, upstream.requests()), (800, 800));
}

async fn the_sample_file_works(example: Example) {
    let file = include_str!("../../../examples/gateway.toml");
    let gateway = example
        .start_with_file(&Upstream::start().await, file, &[])
        .await;
    let answer = gateway.connect().await.get().await;
    assert_eq!(
        answer.policies(),
        [item("burst", 10, 1), item("hourly", 1_000, 3_600)]
    );
}

async fn bad_options_are_named(example: Example) {
    let upstream = Upstream::start().await;
    let (any, taken) = ("127.0.0.1:0", upstream.address.to_string());
    let cases: [(&str, &[&str], &str); _] = [
        (any, &[], "--limit"),
        (any, &["--limit", "100"], "the window is missing"),
        (
            any,
            &["--limit", "1/s", "--config", "a.toml"],
            "cannot be used with",
        ),
        (any, &["--config", "absent.toml"], "absent.toml"),
        (
            any,
            &["--limit", "1/s", "--trusted-proxy", "10/8"],
            r#""10/8" is not an address"#,
        ),
        #[cfg(not(feature = "redis"))]
        (
            any,
            &["--limit", "1/s", "--redis", "unused"],
            "feature `redis`",
        ),
        ("8080", &["--limit", "1/s"], "HOST:PORT"),
        (&taken, &["--limit", "1/s"], "cannot listen"),
    ];
    for (listen, options, cause) in cases {
        let message = example.error(&upstream, listen, options);
        assert!(message.contains(cause), "{message}");
    }
}
