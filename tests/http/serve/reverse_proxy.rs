//! `--upstream`.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::{Serve, send};
use super::{MANUAL, block};
use crate::waiting::until;
use crate::wire::{
    Connection, PROTOCOLS, Protocol, assert_limits_grpc, assert_limits_http, listen, serve,
};

const TWO_AN_HOUR: &str = "[resources.default]\nlimits = '2/h'";

async fn before(upstream: SocketAddr, file: &str) -> Serve {
    Serve::start(file, &format!("--upstream http://{upstream}")).await
}

async fn upstream() -> SocketAddr {
    let echo_bytes = async |mut request: Request<Body>| {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
            tokio::io::copy(&mut from, &mut to).await.ok()
        });
        let response = Response::builder().status(if request.headers().contains_key("upgrade") {
            101
        } else {
            426
        });
        response
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .body(Body::empty())
            .unwrap()
    };
    let app = Router::new()
        .route("/socket", any(echo_bytes))
        .route("/echo", any(async |body: Body| body))
        .route("/never", any(std::future::pending::<()>))
        .route(
            "/costly",
            any(async || {
                (
                    [("x-used", "7"), ("connection", "x-inner"), ("x-inner", "1")],
                    "",
                )
            }),
        )
        .fallback(async |headers: HeaderMap| format!("{headers:?}"));
    serve(app).await
}

#[tokio::test]
async fn it_limits_http_1_http_2_and_grpc() {
    for protocol in PROTOCOLS {
        assert_limits_http(
            before(upstream().await, TWO_AN_HOUR).await.address,
            protocol,
        )
        .await;
    }
    let ((listener, address), (_reporter, health)) =
        (listen().await, tonic_health::server::health_reporter());
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(health, incoming));
    assert_limits_grpc(before(address, TWO_AN_HOUR).await.address).await;
}

#[tokio::test]
async fn the_upstream_gets_the_peer_and_no_hop_by_hop_header_or_chosen_tier() {
    let serve = before(upstream().await, block(MANUAL, "toml")).await;
    let request = || {
        Request::get("/v1/a")
            .header("x-forwarded-for", "192.0.2.1")
            .header("x-plan", "pro")
    };
    let answer = send(
        serve.address,
        request()
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .header("keep-alive", "5"),
        "",
    )
    .await;
    assert_eq!(answer.policies()[0].1, 3);
    let seen = str::from_utf8(&answer.body).unwrap();
    assert!(
        seen.contains("\"192.0.2.1, 127.0.0.1\"") && seen.contains("gateway.test"),
        "{seen}"
    );
    assert!(
        ["x-hop", "keep-alive", "connection", "x-plan"]
            .iter()
            .all(|name| !seen.contains(name)),
        "{seen}"
    );

    let request_of_two_cookies = Request::get("/")
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let answer = Connection::open(serve.address, Protocol::Http2)
        .await
        .send(request_of_two_cookies, "")
        .await;
    assert!(
        str::from_utf8(&answer.body)
            .unwrap()
            .contains("\"a=1; b=2\""),
        "{answer:?}"
    );

    let behind_a_proxy = format!(
        "[gate]\ntrusted_proxies = '127.0.0.1'\n{}",
        block(MANUAL, "toml")
    );
    let serve = before(upstream().await, &behind_a_proxy).await;
    assert_eq!(
        send(serve.address, request(), "").await.policies()[0].1,
        100
    );
}

#[tokio::test]
async fn a_response_settles_its_charge() {
    let serve = before(
        upstream().await,
        "[resources.api]\nlimits = '10/h'\ncost_header = 'x-used'",
    )
    .await;
    let answer = send(serve.address, Request::get("/costly"), "").await;
    assert_eq!((answer.states()[0].1, answer.header("x-inner")), (3, None));
}

#[tokio::test]
async fn a_failed_upstream_is_a_502_and_a_silent_one_a_504() {
    let serve = Serve::start(
        TWO_AN_HOUR,
        &format!(
            "--upstream http://{} --upstream-timeout 0.2",
            upstream().await
        ),
    )
    .await;
    assert_eq!(
        send(serve.address, Request::get("/never"), "").await.status,
        504
    );
    let (listener, hangs_up) = listen().await;
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert_eq!(
        send(
            before(hangs_up, TWO_AN_HOUR).await.address,
            Request::get("/"),
            ""
        )
        .await
        .status,
        502
    );
}

#[tokio::test]
async fn a_websocket_keeps_its_permit_until_it_closes() {
    let serve = before(upstream().await, "[resources.api]\nin_flight = 1").await;
    let upgrade = |protocol| {
        Request::get("/socket")
            .header("connection", "upgrade")
            .header("upgrade", protocol)
    };
    assert_eq!(send(serve.address, upgrade("h2c"), "").await.status, 426);
    let is_free = async || {
        let found = serve
            .admin("inspect", json!({ "resource": "api", "key": "127.0.0.1" }))
            .await;
        (found.json()["in_flight"] == 0).then_some(())
    };
    until("the permit is back", is_free).await;

    let mut socket = TcpStream::connect(serve.address).await.unwrap();
    socket
        .write_all(
            b"GET /socket HTTP/1.1\r\nhost: a\r\nconnection: Upgrade\r\nupgrade: WebSocket\r\n\r\n",
        )
        .await
        .unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap());
    }
    assert!(head.starts_with(b"HTTP/1.1 101"));
    socket.write_u32(7).await.unwrap();
    assert_eq!(socket.read_u32().await.unwrap(), 7);
    assert_eq!(send(serve.address, Request::get("/"), "").await.status, 429);
    drop(socket);
    until("the permit is back", is_free).await;
}

#[tokio::test]
async fn bodies_stream_both_ways_and_sigterm_lets_them_end() {
    for protocol in PROTOCOLS {
        let mut serve = before(upstream().await, TWO_AN_HOUR).await;
        let (chunks, mut queue) =
            tokio::sync::mpsc::unbounded_channel::<Result<Bytes, std::io::Error>>();
        let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
            queue.poll_recv(context)
        }));
        let mut connection = Connection::open(serve.address, protocol).await;
        chunks.send(Ok("one".into())).unwrap();
        let mut echoed = connection
            .start(Request::post("/echo"), body)
            .await
            .into_body();
        assert_eq!(
            echoed.frame().await.unwrap().unwrap().into_data().unwrap(),
            "one"
        );

        serve.signal("TERM");
        serve.logged("stopping").await;
        chunks.send(Ok("two".into())).unwrap();
        drop(chunks);
        assert_eq!(echoed.collect().await.unwrap().to_bytes(), "two");
        assert!(serve.exit().await && !serve.read("log").contains("still in use"));
    }
}
