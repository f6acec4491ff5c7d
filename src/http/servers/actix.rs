//! The gate as actix-web middleware.
//!
//! actix-web has the types of `http` 0.2 and the gate those of `http` 1, so heads are copied across.

use std::cell::Cell;
use std::fmt;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix_web::body::{BodySize, BoxBody, EitherBody, MessageBody, None as NoBody};
use actix_web::dev::{Extensions, Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::http::{StatusCode, Version, header};
use actix_web::{Error, HttpMessage, HttpResponse};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, request, response};
use pin_project_lite::pin_project;

use crate::http::gate::{Admission, Gate};
use crate::http::response::client::Client;
use crate::http::response::quota::Quota;
use crate::http::response::quota_headers::ResponseHeaders;
use crate::http::response::reply::Reply;
use crate::rules::routing::ip::Ip;

/// The peer's address is the connection's. On a Unix socket it is a [`SocketAddr`] from the request's
/// extensions. Handlers take the [`Client`] as `ReqData<Client>`.
///
/// ```no_run
/// use actix_web::{App, HttpServer, web};
/// use ringlimit::{RateLimiter, http::Gate};
///
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// // Outside the closure, which runs once for each worker.
/// let gate = Gate::new(RateLimiter::new(100, 60)?);
/// let app = move || App::new().wrap(gate.clone()).route("/", web::get().to(async || "hello"));
/// HttpServer::new(app).bind("127.0.0.1:3000")?.run().await?;
/// # Ok(()) }
/// ```
impl<S, B> Transform<S, ServiceRequest> for Gate
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = GateMiddleware<S>;
    type InitError = ();
    type Future = Ready<Result<GateMiddleware<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        let (gate, spare) = (self.clone(), Cell::new(None));
        ready(Ok(GateMiddleware(Rc::new(Worker { gate, inner, spare }))))
    }
}

/// An actix-web service behind a [`Gate`].
pub struct GateMiddleware<S>(Rc<Worker<S>>);

/// Each of actix-web's worker threads has its own.
struct Worker<S> {
    gate: Gate,
    inner: S,
    /// The last request's head, emptied. Using its maps again spares a request three allocations.
    spare: Cell<Option<Box<request::Parts>>>,
}

impl<S, B> Service<ServiceRequest> for GateMiddleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>>>>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.inner.poll_ready(context)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (worker, mut quota) = (Rc::clone(&self.0), Quota::default());
        let admission = worker.decide(&request, &mut quota);
        Box::pin(async move {
            let admitted = match admission {
                Some(Admission::Pass) => Ok(quota),
                Some(Admission::Refuse(reply)) => Err(refusal(*reply)),
                Some(Admission::Wait(client)) => Box::pin(worker.wait(&request, client)).await,
                None => Err(HttpResponse::BadRequest().finish()),
            };
            let quota = match admitted {
                Ok(quota) => quota,
                Err(refusal) => return Ok(request.into_response(refusal).map_into_right_body()),
            };
            match worker.inner.call(request).await {
                Ok(response) => {
                    let (request, response) = response.into_parts();
                    let response = respond(&worker.gate, quota, response);
                    Ok(ServiceResponse::new(request, response))
                }
                // actix-web makes a response of an error further out, and that response counts too.
                Err(mut error) => {
                    let (gate, quota) = (worker.gate.clone(), Cell::new(quota));
                    error.add_response_mapper(move |response| {
                        respond(&gate, quota.take(), response).map_into_boxed_body()
                    });
                    Err(error)
                }
            }
        })
    }
}

impl<S> fmt::Debug for GateMiddleware<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateMiddleware").field(&self.0.gate).finish()
    }
}

impl<S> Worker<S> {
    /// `None` if `http` 1 rejects the method or the URI, so that no rule can be matched.
    fn decide(&self, request: &ServiceRequest, quota: &mut Quota) -> Option<Admission> {
        let (state, rules) = (&self.gate.0, self.gate.0.rules.load());
        let rules = rules.get();
        // Copying a header takes about 100 ns.
        let is_needed = |name: &str| state.has_closure || rules.needed_headers.contains(name);
        let mut head = self.head_of(request, is_needed)?;
        let peer =
            (request.peer_addr()).or_else(|| request.extensions().get::<SocketAddr>().copied());
        let admission =
            (self.gate).decide_by(rules, &mut *head, peer.as_ref().map(Ip::from), quota);
        self.finish_with(head, request);
        Some(admission)
    }

    /// A reload during the wait may bring rules that read any header.
    async fn wait(
        &self,
        request: &ServiceRequest,
        client: Option<Ip>,
    ) -> Result<Quota, HttpResponse> {
        let mut head = (self.head_of(request, |_| true)).ok_or_else(HttpResponse::BadRequest)?;
        let admitted = self.gate.decide_later(&mut *head, client).await;
        self.finish_with(head, request);
        admitted.map_err(|reply| refusal(*reply))
    }

