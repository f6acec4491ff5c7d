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

#[tokio::test]
#[allow(deprecated, reason = "the other provider takes minutes to build")]
async fn tonic_behind_an_acceptor_of_the_applications_own_is_keyed_by_the_peer() {
    use rustls::pki_types::PrivateKeyDer;
    use tonic::transport::server::Connected;
    use tower::{Layer, ServiceExt};

    let _ = rustls::crypto::ring::default_provider().install_default();
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(issued.cert.der().clone()).unwrap();
    let server = rustls::ServerConfig::builder().with_no_client_auth();
    let server = server
        .with_single_cert(vec![issued.cert.into()], key)
        .unwrap();
    let client = rustls::ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();

    let (listener, address) = listen().await;
    let dialed = tokio::net::TcpStream::connect(address).await.unwrap();
    let (accepted, _dialed) = tokio::join!(
        tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(server))
            .accept(listener.accept().await.unwrap().0),
        tokio_rustls::TlsConnector::from(std::sync::Arc::new(client))
            .connect("localhost".try_into().unwrap(), dialed),
    );
    // This is what tonic puts into each request of such a connection.
    let request = Request::builder().extension(accepted.unwrap().connect_info());
    let api = limiter("api", "2/1h");
    let service = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    let response = Gate::new(api.clone())
        .layer(service)
        .oneshot(request.body(()).unwrap());
    assert_eq!(response.await.unwrap().status(), 200);
    assert_eq!(api.peek(address.ip()).remaining(), 1);
}
