//! The answer to a request that does not pass.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::address::NO_PEER;
use super::outcome::Outcome;
use super::quota::{Quota, ResponseHeaders};
use super::text::{Text, number, whole_seconds};
use crate::Denial;

const PROBLEM_JSON: HeaderValue = HeaderValue::from_static("application/problem+json");

const QUOTA_EXCEEDED: &str = concat!(
    r#"{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","#,
    r#""title":"Quota exceeded","status":429,"violated-policies":["#
);
const REDUCED_CAPACITY: &str = concat!(
    r#"{"type":"https://iana.org/assignments/http-problem-types#temporary-reduced-capacity","#,
    r#""title":"Temporarily reduced capacity","status":503,"violated-policies":["#
);

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const RESOURCE_EXHAUSTED: u64 = 8;
const INTERNAL: u64 = 13;
const UNAVAILABLE: u64 = 14;

/// Makes the content type and body of a refusal.
pub(super) type MakeBody = dyn Fn(&Parts, &Refusal<'_>) -> (HeaderValue, Bytes) + Send + Sync;

/// A whole response. For gRPC it has no body, and must go out as one frame that ends the stream.
pub(super) type Reply = Response<Bytes>;

/// Why a request is refused, for [`GateBuilder::body`](super::GateBuilder::body).
pub struct Refusal<'a> {
    outcomes: &'a [Outcome<'a>],
}

impl<'a> Refusal<'a> {
    pub(super) fn new(outcomes: &'a [Outcome<'a>]) -> Self {
        Self { outcomes }
    }

    /// 429 if the client broke a limit. 503 if a limiter is at its key cap, or fails closed.
    pub fn status(&self) -> StatusCode {
        if self.denials().all(|(_, outcome)| outcome.is_server_fault()) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::TOO_MANY_REQUESTS
        }
    }

    /// The longest wait among the broken limits. `None` for a 503, or if the cost never fits.
    pub fn retry_after(&self) -> Option<Duration> {
        let mut longest = None;
        for (_, Outcome { decision, .. }) in self.denials() {
            if decision.denial() == Some(Denial::NeverFits) {
                return None;
            }
            longest = longest.max(decision.retry_after());
        }
        longest
    }

    /// The names of the limits that refused.
    pub fn limits(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.denials().map(|(_, outcome)| outcome.limit)
    }

    fn denials(&self) -> impl Iterator<Item = (usize, &'a Outcome<'a>)> + use<'a> {
        (self.outcomes.iter().enumerate()).filter(|(_, outcome)| !outcome.decision.is_allowed())
    }

    pub(super) fn reply(
        &self,
        request: &Parts,
        mut quota: Quota,
        body: Option<&MakeBody>,
    ) -> Reply {
        let mut reply = match grpc_content_type(&request.headers) {
            Some(content_type) => self.grpc(content_type),
            None => {
                let (content_type, body) = match body {
                    Some(body) => body(request, self),
                    None => (PROBLEM_JSON, self.problem()),
                };
                http_reply(request, self.status(), content_type, body)
            }
        };
        if let Some(wait) = self.retry_after() {
            (reply.headers_mut()).add(RETRY_AFTER, number(whole_seconds(wait).max(1)));
        }
        quota.write_to(reply.headers_mut());
        reply
    }

    fn problem(&self) -> Bytes {
        let mut separator = match self.status() {
            StatusCode::TOO_MANY_REQUESTS => QUOTA_EXCEEDED,
            _ => REDUCED_CAPACITY,
        };
        Text::of(self.outcomes, separator.len(), |json| {
            for (index, _) in self.denials() {
                json.push(separator).push_name(self.outcomes, index);
                separator = ",";
            }
            json.push("]}");
        })
    }

    fn grpc(&self, content_type: HeaderValue) -> Reply {
        if self.status() != StatusCode::TOO_MANY_REQUESTS {
            return grpc_reply(content_type, UNAVAILABLE, "temporarily reduced capacity");
        }
        let mut reply = grpc_reply(content_type, RESOURCE_EXHAUSTED, "quota exceeded");
        // A negative pushback tells the client not to retry, as does one past 32 bits.
        let pushback =
            (self.retry_after()).map_or(-1, |wait| wait.as_millis().try_into().unwrap_or(i32::MAX));
        reply.headers_mut().add(GRPC_PUSHBACK, pushback.into());
        reply
    }
}

impl std::fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refusal")
            .field("status", &self.status())
            .field("retry_after", &self.retry_after())
            .field("limits", &self.limits().collect::<Vec<_>>())
            .finish()
    }
}

/// The reply when a request goes by its client's address and the server gave none.
#[cold]
pub(super) fn missing_peer(request: &Parts) -> Reply {
    if let Some(content_type) = grpc_content_type(&request.headers) {
        return grpc_reply(content_type, INTERNAL, NO_PEER);
    }
    let json = format!(r#"{{"title":"Internal Server Error","status":500,"detail":"{NO_PEER}"}}"#);
    http_reply(
        request,
        StatusCode::INTERNAL_SERVER_ERROR,
        PROBLEM_JSON,
        json.into(),
    )
}

#[inline]
fn reply(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().add(CONTENT_TYPE, content_type);
    reply
}

/// Over HTTP/2, neither hyper nor Pingora leaves the body out of a reply to `HEAD`.
#[inline]
fn http_reply(
    request: &Parts,
    status: StatusCode,
    content_type: HeaderValue,
    body: Bytes,
) -> Reply {
    let mut reply = reply(status, content_type, body);
    if request.method == Method::HEAD {
        let length = std::mem::take(reply.body_mut()).len();
        reply.headers_mut().add(CONTENT_LENGTH, length.into());
    }
    reply
}

/// gRPC clients read any HTTP status but 200 as a fault of the transport.
fn grpc_reply(content_type: HeaderValue, code: u64, message: &'static str) -> Reply {
    let mut reply = reply(StatusCode::OK, content_type, Bytes::new());
    reply.headers_mut().add(GRPC_STATUS, number(code));
    (reply.headers_mut()).add(GRPC_MESSAGE, HeaderValue::from_static(message));
    reply
}

/// The content type to answer with, if the request is gRPC or gRPC-Web.
#[inline]
fn grpc_content_type(headers: &HeaderMap) -> Option<HeaderValue> {
    const TYPES: [&str; 3] = [
        "application/grpc",
        "application/grpc-web",
        "application/grpc-web-text",
    ];
    let given = headers.get(CONTENT_TYPE)?.as_bytes();
    let given = given.split(|byte| b"+;".contains(byte)).next()?;
    (TYPES.into_iter())
        .find(|known| known.as_bytes().eq_ignore_ascii_case(given.trim_ascii()))
        .map(HeaderValue::from_static)
}
