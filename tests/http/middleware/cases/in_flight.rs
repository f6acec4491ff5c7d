//! Requests at once.

use http_body_util::BodyExt;
use ringlimit::http::{Gate, Limit};

use super::{call, client, from, ip, pass};
use crate::{limiter, shadow};

#[tokio::test]
async fn a_permit_is_held_until_the_body_ends_or_is_dropped() {
    let api = limiter("api", "100/1h");
    let gate = Gate::builder()
        .limit(Limit::new(api.clone()).in_flight(2))
        .build()
        .unwrap();
    let (mut read, dropped) = (call(&gate, client()).await, call(&gate, client()).await);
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
    let _third = call(&gate, client()).await;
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
    let _refused = call(&enforced, client()).await;
    api.update(crate::policy("9/1h"));
    assert_eq!(call(&enforced, client()).await.status(), 200);

    api.exempt(ip("192.0.2.1"));
    for gate in [enforced, gate(shadow("trial", "9/1h"))] {
        let _first = call(&gate, client()).await;
        assert_eq!(call(&gate, client()).await.status(), 200);
    }
}
