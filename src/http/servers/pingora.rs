//! The gate in Pingora's filters.

use std::net::SocketAddr;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, EXPECT};
use http::{HeaderName, HeaderValue, StatusCode};
use pingora_core::Result;
use pingora_core::protocols::http::HttpTask;
use pingora_http::ResponseHeader;
use pingora_proxy::Session;

use crate::http::gate::Gate;
use crate::http::response::quota::Quota;
use crate::http::response::quota_headers::ResponseHeaders;
use crate::http::response::reply::Reply;

/// A refused request that declares a longer body costs less to hang up on than to read.
const MAX_DRAINED_BYTES: u64 = 1 << 20;

/// How long a refused request may take to finish its body, unless the session has a bound.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

impl Gate {
    /// The body of `ProxyHttp::request_filter`: true if the gate has answered the request.
    /// Otherwise `quota` is filled for [`Quota::response_filter`], and the request's extensions
    /// have its [`Client`](crate::http::Client). A subrequest passes uncounted, as its parent has paid.
    ///
    /// A refusal leaves the connection open. The exceptions are HTTP/1 requests that wait for
    /// `100 Continue`, declare a body over 1 MiB, or take over 5 s to send the rest of one.
    ///
    /// ```
    /// use pingora_core::{Result, upstreams::peer::HttpPeer};
    /// use pingora_http::ResponseHeader;
    /// use pingora_proxy::{ProxyHttp, Session};
    /// use ringlimit::http::{Gate, Quota};
    ///
    /// struct Proxy(Gate);
    ///
    /// #[async_trait::async_trait]
    /// impl ProxyHttp for Proxy {
    ///     type CTX = Quota;
    ///
    ///     fn new_ctx(&self) -> Quota {
    ///         Quota::default()
    ///     }
    ///
    ///     async fn request_filter(&self, session: &mut Session, quota: &mut Quota) -> Result<bool> {
    ///         self.0.request_filter(session, quota).await
    ///     }
    ///
    ///     async fn response_filter(
    ///         &self,
    ///         _: &mut Session,
    ///         response: &mut ResponseHeader,
    ///         quota: &mut Quota,
    ///     ) -> Result<()> {
    ///         quota.response_filter(response);
    ///         Ok(())
    ///     }
    ///
    ///     async fn upstream_peer(&self, _: &mut Session, _: &mut Quota) -> Result<Box<HttpPeer>> {
    ///         Ok(Box::new(HttpPeer::new("127.0.0.1:3000", false, String::new())))
    ///     }
    /// }
    /// ```
    pub async fn request_filter(&self, session: &mut Session, quota: &mut Quota) -> Result<bool> {
        if session.subrequest_ctx.is_some() {
            return Ok(false);
        }
        let peer = (session.client_addr().and_then(|peer| peer.as_inet()))
            .or_else(|| session.req_header().extensions.get::<SocketAddr>())
            .map(Into::into);
        match self.admit_head(session.req_header_mut(), peer).await {
            Ok(owed) => *quota = owed,
            Err(reply) => return send(session, *reply).await.map(|()| true),
        }
        Ok(false)
    }
}

impl Quota {
    /// Adds the quota headers, and settles the charges that depend on the response. Call it from `ProxyHttp::response_filter`, which runs after the
    /// cache, so that one client's figures are never stored for another.
    pub fn response_filter(&mut self, response: &mut ResponseHeader) {
        let status = response.status;
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            self.settle(response);
            self.write_to(response);
        }
    }

    /// Settles by a response that did not pass `response_filter`, such as Pingora's own 502, and
    /// frees the permits. Call it from `ProxyHttp::logging`.
    pub fn logging(&mut self, session: &Session) {
        if let Some(response) = session.response_written() {
            self.settle(response);
        }
        *self = Self::default();
    }
}

impl ResponseHeaders for ResponseHeader {
    fn add(&mut self, name: HeaderName, value: HeaderValue) {
        let _ = self.append_header(name, value);
    }

    fn set(&mut self, name: HeaderName, value: HeaderValue) -> Option<HeaderValue> {
        let old = self.headers.get(&name).cloned();
        self.insert_header(name, value).ok().and(old)
    }
}

async fn send(session: &mut Session, reply: Reply) -> Result<()> {
    let (head, body) = reply.into_parts();
    let mut head = Box::new(ResponseHeader::from(head));
    // Without a length, an HTTP/1 reply is ended by closing the connection.
    if !head.headers.contains_key(CONTENT_LENGTH) {
        head.set_content_length(body.len())?;
    }
    if is_worth_draining(session) {
        session.set_close_on_response_before_downstream_finish(false);
        let timeout = session.get_total_drain_timeout().or(Some(DRAIN_TIMEOUT));
        session.set_total_drain_timeout(timeout);
    }
    // Only as a task does a header carry the end of an HTTP/2 stream, which gRPC needs.
    let has_body = !body.is_empty();
    let mut tasks = vec![HttpTask::Header(head, !has_body)];
    tasks.extend(has_body.then_some(HttpTask::Body(Some(body), true)));
    session.write_response_tasks(tasks).await.map(drop)
}

/// A client that waits for `100 Continue` may never send its body, and its next request would
/// be read in the body's place.
fn is_worth_draining(session: &Session) -> bool {
    let headers = &session.req_header().headers;
    let length = (headers.get(CONTENT_LENGTH)).and_then(|value| value.to_str().ok()?.parse().ok());
    !headers.contains_key(EXPECT) && length.is_none_or(|length: u64| length <= MAX_DRAINED_BYTES)
}
