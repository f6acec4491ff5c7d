//! `--for api`: the caller names the resource and the key.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum_core::body::Body;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use ringlimit::http::Gate;
use ringlimit::http::standalone::Check;
use serde::{Deserialize, Serialize};

use super::denials::DenialLog;
use super::json::{JsonKey, Rejection, body_of, parse, reply};
use super::listener::{Connection, Responder};
use super::token::Token;

const MAX_CHECKS: usize = 100;

pub struct Api {
    pub gate: Gate,
    pub token: Option<Token>,
    pub denials: Arc<DenialLog>,
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a resource and a key")]
struct Asked<'a> {
    #[serde(borrow)]
    resource: Cow<'a, str>,
    key: JsonKey,
    cost: Option<u32>,
    tier: Option<String>,
}

#[derive(Serialize)]
struct Answer {
    allowed: bool,
    remaining: Option<u32>,
    retry_after_ms: Option<u128>,
}

impl Responder for Api {
    async fn respond(
        &self,
        request: Request<Incoming>,
        _: &Arc<Connection>,
    ) -> Result<Response<Body>, Rejection> {
        self.token
            .iter()
            .try_for_each(|token| token.check(request.headers()))?;
        if request.uri().path() != "/v1/check" {
            return Err(Rejection::new(
                StatusCode::NOT_FOUND,
                "this port has only POST /v1/check",
            ));
        }
        let body = body_of(request, self.timeout).await?;
        let mut asked: Vec<Asked<'_>> = match body.trim_ascii_start().first() {
            Some(b'[') => parse(&body)?,
            _ => vec![parse(&body)?],
        };
        if !(1..=MAX_CHECKS).contains(&asked.len()) {
            return Err(Rejection::bad_request(format_args!(
                "a list has from 1 to {MAX_CHECKS} checks"
            )));
        }
        let checks = asked.iter_mut().map(
            |Asked {
                 resource,
                 key,
                 cost,
                 tier,
             }| Check {
                resource,
                key: std::mem::replace(&mut key.0, ringlimit::OwnedKey::new(0)),
                cost: *cost,
                tier: tier.as_deref(),
            },
        );
        let checks = checks.collect();
        let verdict = self
            .gate
            .check_list(checks, |outcome| self.denials.record(outcome, None))
            .await?;
        Ok(reply(&Answer {
            allowed: verdict.is_allowed,
            remaining: verdict.remaining,
            retry_after_ms: verdict.retry_after.map(|wait| wait.as_millis()),
        }))
    }
}
