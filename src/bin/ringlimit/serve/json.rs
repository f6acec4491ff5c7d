//! JSON bodies, in and out.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::time::Duration;

use axum_core::body::Body;
use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use ringlimit::OwnedKey;
use ringlimit::http::ResourceError;
use ringlimit::http::standalone::key_of_parts;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

const MAX_BODY_BYTES: usize = 64 << 10;

/// A reply that says what was wrong.
pub struct Rejection(StatusCode, String);

impl Rejection {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self(status, cause.to_string())
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = reply(&serde_json::json!({ "error": self.1 }));
        *response.status_mut() = self.0;
        let demanded = match self.0 {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(demanded.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<ResourceError> for Rejection {
    fn from(error: ResourceError) -> Self {
        let status = match error {
            ResourceError::UnknownResource { .. } => StatusCode::NOT_FOUND,
            ResourceError::TooManyOverrides => StatusCode::CONFLICT,
            ResourceError::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}

pub fn reply(value: &impl Serialize) -> Response<Body> {
    let mut text = serde_json::to_vec(value).unwrap_or_default();
    text.push(b'\n');
    let mut response = Response::new(Body::from(text));
    response.headers_mut().insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    response
}

/// The body of a POST.
pub async fn body_of(request: Request<Incoming>, timeout: Duration) -> Result<Bytes, Rejection> {
    if request.method() != Method::POST {
        return Err(Rejection::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"));
    }
    let too_large = || {
        Rejection::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("a body has at most {MAX_BODY_BYTES} bytes"),
        )
    };
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(
        timeout,
        Limited::new(request.into_body(), MAX_BODY_BYTES).collect(),
    )
    .await
    {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Rejection::bad_request(error)),
        Err(_) => Err(Rejection::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not come in time",
        )),
    }
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Rejection> {
    serde_json::from_slice(body).map_err(Rejection::bad_request)
}

/// A string, or a list of them for a tuple. A whole number stands for its digits, as in a header.
pub struct JsonKey(pub OwnedKey);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a part of a key is a string or a whole number")]
enum KeyField<'a> {
    Text(#[serde(borrow)] Cow<'a, str>),
    Number(u64),
}

impl<'de> Deserialize<'de> for JsonKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor).map(Self)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = OwnedKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key: a string, a whole number or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(text))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<OwnedKey, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<OwnedKey, A::Error> {
        let text = |part| match part {
            KeyField::Text(text) => text,
            KeyField::Number(number) => number.to_string().into(),
        };
        let parts = Vec::<KeyField<'_>>::deserialize(de::value::SeqAccessDeserializer::new(list))?;
        Ok(key_of_parts(&Vec::from_iter(parts.into_iter().map(text))))
    }
}
