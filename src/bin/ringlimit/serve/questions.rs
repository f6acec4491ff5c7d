//! `--for nginx` and the like: a proxy describes a request, and a 200 lets it through.

use std::net::IpAddr;
use std::sync::Arc;

use axum_core::body::Body;
use http::header::{CONTENT_TYPE, Entry, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use ringlimit::http::Gate;

use super::args::Asker;
use super::json::Rejection;
use super::listener::{Connection, Responder};

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const FORWARDED_URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

pub struct Questions {
    pub gate: Gate,
    pub asker: Asker,
}

impl Responder for Questions {
    async fn respond(
        &self,
        request: Request<Incoming>,
        from: &Arc<Connection>,
    ) -> Result<Response<Body>, Rejection> {
        let peer = from.peer.ip().to_canonical();
        if !peer.is_loopback() && !self.gate.trusts(peer) {
            // Not a 403, which nginx would pass off as a limit that is reached.
            let cause = format_args!("{peer} may not ask: add it to trusted_proxies");
            return Err(Rejection::new(StatusCode::MISDIRECTED_REQUEST, cause));
        }
        let (mut head, _) = request.into_parts();
        if self.asker != Asker::Envoy {
            read_request_line(&mut head)?;
        }
        let client = take_last_hop(&mut head.headers)?;
        // A gRPC call would be refused with the status 200, which the proxy would take for a yes.
        head.headers.remove(CONTENT_TYPE);
        match self.gate.admit(&mut head, Some(client)).await {
            Ok(mut quota) => {
                let (mut head, body) = Response::new(Body::empty()).into_parts();
                quota.respond(&mut head);
                Ok(Response::from_parts(head, body))
            }
            Err(mut refusal) if self.asker == Asker::Nginx => {
                // nginx turns any refusal but a 401 or a 403 into a 500. With no body it keeps the connection.
                let status = std::mem::replace(refusal.status_mut(), StatusCode::FORBIDDEN);
                refusal
                    .headers_mut()
                    .insert("x-ringlimit-status", status.as_u16().into());
                Ok(refusal.map(|_| Body::empty()))
            }
            Err(refusal) => Ok(refusal.map(Body::from)),
        }
    }
}

/// Gives the head the method, the path and the host of the request in question.
fn read_request_line(head: &mut Parts) -> Result<(), Rejection> {
    let take = |name: HeaderName| {
        let mut lines = head.headers.get_all(&name).iter();
        let only = lines.next().filter(|_| lines.next().is_none()).cloned();
        only.ok_or_else(|| unreadable(&name))
    };
    let (method, uri, host) = (
        take(FORWARDED_METHOD)?,
        take(FORWARDED_URI)?,
        take(FORWARDED_HOST)?,
    );
    head.method =
        Method::from_bytes(method.as_bytes()).map_err(|_| unreadable(&FORWARDED_METHOD))?;
    head.uri = Uri::try_from(uri.as_bytes()).map_err(|_| unreadable(&FORWARDED_URI))?;
    head.headers.insert(HOST, host);
    Ok(())
}

/// The address that the proxy saw, which it wrote last. The gate believes earlier hops only if it trusts that one.
fn take_last_hop(headers: &mut HeaderMap) -> Result<IpAddr, Rejection> {
    let Entry::Occupied(entry) = headers.entry(FORWARDED_FOR) else {
        return Err(unreadable(&FORWARDED_FOR));
    };
    let hops = Vec::from_iter(entry.iter().map(HeaderValue::as_bytes)).join(&b',');
    entry.remove();
    let mut hops = hops.rsplitn(2, |&byte| byte == b',');
    let last = hops
        .next()
        .and_then(|hop| str::from_utf8(hop).ok()?.trim().parse().ok());
    headers.extend(
        hops.next()
            .and_then(|earlier| Some((FORWARDED_FOR, earlier.try_into().ok()?))),
    );
    last.ok_or_else(|| unreadable(&FORWARDED_FOR))
}

fn unreadable(name: &HeaderName) -> Rejection {
    Rejection::bad_request(format_args!("the proxy must send one valid {name}"))
}
