//! The methods that a server behind the gate may take a request's for.

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{HeaderName, Method};

use super::head::RequestHead;
use super::key::query_values;
use crate::rules::routing::scope::Scope;

pub(super) const OVERRIDES: [HeaderName; 3] = [
    HeaderName::from_static("x-http-method-override"),
    HeaderName::from_static("x-http-method"),
    HeaderName::from_static("x-method-override"),
];

#[inline(always)]
pub(crate) fn has_own_method(scope: &Scope, request: &impl RequestHead) -> bool {
    scope.has_method(request.method().as_str().as_bytes())
}

/// Many frameworks let a POST name another method, for the sake of forms and old proxies.
#[inline(never)]
pub(crate) fn has_overriding_method(scope: &Scope, request: &impl RequestHead) -> bool {
    let is_named = |list: &[u8]| {
        list.split(|&byte| byte == b',')
            .any(|method| scope.has_method(method.trim_ascii()))
    };
    let mut lines = OVERRIDES
        .into_iter()
        .flat_map(|name| request.headers().get_all(name));
    request.method() == Method::POST
        && (lines.any(|line| is_named(line.as_bytes()))
            || query_values(request.uri(), "_method").any(|method| is_named(&method)))
}

/// The method that a CORS preflight asks about, if the request is one.
#[inline(always)]
pub(crate) fn announced_method(request: &impl RequestHead) -> Option<&[u8]> {
    if request.method() != Method::OPTIONS || !request.headers().contains_key(ORIGIN) {
        return None;
    }
    Some(
        request
            .headers()
            .get(ACCESS_CONTROL_REQUEST_METHOD)?
            .as_bytes(),
    )
}
