//! `--upstream`: a reverse proxy, with the gate as a layer before it.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum_core::body::Body;
use http::header::{
    CONNECTION, CONTENT_TYPE, COOKIE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client as Pool;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ringlimit::RateLimiter;
use ringlimit::http::{Client, Gate, GateService};
use tower_layer::Layer;
use tower_service::Service;

use super::json::Rejection;
use super::listener::{Connection, Responder};
use super::questions::FORWARDED_FOR;

pub struct Proxy {
    gate: Gate,
    service: GateService<Forward>,
}

#[derive(Clone)]
struct Forward(Arc<Upstream>);

struct Upstream {
    address: Authority,
    http1: Pool<HttpConnector, Incoming>,
    http2: Pool<HttpConnector, Incoming>,
    timeout: Duration,
    /// Limits warnings, so that an upstream which is down does not fill the log.
    warnings: Option<RateLimiter>,
}

impl Proxy {
    pub fn new(gate: Gate, address: Authority, timeout: Duration) -> Self {
        let (mut connector, mut pools) =
            (HttpConnector::new(), Pool::builder(TokioExecutor::new()));
        connector.set_nodelay(true);
        pools.pool_timer(TokioTimer::new());
        let (http1, http2) = (
            pools.build(connector.clone()),
            pools.http2_only(true).build(connector),
        );
        let upstream = Upstream {
            address,
            http1,
            http2,
            timeout,
            warnings: RateLimiter::new(1, 1).ok(),
        };
        Self {
            service: gate.layer(Forward(Arc::new(upstream))),
            gate,
        }
    }
}

impl Responder for Proxy {
    async fn respond(
        &self,
        mut request: Request<Incoming>,
        from: &Arc<Connection>,
    ) -> Result<Response<Body>, Rejection> {
        if request.method() == Method::CONNECT {
            return Err(Rejection::new(
                StatusCode::NOT_IMPLEMENTED,
                "this is no forward proxy",
            ));
        }
        // Nothing has authenticated the headers of a client that comes here directly.
        if !self.gate.trusts(from.peer.ip()) {
            self.gate.remove_tier_headers(request.headers_mut());
        }
        request.extensions_mut().insert(from.peer);
        request.extensions_mut().insert(Arc::clone(from));
        // The service is always ready, so it need not be polled.
        let Ok(response) = self.service.clone().call(request).await;
        Ok(response)
    }
}

impl Service<Request<Incoming>> for Forward {
    type Response = Response<Body>;
    type Error = std::convert::Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let upstream = Arc::clone(&self.0);
        Box::pin(async move {
            Ok(upstream
                .forward(request)
                .await
                .unwrap_or_else(Rejection::into_response))
        })
    }
}

impl Upstream {
    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, Rejection> {
        let (mut head, body) = request.into_parts();
        let (mut extensions, is_grpc) = (std::mem::take(&mut head.extensions), is_grpc(&head));
        let connection = extensions.remove::<Arc<Connection>>();
        // Through any other upgrade, such as h2c, a client could send requests that the gate never sees.
        let upgrade = extensions
            .remove::<OnUpgrade>()
            .filter(|_| is_websocket(&head.headers));
        strip_hop_by_hop(&mut head.headers, upgrade.is_some());
        let peer = connection
            .as_ref()
            .map(|connection| connection.peer.ip().to_canonical());
        self.readdress(&mut head, peer, is_grpc)
            .map_err(Rejection::bad_request)?;

        let pool = if is_grpc { &self.http2 } else { &self.http1 };
        let mut response =
            match tokio::time::timeout(self.timeout, pool.request(Request::from_parts(head, body)))
                .await
            {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => {
                    return Err(self.failure(
                        StatusCode::BAD_GATEWAY,
                        "the upstream failed",
                        &error,
                    ));
                }
                Err(error) => {
                    return Err(self.failure(
                        StatusCode::GATEWAY_TIMEOUT,
                        "the upstream did not answer in time",
                        &error,
                    ));
                }
            };
        let upgrade = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        strip_hop_by_hop(response.headers_mut(), upgrade.is_some());
        // The client's connection must not take on the upstream's version, or it would close with HTTP/1.0.
        *response.version_mut() = Version::HTTP_11;
        if let Some(downstream) = upgrade {
            let (upstream, permits) = (
                hyper::upgrade::on(&mut response),
                extensions.get().map(Client::permits),
            );
            tokio::spawn(async move {
                if let Ok((one, other)) = tokio::try_join!(downstream, upstream) {
                    let _ = tokio::io::copy_bidirectional(
                        &mut TokioIo::new(one),
                        &mut TokioIo::new(other),
                    )
                    .await;
                }
                drop((permits, connection));
            });
        }
        Ok(response.map(Body::new))
    }

