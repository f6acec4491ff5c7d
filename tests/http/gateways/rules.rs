//! A file's rules in real gateways.

use axum::body::Body;
use http::Request;
use http_body_util::{BodyExt, Full};

use super::process::{Example, Upstream};
use crate::answer::item;

on_both_gateways! {
    routes_keys_statuses_and_preflights_follow_the_file,
    a_permit_lasts_until_the_client_leaves,
    a_reload_under_load_drops_no_request,
}

const FILE: &str = r#"
    [resources.login]
    paths = "/login"
    limits = "2/15m"
    count_statuses = [401]

    [resources.api]
    paths = "/v1/{*rest}"
    by_authenticated_header = "x-api-key"
    limits = ["10/h", "99/day"]
    cost_header = "saw-tokens"
    in_flight = 1
"#;

async fn routes_keys_statuses_and_preflights_follow_the_file(example: Example) {
    let gateway = example
        .start_with_file(&Upstream::start().await, FILE, &[])
        .await;
    let mut connection = gateway.connect().await;
    let preflight = || {
        Request::options("/login")
            .header("origin", "https://a.test")
            .header("access-control-request-method", "POST")
    };
    let login = |path, status: u16| Request::post(path).header("status", status);
    let call = |key| Request::get("/v1/chat").header("x-api-key", key);
    for (request, status) in [
        (preflight(), 200),
        (login("/login", 200), 200),
        (login("//login", 401), 401),
        (preflight(), 200),
        (login("/Login/", 401), 401),
        (login("/%6cogin", 200), 429),
        (preflight(), 429),
        (call("a").header("tokens", 10), 200),
        (call("a"), 429),
        (call("b").header("x-api-key", "a"), 400),
    ] {
        let context = format!("{request:?}");
        assert_eq!(
            connection.send(request, "").await.status,
            status,
            "{context}"
        );
    }
    let answer = connection.send(call("b"), "").await;
    assert_eq!(
        answer.policies(),
        [item("api/1h", 10, 3_600), item("api", 99, 86_400)]
    );
    let refusal = connection
        .send(call("a").header("origin", "https://a.test"), "")
        .await;
    assert_eq!(refusal.header("access-control-allow-origin").unwrap(), "*");
}

async fn a_permit_lasts_until_the_client_leaves(example: Example) {
    let gateway = example
        .start_with_file(&Upstream::start().await, FILE, &[])
        .await;
    let call = || Request::post("/v1/chat").header("x-api-key", "a");
    // The upstream echoes the body, so the response lasts as long as the request. Mapping its
    // frames hides its length.
    let (end, ended) = tokio::sync::oneshot::channel::<()>();
    let endless =
        Full::new(bytes::Bytes::from("start")).with_trailers(async { ended.await.ok().and(None) });
    let mut streaming = gateway.connect().await;
    let response = streaming
        .start(call(), Body::new(endless.map_frame(|frame| frame)))
        .await;
    let mut other = gateway.connect().await;
    assert_eq!(
        [
            response.status().as_u16(),
            other.send(call(), "").await.status
        ],
        [200, 429]
    );

    drop((response, streaming));
    let is_free = async || other.send(call(), "").await.status == 200;
    crate::waiting::eventually("the permit is free", is_free).await;
    drop(end);
}

async fn a_reload_under_load_drops_no_request(example: Example) {
    let file = |number: u32| {
        format!(
            "[resources.a{number}]\nlimits = '{number}/s'\n[resources.b]\nlimits = '{number}/s'"
        )
    };
    let upstream = Upstream::start().await;
    let mut gateway = example
        .start_with_file(&upstream, &file(100_000), &[])
        .await;
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let mut clients = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let (mut connection, stopped) = (gateway.connect().await, stopped.clone());
        clients.spawn(async move {
            let mut sent = 0;
            while !*stopped.borrow() {
                let answer = connection.get().await;
                let policies = answer.policies();
                // Limits switch one by one, so `b` may already be that of a later file.
                let number = policies[0].0[1..].parse().unwrap();
                assert!(
                    answer.status == 200 && (number..100_020).contains(&policies[1].1),
                    "{answer:?}"
                );
                sent += 1;
            }
            sent
        });
    }
    for number in 100_001..100_020 {
        assert!(gateway.reload(&file(number)).await.contains("reloaded"));
    }
    stop.send(true).unwrap();
    assert_eq!(
        clients.join_all().await.into_iter().sum::<usize>(),
        upstream.requests()
    );
}
