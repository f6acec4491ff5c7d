//! Requests from pages of other origins.

use http::request::Builder;
use ringlimit::http::{Gate, Limit};

use super::{Rig, client, ip};
use crate::{limiter, policy};

fn from_page() -> Builder {
    client().header("origin", "https://app.test")
}

fn preflight() -> Builder {
    from_page()
        .method("OPTIONS")
        .header("access-control-request-method", "PUT")
}

#[test]
fn preflights_spend_no_real_quota_and_a_flood_of_them_is_limited() {
    let limit = || Limit::new(limiter("api", "4/1m"));
    for limit in [
        limit(),
        limit().methods(["PUT"]),
        limit().by_constant("all"),
    ] {
        let rig = Rig::of(limit);
        for _ in 0..4 {
            assert_eq!(
                rig.statuses([preflight(), from_page().method("PUT")]),
                [200, 200]
            );
        }
        assert_eq!(
            rig.statuses([preflight(), from_page().method("PUT")]),
            [429, 429]
        );
    }
}

#[test]
fn any_other_options_request_is_a_real_one() {
    let rig = Rig::of(limiter("api", "1/1m"));
    assert_eq!(
        rig.statuses([from_page().method("OPTIONS"), client()]),
        [200, 429]
    );
}

#[test]
fn a_clients_override_or_exemption_holds_for_its_preflights() {
    let api = limiter("api", "1/1m");
    let rig = Rig::of(api.clone());
    api.set_override(ip("192.0.2.1"), policy("2/1m"));
    assert_eq!(rig.statuses([(); 3].map(|()| preflight())), [200, 200, 429]);
    api.exempt(ip("192.0.2.1"));
    assert_eq!(rig.send(preflight()).status, 200);
}

#[test]
fn a_page_can_read_its_refusal() {
    let closed = || Gate::builder().limit(limiter("api", "0/1m"));
    let allowed = |rig: &Rig, request| rig.send(request).header("access-control-allow-origin");

    let open = Rig::new(closed());
    let refusal = open.send(from_page());
    assert!(
        refusal
            .header("access-control-expose-headers")
            .unwrap()
            .contains("retry-after")
    );
    assert_eq!(refusal.header("access-control-allow-credentials"), None);
    assert_eq!(
        [allowed(&open, from_page()), allowed(&open, client())],
        [Some("*".into()), None]
    );

    let listed = Rig::new(closed().allow_origin("https://App.test/"));
    assert_eq!(allowed(&listed, from_page()).unwrap(), "https://app.test");
    assert_eq!(
        listed
            .send(from_page())
            .header("access-control-allow-credentials")
            .unwrap(),
        "true"
    );
    assert_eq!(
        allowed(&listed, client().header("origin", "https://other.test")),
        None
    );

    let edited = Rig::new(
        closed().reply_headers(|_, headers| _ = headers.remove("access-control-allow-origin")),
    );
    assert_eq!(allowed(&edited, from_page()), None);
}