    /// gRPC goes on over HTTP/2, and all else over HTTP/1.1.
    fn readdress(
        &self,
        head: &mut Parts,
        peer: Option<IpAddr>,
        is_grpc: bool,
    ) -> Result<(), http::Error> {
        let peer = peer.map(|peer| peer.to_string());
        join_lines(&mut head.headers, FORWARDED_FOR, b", ", peer.as_deref())?;
        if is_grpc {
            head.headers
                .insert(TE, HeaderValue::from_static("trailers"));
        } else {
            // HTTP/2 keeps the host in the URI, and may split the cookies over several lines.
            if let Some(host) = head.uri.authority() {
                head.headers.insert(HOST, host.as_str().parse()?);
            }
            if head.version == Version::HTTP_2 && head.headers.contains_key(COOKIE) {
                join_lines(&mut head.headers, COOKIE, b"; ", None)?;
            }
            head.version = Version::HTTP_11;
        }
        let mut uri = std::mem::take(&mut head.uri).into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(self.address.clone()));
        head.uri = Uri::from_parts(uri)?;
        Ok(())
    }

    fn failure(&self, status: StatusCode, what: &str, error: &dyn std::error::Error) -> Rejection {
        if self
            .warnings
            .as_ref()
            .is_some_and(|pace| pace.check(0).is_allowed())
        {
            let root = std::iter::successors(Some(error), |error| error.source())
                .last()
                .unwrap_or(error);
            log::warn!("{what} at {}: {root}", self.address);
        }
        Rejection::new(status, what)
    }
}

/// gRPC-Web needs no HTTP/2, and its servers may have none.
fn is_grpc(head: &Parts) -> bool {
    let rest = head
        .headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    head.version == Version::HTTP_2 && rest.is_some_and(|rest| !rest.starts_with(b"-"))
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Makes one line of a header's lines and `last`.
fn join_lines(
    headers: &mut HeaderMap,
    name: HeaderName,
    between: &[u8],
    last: Option<&str>,
) -> Result<(), http::Error> {
    let lines = headers
        .get_all(&name)
        .into_iter()
        .map(HeaderValue::as_bytes);
    let joined = Vec::from_iter(lines.chain(last.map(str::as_bytes))).join(between);
    headers.insert(name, joined.try_into()?);
    Ok(())
}

/// Removes the headers that belong to one connection (RFC 9110, section 7.6.1).
fn strip_hop_by_hop(headers: &mut HeaderMap, keeps_websocket: bool) {
    let listed = Vec::from_iter(headers.get_all(CONNECTION).iter().cloned());
    let listed = listed
        .iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    let known = [
        CONNECTION,
        TE,
        TRANSFER_ENCODING,
        UPGRADE,
        PROXY_AUTHENTICATE,
        PROXY_AUTHORIZATION,
        const { HeaderName::from_static("keep-alive") },
        const { HeaderName::from_static("proxy-connection") },
    ];
    for name in listed
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .chain(known)
    {
        headers.remove(name);
    }
    if keeps_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
