//! The gate as a tower layer.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use axum::BoxError;
use axum::body::{Body, HttpBody};
use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Request, Response};
use pin_project_lite::pin_project;
use tonic::transport::server::TcpConnectInfo;
use tower_layer::Layer;
use tower_service::Service;

use super::gate::{Gate, Pending, Step, Verdict};
use super::quota::Quota;
use super::reply::Reply;

/// The peer's address is taken from the request's extensions: axum's `ConnectInfo<SocketAddr>`,
/// tonic's `TcpConnectInfo`, or a plain [`SocketAddr`].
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
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let state = match self.gate.decide(&head, peer(&head.extensions)) {
            Step::Decided(verdict) => State::after(verdict, &mut self.inner, head, body),
            Step::Waiting(answers) => {
                // It is this instance that was polled ready, and not its clone.
                let clone = self.inner.clone();
                let service = self.gate.layer(mem::replace(&mut self.inner, clone));
                let held = Some(Box::new((service, head, body)));
                State::Waiting { answers, held }
            }
        };
        GateFuture { state }
    }
}

#[inline]
fn peer(extensions: &Extensions) -> Option<IpAddr> {
    (extensions.get().map(|&ConnectInfo(peer)| peer))
        .or_else(|| extensions.get::<TcpConnectInfo>()?.remote_addr())
        .or_else(|| extensions.get::<SocketAddr>().copied())
        .or_else(|| extensions.get().map(|&MockConnectInfo(peer)| peer))
        .map(|peer| peer.ip())
}

pin_project! {
    /// The response of a [`GateService`]. Nothing is boxed unless the request waits for Redis.
    pub struct GateFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        state: State<S, In>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, In>
    where
        S: Service<Request<In>>,
    {
        Admitted { #[pin] response: S::Future, quota: Quota },
        Refused { reply: Reply },
        Waiting { answers: Pending, held: Option<Box<(GateService<S>, Parts, In)>> },
    }
}

impl<S: Service<Request<In>>, In> State<S, In> {
    #[inline(always)]
    fn after(verdict: Verdict, inner: &mut S, head: Parts, body: In) -> Self {
        match verdict {
            Verdict::Pass(quota) => Self::Admitted {
                response: inner.call(Request::from_parts(head, body)),
                quota,
            },
            Verdict::Refuse(reply) => Self::Refused { reply },
        }
    }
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
        loop {
            match state.as_mut().project() {
                StateProjection::Admitted { response, quota } => {
                    let mut response = ready!(response.poll(context))?;
                    quota.write_to(response.headers_mut());
                    return Poll::Ready(Ok(response.map(Body::new)));
                }
                StateProjection::Refused { reply } => {
                    return Poll::Ready(Ok(mem::take(reply).map(Body::from)));
                }
                StateProjection::Waiting { answers, held } => {
                    let answers = ready!(answers.as_mut().poll(context));
                    let (mut service, head, body) =
                        *held.take().expect("the state changes once it is taken");
                    let verdict = service.gate.resume(&head, &answers);
                    state.set(State::after(verdict, &mut service.inner, head, body));
                }
            }
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for GateFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}
