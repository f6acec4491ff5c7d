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
use super::outcome::Outcome;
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
        let peer = peer(request.extensions());
        let state = match &self.gate.decide_plainly(request.headers(), peer) {
            Some(outcome) if !outcome.decision.would_deny() => State::Admitted {
                quota: self.gate.quota(outcome),
                response: self.inner.call(request),
            },
            &outcome => State::begin(&self.gate, outcome, peer, &mut self.inner, request),
        };
        GateFuture { state }
    }
}

#[inline(always)]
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
    /// Out of line, because taking a request apart copies it several times.
    #[inline(never)]
    fn begin(
        gate: &Gate,
        outcome: Option<Outcome<'_>>,
        peer: Option<IpAddr>,
        inner: &mut S,
        request: Request<In>,
    ) -> Self
    where
        S: Clone,
    {
        let (head, body) = request.into_parts();
        let step = match outcome {
            Some(outcome) => Step::Decided(gate.conclude(&head, outcome)),
            None => gate.decide(&head, peer),
        };
        match step {
            Step::Decided(verdict) => Self::after(verdict, inner, head, body),
            Step::Waiting(answers) => {
                // It is this instance that was polled ready, and not its clone.
                let service = gate.layer(mem::replace(inner, inner.clone()));
                let held = Some(Box::new((service, head, body)));
                Self::Waiting { answers, held }
            }
        }
    }

    /// Moves on from `Waiting` once Redis has answered.
    #[inline(never)]
    fn poll_answers(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let StateProjection::Waiting { answers, held } = self.as_mut().project()
            && let answers = ready!(answers.as_mut().poll(context))
            && let Some(held) = held.take()
        {
            let (mut service, head, body) = *held;
            let verdict = service.gate.resume(&head, &answers);
            self.set(Self::after(verdict, &mut service.inner, head, body));
        }
        Poll::Ready(())
    }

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
        if let State::Waiting { .. } = &*state {
            ready!(state.as_mut().poll_answers(context));
        }
        match state.project() {
            StateProjection::Admitted { response, quota } => {
                let mut polled = response.poll(context);
                if let Poll::Ready(Ok(response)) = &mut polled {
                    quota.write_to(response.headers_mut());
                }
                polled.map_ok(|response| response.map(Body::new))
            }
            StateProjection::Refused { reply } => Poll::Ready(Ok(mem::take(reply).map(Body::from))),
            StateProjection::Waiting { .. } => Poll::Pending,
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for GateFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}
