//! Real clients and servers on loopback, and what every server behind a gate must do.

use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, HttpBody};
use http::request::Builder;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::answer::{Answer, item};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http1,
    Http2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

/// One connection. It never reconnects, so a request after the server has hung up panics.
pub enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Connection {
    pub async fn open(server: SocketAddr, protocol: Protocol) -> Self {
        let stream = TcpStream::connect(server).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let stream = TokioIo::new(stream);
        match protocol {
            Protocol::Http1 => {
                let (sender, driver) = http1::handshake(stream).await.unwrap();
                tokio::spawn(driver);
                Self::Http1(sender)
            }
            Protocol::Http2 => {
                let (sender, driver) = http2::handshake(TokioExecutor::new(), stream)
                    .await
                    .unwrap();
                tokio::spawn(driver);
                Self::Http2(sender)
            }
        }
    }

    pub async fn get(&mut self) -> Answer {
        self.send(Request::get("/"), "").await
    }

    pub async fn send(&mut self, request: Builder, body: impl Into<Body>) -> Answer {
        Answer::read(self.start(request, body.into()).await).await
    }

    pub async fn start(&mut self, request: Builder, body: Body) -> Response<Incoming> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await.expect("the connection is open");
                let request = request.header("host", "gateway.test");
                sender.send_request(request.body(body).unwrap()).await
            }
            Self::Http2(sender) => {
                let uri = format!("http://gateway.test{}", request.uri_ref().unwrap());
                sender
                    .send_request(request.uri(uri).body(body).unwrap())
                    .await
            }
        };
        response.expect("the server answers")
    }
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves until the test's runtime ends.
pub async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// For a server whose one limit is `default`, 2 per hour.
pub async fn assert_limits_http(server: SocketAddr, protocol: Protocol) {
    let mut connection = Connection::open(server, protocol).await;
    for (status, remaining) in [(200, 1), (200, 0), (429, 0), (429, 0)] {
        let answer = connection.get().await;
        assert_eq!(answer.status, status);
        assert_eq!(answer.policies(), [item("default", 2, 3_600)]);
        let [(_, left, Some(wait))] = answer.states()[..] else {
            panic!("{answer:?}");
        };
        assert_eq!(left, remaining);
        assert!((3_500..=3_601).contains(&wait), "{wait}");
        if status == 429 {
            assert_eq!(answer.number("retry-after"), Some(wait));
            assert_eq!(answer.json()["violated-policies"][0], "default");
        }
    }
    let head = connection.send(Request::head("/"), "").await;
    assert_eq!((head.status, head.body.len()), (429, 0));
    // The port is no part of the key.
    assert_eq!(
        Connection::open(server, protocol).await.get().await.status,
        429
    );
}

/// For a gRPC health server whose one limit is 2 per hour.
pub async fn assert_limits_grpc(server: SocketAddr) {
    let channel = tonic::transport::Endpoint::new(format!("http://{server}")).unwrap();
    let mut client = HealthClient::new(channel.connect().await.unwrap());
    for _ in 0..2 {
        let response = client.check(HealthCheckRequest::default()).await.unwrap();
        assert!(response.metadata().contains_key("ratelimit"));
    }
    let status = client
        .check(HealthCheckRequest::default())
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (tonic::Code::ResourceExhausted, "quota exceeded")
    );
    let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap();
    let pushback: u32 = pushback.to_str().unwrap().parse().unwrap();
    assert!((3_500_000..3_601_000).contains(&pushback), "{pushback}");

    // A client retries only after a reply that is one HEADERS frame.
    let call =
        Request::post("/grpc.health.v1.Health/Check").header("content-type", "application/grpc");
    let mut connection = Connection::open(server, Protocol::Http2).await;
    let response = connection.start(call, Body::empty()).await;
    assert_eq!(response.headers()["grpc-status"], "8");
    assert!(response.body().is_end_stream());
}
