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

use crate::http::gate::Gate;
use crate::http::response::client::Client;
use crate::http::response::quota::Quota;
use crate::http::response::quota_headers::ResponseHeaders;
use crate::http::response::reply::Reply;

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
        ready(Ok(GateMiddleware(Rc::new((self.clone(), inner)))))
    }
}

/// An actix-web service behind a [`Gate`].
pub struct GateMiddleware<S>(Rc<(Gate, S)>);

impl<S, B> Service<ServiceRequest> for GateMiddleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>>>>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.1.poll_ready(context)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let both = Rc::clone(&self.0);
        Box::pin(async move {
            let (gate, inner) = &*both;
            let quota = match admit(gate, &request).await {
                Ok(quota) => quota,
                Err(refusal) => return Ok(request.into_response(refusal).map_into_right_body()),
            };
            match inner.call(request).await {
                Ok(response) => {
                    let (request, response) = response.into_parts();
                    let response = respond(gate, quota, response);
                    Ok(ServiceResponse::new(request, response))
                }
                // actix-web makes a response of an error further out, and that response counts too.
                Err(mut error) => {
                    let (gate, quota) = (gate.clone(), Cell::new(quota));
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
        f.debug_tuple("GateMiddleware").field(&self.0.0).finish()
    }
}

async fn admit(gate: &Gate, request: &ServiceRequest) -> Result<Quota, HttpResponse> {
    let mut head = request_head(gate, request).ok_or_else(HttpResponse::BadRequest)?;
    let peer = (request.peer_addr()).or_else(|| request.extensions().get::<SocketAddr>().copied());
    let admitted = gate.admit_head(&mut head, peer.as_ref().map(Into::into));
    let quota = admitted.await.map_err(|reply| refusal(*reply))?;
    if let Some(client) = head.extensions.remove::<Client>() {
        request.extensions_mut().insert(client);
    }
    Ok(quota)
}

/// `None` if `http` 1 rejects the method or the URI. No rule could then be matched.
fn request_head(gate: &Gate, request: &ServiceRequest) -> Option<request::Parts> {
    let (mut head, ()) = Request::new(()).into_parts();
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
    head.headers = copy_headers(request.headers());
    head.extensions = copy_extensions(gate, &request.extensions());
    Some(head)
}

fn response_head<B>(gate: &Gate, response: &HttpResponse<B>) -> response::Parts {
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = response.status().as_u16().try_into().unwrap_or_default();
    head.headers = copy_headers(response.headers());
    head.extensions = copy_extensions(gate, &response.extensions());
    head
}

/// A name that `http` 1 rejects is left out, as no rule can have it.
fn copy_headers(headers: &header::HeaderMap) -> HeaderMap {
    let mut copy = HeaderMap::try_with_capacity(headers.len_keys()).unwrap_or_default();
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            copy.add(name, value);
        }
    }
    copy
}

/// actix-web's extensions cannot be listed, so only known types are copied.
fn copy_extensions(gate: &Gate, extensions: &Extensions) -> http::Extensions {
    let mut copy = http::Extensions::new();
    if let Some(earlier) = extensions.get::<Client>() {
        copy.insert(earlier.clone());
    }
    for copy_one in &gate.0.settings.actix_extensions {
        copy_one(extensions, &mut copy);
    }
    copy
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
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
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
