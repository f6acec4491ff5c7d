//! The admin port: health, metrics, and [`Gate::resource`] as JSON.

use std::sync::Arc;
use std::time::Duration;

use axum_core::body::Body;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringlimit::http::{Gate, Inspection, Top, Window};
use ringlimit::metrics::Publisher;
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{JsonKey, Rejection, body_of, parse, reply};
use super::listener::{Connection, Responder};
use super::token::Token;

const MAX_TOP: usize = 1_000;

pub struct Admin {
    gate: Gate,
    publisher: Publisher,
    prometheus: PrometheusHandle,
    token: Token,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Inspect {
    resource: String,
    key: JsonKey,
    tier: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    resource: String,
    key: JsonKey,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OverrideRequest {
    resource: String,
    key: JsonKey,
    tier: Option<String>,
    limits: Option<LimitTexts>,
    #[serde(default)]
    exempt: bool,
    #[serde(default)]
    clear: bool,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"limits are a text such as "5/s", or a list of them"#
)]
enum LimitTexts {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Heaviest {
    resource: String,
    count: Option<usize>,
}

impl Admin {
    pub fn new(
        gate: Gate,
        publisher: Publisher,
        token: Token,
        timeout: Duration,
    ) -> Result<Self, super::Error> {
        let prometheus = PrometheusBuilder::new().install_recorder()?;
        Ok(Self {
            gate,
            publisher,
            prometheus,
            token,
            timeout,
        })
    }

    async fn inspect(
        &self,
        Inspect {
            resource,
            key,
            tier,
        }: Inspect,
    ) -> Result<Value, Rejection> {
        Ok(describe(
            &self
                .gate
                .resource(&resource)?
                .inspect(key.0, tier.as_deref())
                .await?,
        ))
    }

    async fn reset(&self, Reset { resource, key }: Reset) -> Result<Value, Rejection> {
        Ok(json!({ "had_usage": self.gate.resource(&resource)?.reset(key.0).await? }))
    }

    /// The reply is where the key then stands.
    async fn set(&self, wanted: OverrideRequest) -> Result<Value, Rejection> {
        let (resource, key) = (self.gate.resource(&wanted.resource)?, &wanted.key.0);
        match (wanted.tier, wanted.limits, wanted.exempt, wanted.clear) {
            (Some(tier), None, false, false) => resource.set_tier(key, &tier).await,
            (None, Some(LimitTexts::One(limit)), false, false) => {
                resource.set_limits(key, [limit]).await
            }
            (None, Some(LimitTexts::Several(limits)), false, false) => {
                resource.set_limits(key, limits).await
            }
            (None, None, true, false) => resource.exempt(key).await,
            (None, None, false, true) => resource.clear(key).await,
            _ => {
                return Err(Rejection::bad_request(
                    "give exactly one of tier, limits, exempt and clear",
                ));
            }
        }?;
        Ok(describe(&resource.inspect(key, None).await?))
    }

    async fn top(&self, Heaviest { resource, count }: Heaviest) -> Result<Value, Rejection> {
        let count = Some(count.unwrap_or(10)).filter(|&count| count <= MAX_TOP);
        let count = count
            .ok_or_else(|| Rejection::bad_request(format_args!("count is at most {MAX_TOP}")))?;
        let window = |top: &Top| {
            let keys = Vec::from_iter(
                top.keys
                    .iter()
                    .map(|(key, used)| json!({ "key": key, "used": used })),
            );
            json!({ "name": top.name, "window_ms": top.window.as_millis(), "keys": keys })
        };
        let lists = self.gate.resource(&resource)?.top(count).await?;
        Ok(json!({ "windows": Vec::from_iter(lists.iter().map(window)) }))
    }
}

impl Responder for Admin {
    async fn respond(
        &self,
        request: Request<Incoming>,
        _: &Arc<Connection>,
    ) -> Result<Response<Body>, Rejection> {
        let uri = request.uri().clone();
        match (request.method(), uri.path()) {
            (&Method::GET | &Method::HEAD, "/healthz") => return Ok(Response::new("ok\n".into())),
            (&Method::GET | &Method::HEAD, "/metrics") => {
                self.publisher.publish();
                let mut response = Response::new(self.prometheus.render().into());
                (response.headers_mut()).insert(
                    CONTENT_TYPE,
                    HeaderValue::from_static("text/plain; version=0.0.4"),
                );
                return Ok(response);
            }
            _ => self.token.check(request.headers())?,
        }
        let body = body_of(request, self.timeout);
        let answer = match uri.path() {
            "/v1/inspect" => self.inspect(parse(&body.await?)?).await,
            "/v1/reset" => self.reset(parse(&body.await?)?).await,
            "/v1/override" => self.set(parse(&body.await?)?).await,
            "/v1/top" => self.top(parse(&body.await?)?).await,
            _ => Err(Rejection::new(
                StatusCode::NOT_FOUND,
                "this port has /v1/inspect, /v1/reset, /v1/override and /v1/top",
            )),
        };
        Ok(reply(&answer?))
    }
}

fn describe(found: &Inspection) -> Value {
    let window = |own: &Window| {
        json!({
            "name": own.name,
            "window_ms": own.window.as_millis(),
            "used": own.used,
            "limit": own.limit,
            "remaining": own.remaining,
            "reset_after_ms": own.reset_after.as_millis(),
            "refuses": own.refuses,
            "retry_after_ms": own.retry_after.map(|wait| wait.as_millis()),
        })
    };
    json!({
        "key": found.key,
        "plan": found.plan,
        "reason": format!("{:?}", found.reason).to_lowercase(),
        "refused": found.is_refused(),
        "lockout_ms": found.lockout.map(|wait| wait.as_millis()),
        "in_flight": found.in_flight,
        "max_in_flight": found.max_in_flight,
        "windows": Vec::from_iter(found.windows.iter().map(window)),
    })
}
