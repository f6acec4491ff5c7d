//! The tower layer, and what only it does.

#[path = "cases/mod.rs"]
mod cases;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::task::{Context, Waker};

use axum::body::Body;
use axum::extract::connect_info::MockConnectInfo;
use axum::{Router, routing::get};
use http::request::Builder;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Empty};
use ringlimit::ManualClock;
use ringlimit::http::{Client, Gate, GateBuilder, Limit, Refused};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use self::cases::delay::{Task, on};
use self::cases::{client, ip, secs, to};
use crate::{limiter, policy};

/// Sends a request through a gate to a service that answers with the request's own headers,
/// and with the status in its header `status`.
async fn call(gate: &Gate, request: Builder) -> Response<Body> {
    let mirror = service_fn(async |request: Request<()>| {
        let mut response = Response::new("served".to_owned());
        if let Some(status) = request.headers().get("status") {
            *response.status_mut() = status.as_bytes().try_into().unwrap();
        }
        *response.headers_mut() = request.into_parts().0.headers;
        Ok::<_, Infallible>(response)
    });
    let response = gate.layer(mirror).oneshot(request.body(()).unwrap());
    response.await.unwrap()
}

/// Closures see all extensions as it is.
fn with_user_ids(gate: GateBuilder) -> GateBuilder {
    gate
}

/// Gives the `Client` that the handler found.
async fn seen_by_handler(gates: [&Gate; 2], request: http::request::Builder) -> Option<Client> {
    let handler = service_fn(async |request: Request<()>| {
        let mut response = Response::new(Body::empty());
        *response.extensions_mut() = request.into_parts().0.extensions;
        Ok::<_, Infallible>(response)
    });
    let response = gates[0]
        .layer(gates[1].layer(handler))
        .oneshot(request.body(()).unwrap());
    response.await.unwrap().extensions_mut().remove()
}

#[tokio::test]
async fn the_inner_service_keeps_its_back_pressure() {
    let stuck = |_: Request<()>| std::future::pending::<Result<Response<String>, Infallible>>();
    let inner = ServiceBuilder::new().concurrency_limit(1).service_fn(stuck);
    let mut service = Gate::new(limiter("api", "9/1m")).layer(inner);
    let mut context = Context::from_waker(Waker::noop());

    assert!(service.poll_ready(&mut context).is_ready());
    let in_flight = service.call(client().body(()).unwrap());
    assert!(service.poll_ready(&mut context).is_pending());
    drop(in_flight);
    assert!(service.poll_ready(&mut context).is_ready());
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn the_service_that_was_ready_is_the_one_called() {
    let server = crate::redis_server::Server::start();
    let store = ringlimit::redis::RedisStore::connect(&server.url())
        .await
        .unwrap();
    // This middleware panics if a clone is called that was not polled.
    let service = ServiceBuilder::new()
        .layer(Gate::new(store.limiter("api", policy("1/1h")).unwrap()))
        .concurrency_limit(1)
        .service_fn(async |request: Request<String>| {
            Ok::<_, Infallible>(Response::new(request.into_body()))
        });
    let response = service
        .oneshot(client().body("sent".to_owned()).unwrap())
        .await
        .unwrap();
    assert_eq!(crate::answer::Answer::read(response).await.body, "sent");
}

#[tokio::test]
async fn a_gate_inside_a_nested_router_matches_the_path_that_the_client_sent() {
    let gate = Gate::builder().limit(Limit::new(limiter("closed", "0/1s")).paths(["/api/login"]));
    let inner = Router::new().route("/{name}", get(async || "hello"));
    let app = Router::new().nest("/api", inner.layer(gate.build().unwrap()));
    for (path, status) in [("/api/login", 429), ("/api/items", 200)] {
        let request = to(path).body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_trailer_settles_after_the_body() {
    let api = limiter("api", "10/1h");
    let gate = Gate::builder()
        .limit(Limit::new(api.clone()).cost_header("used"))
        .build()
        .unwrap();
    let handler = service_fn(async |_: Request<()>| {
        let trailers = HeaderMap::from_iter([("used".parse().unwrap(), 7.into())]);
        let body = Empty::<bytes::Bytes>::new().with_trailers(async { Some(Ok(trailers)) });
        Ok::<_, Infallible>(Response::new(body))
    });
    let response = gate
        .layer(handler)
        .oneshot(client().body(()).unwrap())
        .await
        .unwrap();
    assert_eq!(api.peek(ip("192.0.2.1")).remaining(), 9);
    assert!(
        response
            .into_body()
            .collect()
            .await
            .unwrap()
            .trailers()
            .is_some()
    );
    assert_eq!(api.peek(ip("192.0.2.1")).remaining(), 3);
}

#[test]
fn a_client_paces_its_calls_and_an_unsent_one_is_an_error() {
    let clock = ManualClock::new();
    let limit = Limit::new(on(&clock, "2/1s"))
        .cost_header("used")
        .delay(secs(1));
    let layer = Gate::builder().limit(limit).build().unwrap().outbound();
    let server = service_fn(async |_: Request<()>| {
        Ok::<_, Infallible>(Response::builder().header("used", 2).body(7).unwrap())
    });
    let mut calls = [(); 3].map(|()| {
        let call = layer.layer(server).oneshot(Request::new(()));
        Task::start(async {
            let refused =
                |error: axum::BoxError| error.downcast::<Refused>().unwrap().retry_after();
            call.await.map(Response::into_body).map_err(refused)
        })
    });
    assert_eq!(
        calls.each_mut().map(Task::result),
        [Some(Ok(7)), None, None]
    );
    clock.advance(secs(1));
    assert_eq!(
        calls.each_mut().map(Task::result),
        [Some(Ok(7)), Some(Ok(7)), Some(Err(Some(secs(1))))]
    );
}

#[tokio::test]
async fn the_mock_peer_of_axum_tests_is_a_peer() {
    let (api, peer) = (limiter("api", "2/1h"), ip("192.0.2.9"));
    let request = Request::builder().extension(MockConnectInfo(SocketAddr::new(peer, 1)));
    call(&Gate::new(api.clone()), request).await;
    assert_eq!(api.peek(peer).remaining(), 1);
}
