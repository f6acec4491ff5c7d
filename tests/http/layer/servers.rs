//! The layer in axum, hyper and tonic.

use std::convert::Infallible;

use axum::{Router, routing::get};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use ringlimit::http::Gate;
use tonic::transport::server::{Server, TcpIncoming};
use tower::ServiceBuilder;

use crate::limiter;
use crate::wire::{
    Connection, PROTOCOLS, Protocol, assert_limits_grpc, assert_limits_http, listen, serve,
};

fn gate() -> Gate {
    Gate::new(limiter("default", "2/1h"))
}

fn app() -> Router {
    Router::new()
        .route("/", get(async || "hello"))
        .layer(gate())
}

#[tokio::test]
async fn axum_is_limited() {
    for protocol in PROTOCOLS {
        assert_limits_http(serve(app()).await, protocol).await;
    }
}

#[tokio::test]
async fn axum_without_connect_info_passes_nothing() {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app()).into_future());
    assert_eq!(
        Connection::open(address, Protocol::Http1)
            .await
            .get()
            .await
            .status,
        500
    );
}

#[tokio::test]
async fn hyper_is_limited() {
    for protocol in PROTOCOLS {
        let ((listener, address), gate) = (listen().await, gate());
        tokio::spawn(async move {
            while let Ok((stream, peer)) = listener.accept().await {
                let service = ServiceBuilder::new()
                    .map_request(move |mut request: Request<Incoming>| {
                        request.extensions_mut().insert(peer);
                        request
                    })
                    .layer(gate.clone())
                    .service_fn(async |request: Request<Incoming>| {
                        Ok::<_, Infallible>(Response::new(request.into_body()))
                    });
                let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(service));
                let server = auto::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(stream, service).into_owned());
            }
        });
        assert_limits_http(address, protocol).await;
    }
}

#[tokio::test]
async fn tonic_is_limited() {
    let (listener, address) = listen().await;
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server = Server::builder().layer(gate()).add_service(health);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    assert_limits_grpc(address).await;
}
