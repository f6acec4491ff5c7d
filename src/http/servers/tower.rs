//! The gate as a tower layer.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use axum_core::BoxError;
use axum_core::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Request, Response};
use http_body::Body as HttpBody;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::body::GuardedBody;
use crate::http::gate::{Admission, Gate};
use crate::http::response::quota::Quota;
use crate::http::response::reply::Reply;
use crate::rules::routing::ip::Ip;

/// The peer's address is taken from the request's extensions: `ConnectInfo<SocketAddr>` with feature
/// `axum`, the connect info of TCP or TLS with feature `tonic`, or a plain [`SocketAddr`].
///
/// ```no_run
/// use axum::{Router, routing::get};
/// use ringlimit::{RateLimiter, http::Gate};
/// use std::net::SocketAddr;
///
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// let app = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(Gate::new(RateLimiter::new(100, 60)?));
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
/// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
/// # Ok(()) }
/// ```
impl<S> Layer<S> for Gate {
    type Service = GateService<S>;

    fn layer(&self, inner: S) -> GateService<S> {
        GateService {
            gate: self.clone(),
            inner,
        }
    }
}

/// A service behind a [`Gate`].
///
/// Its responses have axum's `Body`, which hyper and tonic accept too. A body that is one
/// already is not wrapped again.
#[derive(Clone, Debug)]
pub struct GateService<S> {
    gate: Gate,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for GateService<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = GateFuture<S, In>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (peer, mut quota) = (peer(request.extensions()), Quota::default());
        let step = if self.gate.0.has_closure {
            let step;
            (step, request) = self.decide_apart(request, peer, &mut quota);
            step
        } else {
            self.gate.decide(&mut request, peer, &mut quota)
        };
        let state = match step {
            Admission::Pass => Stage::Admitted {
                response: self.inner.call(request),
                quota,
            },
            Admission::Refuse(reply) => Stage::Refused { reply },
            Admission::Wait(address) => {
                // The instance that was polled ready may hold a slot of the inner service. Dropping it
                // frees that for others, and the request gets a slot once it has passed.
                self.inner = self.inner.clone();
                let (gate, (mut head, body)) = (self.gate.clone(), request.into_parts());
                let held = Some(Box::new((self.inner.clone(), body, None)));
                let decided = Box::pin(async move {
                    (gate.decide_later(&mut head, address).await).map(|quota| (head, quota))
                });
                Stage::Waiting { decided, held }
            }
        };
        GateFuture { state }
    }
}

impl<S> GateService<S> {
    /// Splits the request for the decision, because closures take its head without its body.
    #[inline(never)]
    fn decide_apart<In>(
        &self,
        request: Request<In>,
        peer: Option<Ip>,
        quota: &mut Quota,
    ) -> (Admission, Request<In>) {
        let (mut head, body) = request.into_parts();
        let step = self.gate.decide(&mut head, peer, quota);
        (step, Request::from_parts(head, body))
    }
}

#[inline(always)]
fn peer(extensions: &Extensions) -> Option<Ip> {
    #[cfg(feature = "axum")]
    use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
    #[cfg(feature = "tonic")]
    use tonic::transport::server::{Connected, TcpConnectInfo};
    // What tonic records for an acceptor of the application's own. It exports the name only with a
    // TLS provider, which is not ours to choose.
    #[cfg(feature = "tonic")]
    type TlsConnectInfo =
        <tokio_rustls::server::TlsStream<tokio::net::TcpStream> as Connected>::ConnectInfo;

    #[cfg(feature = "axum")]
    if let Some(ConnectInfo(peer)) = extensions.get::<ConnectInfo<SocketAddr>>() {
        return Some(peer.into());
    }
    #[cfg(feature = "tonic")]
    if let Some(tcp) = (extensions.get::<TcpConnectInfo>())
        .or_else(|| Some(extensions.get::<TlsConnectInfo>()?.get_ref()))
        && let Some(peer) = &tcp.remote_addr()
    {
        return Some(peer.into());
    }
    let peer = extensions.get::<SocketAddr>();
    #[cfg(feature = "axum")]
    let peer = peer.or_else(|| extensions.get().map(|MockConnectInfo(peer)| peer));
    peer.map(Ip::from)
}

type PendingDecision = Pin<Box<dyn Future<Output = Result<(Parts, Quota), Box<Reply>>> + Send>>;

/// The service and the body of a request that waits, and its head and quota once it has passed.
type Parked<S, In> = (S, In, Option<(Parts, Quota)>);

pin_project! {
    /// The response of a [`GateService`]. Nothing is boxed unless the request has to wait.
    pub struct GateFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        state: Stage<S, In>,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<S, In>
    where
        S: Service<Request<In>>,
    {
        Admitted { #[pin] response: S::Future, quota: Quota },
        Refused { reply: Box<Reply> },
        Waiting { decided: PendingDecision, held: Option<Box<Parked<S, In>>> },
    }
}

impl<S: Service<Request<In>>, In> Stage<S, In> {
    /// Moves on from `Waiting` once the request is refused, or has passed and the service is ready.
    #[inline(never)]
    fn poll_decision(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), S::Error>> {
        let StageProjection::Waiting { decided, held } = self.as_mut().project() else {
            return Poll::Ready(Ok(()));
        };
        if let Some((inner, _, passed)) = held.as_deref_mut() {
            if passed.is_none() {
                match ready!(decided.as_mut().poll(context)) {
                    Ok(decided) => *passed = Some(decided),
                    Err(reply) => {
                        self.set(Self::Refused { reply });
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            ready!(inner.poll_ready(context))?;
        }
        if let Some((mut inner, body, Some((head, quota)))) = held.take().map(|held| *held) {
            let response = inner.call(Request::from_parts(head, body));
            self.set(Self::Admitted { response, quota });
        }
        Poll::Ready(Ok(()))
    }
}

/// Settles a request's charges. Its permits, and charges that wait for a trailer, move into the body.
#[inline(never)]
fn hand_over<B>(mut quota: Quota, response: Response<B>) -> Response<Body>
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (mut head, body) = response.into_parts();
    let must_watch = quota.settle(&head) && !body.is_end_stream();
    quota.write_to(&mut head.headers);
    Response::from_parts(
        head,
        if must_watch {
            Body::new(GuardedBody { body, quota })
        } else {
            Body::new(body)
        },
    )
}

impl<S, In, Out> Future for GateFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        if let Stage::Waiting { .. } = &*state {
            ready!(state.as_mut().poll_decision(context))?;
        }
        match state.project() {
            StageProjection::Admitted { response, quota } => {
                if quota.holds_anything() {
                    let (response, quota) = (ready!(response.poll(context)), mem::take(quota));
                    return Poll::Ready(response.map(|response| hand_over(quota, response)));
                }
                let mut polled = response.poll(context);
                if let Poll::Ready(Ok(response)) = &mut polled {
                    quota.write_to(response.headers_mut());
                }
                polled.map_ok(|response| response.map(Body::new))
            }
            StageProjection::Refused { reply } => {
                Poll::Ready(Ok(mem::take(&mut **reply).map(Body::from)))
            }
            StageProjection::Waiting { .. } => Poll::Pending,
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for GateFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}
