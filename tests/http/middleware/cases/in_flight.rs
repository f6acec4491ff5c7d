//! Requests at once.

use std::convert::Infallible;

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use ringlimit::http::{Gate, Limit};
use tower::{Layer, ServiceExt, service_fn};

use super::{client, from, ip, pass};
use crate::{limiter, shadow};

/// A response whose body has not been read.
pub async fn begin(gate: &Gate) -> Response<Body> {
    let handler =
        service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(Body::from("text"))));
    gate.layer(handler)
        .oneshot(client().body(()).unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_permit_is_held_until_the_body_ends_or_is_dropped() {
    let api = limiter("api", "100/1h");
    let gate = Gate::builder()
        .limit(Limit::new(api.clone()).in_flight(2))
        .build()
        .unwrap();
    let (mut read, dropped) = (begin(&gate).await, begin(&gate).await);
    let refusal = pass(&gate, client()).await;
    assert_eq!(
        (refusal.status, refusal.number("retry-after")),
        (429, Some(1))
    );
    assert_eq!(
        refusal.header("ratelimit-policy").unwrap(),
        r#""api/in-flight";q=2;qu="concurrent-requests""#
    );
    assert_eq!(api.peek(ip("192.0.2.1")).remaining(), 98);
    assert_eq!(pass(&gate, from("192.0.2.2")).await.status, 200);

    drop(dropped);
    let _third = begin(&gate).await;
    assert_eq!(pass(&gate, client()).await.status, 429);
    read.body_mut().frame().await.unwrap().unwrap();
    assert_eq!(pass(&gate, client()).await.status, 200);
}

#[tokio::test]
async fn a_refused_request_keeps_no_permit_and_a_shadow_or_an_exempt_key_needs_none() {
    let gate = |limiter| {
        Gate::builder()
            .limit(Limit::new(limiter).in_flight(1))
            .build()
            .unwrap()
    };
    let api = limiter("api", "0/1h");
    let enforced = gate(api.clone());
    let _refused = begin(&enforced).await;
    api.update(crate::policy("9/1h"));
    assert_eq!(begin(&enforced).await.status(), 200);

    api.exempt(ip("192.0.2.1"));
    for gate in [enforced, gate(shadow("trial", "9/1h"))] {
        let _first = begin(&gate).await;
        assert_eq!(begin(&gate).await.status(), 200);
    }
}
