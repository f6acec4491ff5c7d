//! The answer to a request that does not pass.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    CONTENT_LENGTH, CONTENT_TYPE, ORIGIN, RETRY_AFTER, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::labels::Labels;
use super::quota::Quota;
use super::quota_headers::ResponseHeaders;
use super::text::{Pieces, join, whole_seconds};
use crate::Denial;
use crate::http::decision::attempt::LimitDecision;
use crate::http::decision::told::Told;
use crate::http::request::address::NO_PEER;
use crate::http::request::head::RequestHead;
use crate::http::request::key::Fault;
use crate::rules::key_part::KeyPart;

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
const INVALID_ARGUMENT: u64 = 3;
const RESOURCE_EXHAUSTED: u64 = 8;
const INTERNAL: u64 = 13;
const UNAVAILABLE: u64 = 14;

/// The headers of a refusal that a page from another origin may read.
const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, ratelimit, ratelimit-policy, x-ratelimit-limit, x-ratelimit-remaining, \
     x-ratelimit-reset, grpc-status, grpc-message, grpc-retry-pushback-ms",
);

type MakeBody = dyn Fn(&Parts, &Refusal<'_>) -> (HeaderValue, Bytes) + Send + Sync;
type EditHeaders = dyn Fn(&Parts, &mut HeaderMap) + Send + Sync;

/// A whole response. For gRPC it has no body, and must go out as one frame that ends the stream.
pub(crate) type Reply = Response<Bytes>;

/// Makes a gate's own replies.
#[derive(Default)]
pub(crate) struct ReplySettings {
    pub(crate) body: Option<Box<MakeBody>>,
    pub(crate) edit_headers: Option<Box<EditHeaders>>,
}

impl ReplySettings {
    #[inline(always)]
    pub(crate) fn has_closure(&self) -> bool {
        self.body.is_some() || self.edit_headers.is_some()
    }

    pub(crate) fn refusal(
        &self,
        request: &impl RequestHead,
        refusal: &Refusal<'_>,
        quota: &mut Quota,
        origins: &[HeaderValue],
    ) -> Box<Reply> {
        let mut reply = match grpc_content_type(request.headers()) {
            Some(content_type) => refusal.grpc(content_type),
            None => {
                let (content_type, body) = match self.body.as_ref().zip(request.parts()) {
                    Some((body, parts)) => body(parts, refusal),
                    None => (PROBLEM_JSON, refusal.problem()),
                };
                http_reply(request, refusal.status(), content_type, body)
            }
        };
        if let Some(wait) = refusal.retry_after() {
            (reply.headers_mut()).add(RETRY_AFTER, whole_seconds(wait).max(1).into());
        }
        quota.write_to(reply.headers_mut());
        self.finish(request, reply, origins)
    }

    /// The reply to a request that cannot be counted.
    pub(crate) fn rejection(
        &self,
        request: &impl RequestHead,
        fault: &Fault<'_>,
        origins: &[HeaderValue],
    ) -> Box<Reply> {
        let (status, code, detail) = match fault {
            Fault::NoPeer => (
                StatusCode::INTERNAL_SERVER_ERROR,
                INTERNAL,
                NO_PEER.to_owned(),
            ),
            Fault::Conflict(part) => {
                let kind = if matches!(part, KeyPart::Header(_)) {
                    "header "
                } else {
                    ""
                };
                (
                    StatusCode::BAD_REQUEST,
                    INVALID_ARGUMENT,
                    format!("The {kind}{part} has more than one value."),
                )
            }
        };
        let reply = match (
            grpc_content_type(request.headers()),
            HeaderValue::from_str(&detail),
        ) {
            (Some(content_type), Ok(message)) => grpc_reply(content_type, code, message),
            _ => {
                let (title, code) = (
                    status.canonical_reason().unwrap_or_default(),
                    status.as_u16(),
                );
                let json = format!(r#"{{"title":"{title}","status":{code},"detail":"{detail}"}}"#);
                http_reply(request, status, PROBLEM_JSON, json.into())
            }
        };
        self.finish(request, reply, origins)
    }

    /// Adds CORS headers. A browser hides a reply from a page of another origin unless CORS allows
    /// it, and a refused request never reaches the service that would allow it. A refusal says
    /// nothing about a user, so any page may read one to a request without credentials. With
    /// credentials, only pages from `origins` may.
    fn finish(
        &self,
        request: &impl RequestHead,
        mut reply: Reply,
        origins: &[HeaderValue],
    ) -> Box<Reply> {
        let headers = reply.headers_mut();
        if let Some(origin) = request.headers().get(ORIGIN) {
            if origins.contains(origin) {
                headers.add(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
                headers.add(
                    ACCESS_CONTROL_ALLOW_CREDENTIALS,
                    HeaderValue::from_static("true"),
                );
            } else if origins.is_empty() {
                headers.add(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            }
            headers.add(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
            headers.add(VARY, ORIGIN.into());
        }
        if let Some((edit, parts)) = self.edit_headers.as_ref().zip(request.parts()) {
            edit(parts, headers);
        }
        Box::new(reply)
    }
}

/// Why a request is refused, for [`GateBuilder::body`](crate::http::GateBuilder::body).
pub struct Refusal<'a> {
    decisions: &'a [LimitDecision<'a>],
}

impl<'a> Refusal<'a> {
    pub(crate) fn new(decisions: &'a [LimitDecision<'a>]) -> Self {
        Self { decisions }
    }

    /// 429 if the client broke a limit. 503 if a limiter is at its key cap, or fails closed.
    pub fn status(&self) -> StatusCode {
        if self.denials().all(|(_, decided)| decided.is_server_fault()) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::TOO_MANY_REQUESTS
        }
    }

    /// The longest wait among the broken limits. `None` for a 503, or if the cost never fits.
    pub fn retry_after(&self) -> Option<Duration> {
        let mut longest = None;
        for (_, LimitDecision { decision, .. }) in self.denials() {
            if decision.denial() == Some(Denial::NeverFits) {
                return None;
            }
            longest = longest.max(decision.retry_after());
        }
        longest
    }

    /// The names of the limits that refused.
    pub fn limits(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.denials().map(|(_, decided)| decided.name())
    }

    fn denials(&self) -> impl Iterator<Item = (usize, &'a LimitDecision<'a>)> + use<'a> {
        (self.decisions.iter().enumerate()).filter(|(_, decided)| !decided.decision.is_allowed())
    }

    fn problem(&self) -> Bytes {
        let mut separator = match self.status() {
            StatusCode::TOO_MANY_REQUESTS => QUOTA_EXCEEDED,
            _ => REDUCED_CAPACITY,
        };
        Labels::with(self.decisions, |labels| {
            let mut json = Pieces::new();
            for (index, _) in self.denials() {
                json.extend([(separator, None), (&*labels.names[index], None)]);
                separator = ",";
            }
            json.push(("]}", None));
            join(&json)
        })
    }

    fn grpc(&self, content_type: HeaderValue) -> Reply {
        if self.status() != StatusCode::TOO_MANY_REQUESTS {
            return grpc_reply(
                content_type,
                UNAVAILABLE,
                HeaderValue::from_static("temporarily reduced capacity"),
            );
        }
        let mut reply = grpc_reply(
            content_type,
            RESOURCE_EXHAUSTED,
            HeaderValue::from_static("quota exceeded"),
        );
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
    request: &impl RequestHead,
    status: StatusCode,
    content_type: HeaderValue,
    body: Bytes,
) -> Reply {
    let mut reply = reply(status, content_type, body);
    if request.method() == Method::HEAD {
        let length = std::mem::take(reply.body_mut()).len();
        reply.headers_mut().add(CONTENT_LENGTH, length.into());
    }
    reply
}

/// gRPC clients read any HTTP status but 200 as a fault of the transport.
fn grpc_reply(content_type: HeaderValue, code: u64, message: HeaderValue) -> Reply {
    let mut reply = reply(StatusCode::OK, content_type, Bytes::new());
    reply.headers_mut().add(GRPC_STATUS, code.into());
    (reply.headers_mut()).add(GRPC_MESSAGE, message);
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
    let given = given.split(|&byte| byte == b';').next()?.trim_ascii();
    let (base, format) = given.split_at(
        given
            .iter()
            .position(|&byte| byte == b'+')
            .unwrap_or(given.len()),
    );
    let known = (TYPES.into_iter()).find(|known| known.as_bytes().eq_ignore_ascii_case(base))?;
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
    // A client picks its decoder by the format, such as `+json`.
    let with_format = (!format.is_empty() && format.iter().all(is_name))
        .then(|| HeaderValue::from_bytes(&[known.as_bytes(), format].concat()).ok());
    Some(
        with_format
            .flatten()
            .unwrap_or(HeaderValue::from_static(known)),
    )
}