    fn head_of(
        &self,
        request: &ServiceRequest,
        is_needed: impl Fn(&str) -> bool,
    ) -> Option<Box<request::Parts>> {
        let mut head =
            (self.spare.take()).unwrap_or_else(|| Request::new(()).into_parts().0.into());
        head.method = request.method().as_str().parse().ok()?;
        head.uri = match (request.uri().authority(), request.uri().path_and_query()) {
            (None, Some(target)) => target.as_str().try_into(),
            _ => request.uri().to_string().try_into(),
        }
        .ok()?;
        head.version = match request.version() {
            Version::HTTP_10 => http::Version::HTTP_10,
            Version::HTTP_2 => http::Version::HTTP_2,
            _ => http::Version::HTTP_11,
        };
        copy_headers(request.headers(), is_needed, &mut head.headers);
        copy_extensions(&self.gate, &request.extensions(), &mut head.extensions);
        Some(head)
    }

    /// Passes the `Client` on to the request, and keeps the head for the next.
    fn finish_with(&self, mut head: Box<request::Parts>, request: &ServiceRequest) {
        if let Some(client) = head.extensions.remove::<Client>() {
            request.extensions_mut().insert(client);
        }
        head.headers.clear();
        head.extensions.clear();
        self.spare.set(Some(head));
    }
}

fn response_head<B>(gate: &Gate, response: &HttpResponse<B>) -> response::Parts {
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = response.status().as_u16().try_into().unwrap_or_default();
    copy_headers(response.headers(), |_| true, &mut head.headers);
    copy_extensions(gate, &response.extensions(), &mut head.extensions);
    head
}

/// A name that `http` 1 rejects is left out, as no rule can have it.
fn copy_headers(from: &header::HeaderMap, is_needed: impl Fn(&str) -> bool, to: &mut HeaderMap) {
    for (name, value) in from.iter().filter(|(name, _)| is_needed(name.as_str())) {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            to.add(name, value);
        }
    }
}

/// actix-web's extensions cannot be listed, so only known types are copied.
fn copy_extensions(gate: &Gate, from: &Extensions, to: &mut http::Extensions) {
    if let Some(earlier) = from.get::<Client>() {
        to.insert(earlier.clone());
    }
    for copy_one in &gate.0.settings.actix_extensions {
        copy_one(from, to);
    }
}

fn refusal(reply: Reply) -> HttpResponse {
    let (head, body) = reply.into_parts();
    let status = StatusCode::from_u16(head.status.as_u16()).unwrap_or_default();
    // Only a reply to `HEAD` states a length, which actix-web would replace with 0.
    let body = match head.headers.contains_key(CONTENT_LENGTH) {
        true => BoxBody::new(NoBody::new()),
        false => BoxBody::new(body),
    };
    let mut response = HttpResponse::with_body(status, body);
    for (name, value) in &head.headers {
        response.headers_mut().add(name.clone(), value.clone());
    }
    response
}

/// Settles a request's charges and adds the quota headers. Its permits move into the body.
fn respond<B: MessageBody + 'static>(
    gate: &Gate,
    mut quota: Quota,
    mut response: HttpResponse<B>,
) -> HttpResponse<EitherBody<B>> {
    let must_watch = quota.holds_anything() && quota.settle(&response_head(gate, &response));
    quota.write_to(response.headers_mut());
    response.map_body(|_, body| match body.size() {
        size if must_watch && !size.is_eof() => {
            let sent = 0;
            EitherBody::right(BoxBody::new(GuardedChunks {
                body,
                size,
                sent,
                quota,
            }))
        }
        _ => EitherBody::left(body),
    })
}

impl ResponseHeaders for header::HeaderMap {
    fn add(&mut self, name: HeaderName, value: HeaderValue) {
        // Most responses get these two, which then need no allocation.
        let name = match name.as_str() {
            "ratelimit" => Ok(const { header::HeaderName::from_static("ratelimit") }),
            "ratelimit-policy" => Ok(const { header::HeaderName::from_static("ratelimit-policy") }),
            other => other.try_into(),
        };
        if let (Ok(name), Ok(value)) = (name, value.as_bytes().try_into()) {
            self.append(name, value);
        }
    }

    fn set(&mut self, name: HeaderName, value: HeaderValue) -> Option<HeaderValue> {
        let old = self.remove(name.as_str()).next();
        self.add(name, value);
        old?.as_bytes().try_into().ok()
    }
}

pin_project! {
    /// Holds a request's permits until it ends, or is dropped because the client has left.
    struct GuardedChunks<B> {
        #[pin]
        body: B,
        size: BodySize,
        sent: u64,
        quota: Quota,
    }
}

impl<B: MessageBody> MessageBody for GuardedChunks<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, B::Error>>> {
        let this = self.project();
        let chunk = ready!(this.body.poll_next(context));
        let has_more = chunk.iter().flatten().any(|chunk| {
            *this.sent += chunk.len() as u64;
            *this.size != BodySize::Sized(*this.sent)
        });
        // Free the permits before the last chunk goes out, so that the client's next request finds
        // them free.
        if !has_more {
            *this.quota = Quota::default();
        }
        Poll::Ready(chunk)
    }
}
