//! A rate-limiting reverse proxy on axum and hyper.
//!
//! ```text
//! cargo run --release --example gateway --features axum,config -- \
//!     --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000 --limit 100/1m
//! ```

mod common;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::Response;
use axum::serve::ListenerExt;
use http::header::{CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, Version};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;

struct Upstream {
    address: Authority,
    http1: Client<HttpConnector, Body>,
    http2: Client<HttpConnector, Body>,
}

fn main() -> ExitCode {
    common::run(serve)
}

#[tokio::main]
async fn serve(options: common::Options) -> common::Result<()> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut client = Client::builder(TokioExecutor::new());
    let upstream = Upstream {
        address: options.upstream.to_string().parse()?,
        http1: client.build(connector.clone()),
        http2: client.http2_only(true).build(connector),
    };

    let mut app = Router::new()
        .fallback(forward)
        .with_state(Arc::new(upstream));
    if let Some(gate) = common::gate(&options).await? {
        app = app.layer(gate);
    }

    let listener = (TcpListener::bind(options.listen).await)
        .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
    log::info!("listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await?)
}

async fn forward(
    State(upstream): State<Arc<Upstream>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, StatusCode> {
    let (mut head, body) = request.into_parts();
    strip_hop_by_hop(&mut head.headers);
    let hops = common::forwarded_for(&head.headers, peer.ip());
    head.headers.insert("x-forwarded-for", hops);

    let client = if common::is_grpc(&head.headers) {
        head.headers
            .insert(TE, HeaderValue::from_static("trailers"));
        &upstream.http2
    } else {
        to_http1(&mut head).map_err(|_| StatusCode::BAD_REQUEST)?;
        &upstream.http1
    };
    let mut uri = head.uri.into_parts();
    (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(upstream.address.clone()));
    head.uri = Uri::from_parts(uri).map_err(|_| StatusCode::BAD_REQUEST)?;

    let response = client.request(Request::from_parts(head, body)).await;
    let mut response = response.map_err(|error| {
        log::warn!("upstream {}: {error:?}", upstream.address);
        StatusCode::BAD_GATEWAY
    })?;
    strip_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::new))
}

/// HTTP/2 keeps the host in the URI, and may split the cookies over several lines.
fn to_http1(head: &mut http::request::Parts) -> Result<(), http::Error> {
    head.version = Version::HTTP_11;
    if let Some(host) = head.uri.authority() {
        head.headers.insert(HOST, host.as_str().parse()?);
    }
    if head.headers.get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<_> = head
            .headers
            .get_all(COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        head.headers
            .insert(COOKIE, cookies.join(&b"; "[..]).try_into()?);
    }
    Ok(())
}

/// Removes the headers that belong to one connection (RFC 9110, section 7.6.1).
fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    let listed = listed.iter().filter_map(|line| line.to_str().ok());
    for name in listed
        .flat_map(|line| line.split(','))
        .chain(["keep-alive", "proxy-connection"])
    {
        headers.remove(name.trim());
    }
    for name in [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
}
