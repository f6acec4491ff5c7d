//! The gate as a layer of an HTTP client, which paces the calls that it makes.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum_core::BoxError;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use crate::http::gate::Gate;

/// A client has no peer, so the requests that lack a key share this one.
const CALLER: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

impl Gate {
    /// This gate as a layer of a client, such as hyper's or a tonic channel. Give its limits a
    /// [`delay`](crate::http::Limit::delay), and calls wait their turn.
    ///
    /// Responses come back unchanged. A call that a limit refuses is not sent, and fails with
    /// [`Refused`]. A permit is held until the response's head arrives.
    ///
    /// ```
    /// use ringlimit::{RateLimiter, http::{Gate, Limit}};
    /// use std::time::Duration;
    ///
    /// let pace = Limit::new(RateLimiter::new(10, 1)?).delay(Duration::from_secs(30));
    /// let layers = tower::ServiceBuilder::new().layer(Gate::builder().limit(pace).build()?.outbound());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn outbound(&self) -> OutboundLayer {
        OutboundLayer(self.clone())
    }
}

/// From [`Gate::outbound`].
#[derive(Clone, Debug)]
pub struct OutboundLayer(Gate);

impl<S> Layer<S> for OutboundLayer {
    type Service = Outbound<S>;

    fn layer(&self, inner: S) -> Outbound<S> {
        let gate = self.0.clone();
        Outbound { gate, inner }
    }
}

/// A client behind an [`OutboundLayer`].
#[derive(Clone, Debug)]
pub struct Outbound<S> {
    gate: Gate,
    inner: S,
}

/// The error of a call that an [`OutboundLayer`] did not send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call was not sent, because a rate limit has no room for it in time")]
pub struct Refused {
    retry_after: Option<Duration>,
}

impl Refused {
    /// The wait in whole seconds, if waiting helps.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl<S, In, Out> Service<Request<In>> for Outbound<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    In: Send + 'static,
{
    type Response = Response<Out>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Out>, BoxError>> + Send>>;

    /// The inner client is made ready once a call may pass, so that a waiting call holds none of
    /// its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { gate, mut inner } = self.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let mut quota = gate.admit(&mut head, Some(CALLER)).await.map_err(|reply| {
                let seconds = (reply.headers().get(RETRY_AFTER))
                    .and_then(|wait| wait.to_str().ok()?.parse().ok());
                Refused {
                    retry_after: seconds.map(Duration::from_secs),
                }
            })?;
            (std::future::poll_fn(|context| inner.poll_ready(context)).await)
                .map_err(Into::into)?;
            let response = inner.call(Request::from_parts(head, body)).await;
            let (head, body) = response.map_err(Into::into)?.into_parts();
            quota.settle(&head);
            Ok(Response::from_parts(head, body))
        })
    }
}
