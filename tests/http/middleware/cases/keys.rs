//! Keys other than the client's address.

use http::Request;
use http::request::Builder;
use ringlimit::http::{Gate, Limit};

use super::{Rig, client, from, with_user_ids};
use crate::{limiter, policy};

fn with_key(key: &str) -> Builder {
    client().header("x-api-key", key)
}

fn by_api_key() -> Rig {
    Rig::of(Limit::new(limiter("api", "1/1m")).by_authenticated_header("x-api-key"))
}

#[test]
fn a_header_key_follows_its_user_across_addresses() {
    let elsewhere = from("192.0.2.2").header("x-api-key", "alice");
    assert_eq!(
        by_api_key().statuses([with_key("alice"), with_key("bob"), elsewhere]),
        [200, 200, 429]
    );
}

#[test]
fn an_absent_or_empty_header_falls_back_to_the_address() {
    let requests = [
        client(),
        client(),
        with_key(""),
        with_key(" "),
        from("192.0.2.2"),
    ];
    assert_eq!(by_api_key().statuses(requests), [200, 429, 429, 429, 200]);
}

#[test]
fn a_key_that_spells_an_address_does_not_spend_that_address() {
    let octets = client().header("x-api-key", &[192, 168, 200, 201][..]);
    let requests = [
        with_key("192.0.2.1"),
        client(),
        octets,
        from("192.168.200.201"),
    ];
    assert_eq!(by_api_key().statuses(requests), [200; 4]);
}

#[test]
fn invented_keys_are_stopped_by_the_address_limit_and_not_stored() {
    let api = limiter("api", "10/1m");
    let by_header = Limit::new(api.clone()).by_header("x-api-key");
    let rig = Rig::new(
        Gate::builder()
            .limit(by_header)
            .limit(limiter("address", "3/1m")),
    );
    let passed = (0..100).filter(|n| rig.send(with_key(&format!("key{n}"))).status == 200);
    assert_eq!((passed.count(), api.len()), (3, 3));
}

#[test]
fn a_constant_key_is_shared_by_all_and_needs_no_peer() {
    let rig = Rig::of(Limit::new(limiter("global", "2/1m")).by_constant("all"));
    assert_eq!(
        rig.statuses([Request::builder(), client(), from("192.0.2.2")]),
        [200, 200, 429]
    );
}

#[test]
fn a_closure_key_matches_overrides_of_its_kind_and_falls_back_too() {
    let users = limiter("users", "1/1m");
    users.set_override(7, policy("2/1m"));
    let by_user = Limit::new(users).by(|request| request.extensions.get::<u64>().copied());
    let rig = Rig::new(with_user_ids(Gate::builder().limit(by_user)));
    assert_eq!(
        rig.statuses([7_u64, 7, 7, 8, 8].map(|id| client().extension(id))),
        [200, 200, 429, 200, 429]
    );
    assert_eq!(rig.statuses([client(), client()]), [200, 429]);
}

#[test]
fn long_closure_keys_stay_apart() {
    let rig =
        Rig::of(Limit::new(limiter("paths", "1/1m")).by(|request| Some(request.uri.to_string())));
    let requests = ["a", "b", "a"].map(|end| client().uri(format!("/{}{end}", "x".repeat(500))));
    assert_eq!(rig.statuses(requests), [200, 200, 429]);
}

#[test]
fn a_key_is_never_echoed() {
    for content_type in ["text/plain", "application/grpc"] {
        let rig = by_api_key();
        let [_, refused] =
            [(); 2].map(|()| rig.send(with_key("s3cret").header("content-type", content_type)));
        assert!(refused.header("retry-after").is_some());
        let whole = format!("{refused:?}");
        assert!(
            !whole.contains("s3cret") && !whole.contains("192.0.2.1"),
            "{whole}"
        );
    }
}

#[test]
fn a_header_that_is_sent_twice_is_its_key_or_a_bad_request() {
    let rig = Rig::of(Limit::new(limiter("api", "2/1h")).by_authenticated_header("x-api-key"));
    let twice = |second| with_key("k1").header("x-api-key", second);
    let requests = [
        twice("k1"),
        with_key("k1, k1"),
        with_key("k1"),
        twice("k2"),
        twice(""),
    ];
    assert_eq!(rig.statuses(requests), [200, 200, 429, 400, 400]);
    assert_eq!(
        rig.send(twice("k2")).json()["detail"],
        "The header x-api-key has more than one value."
    );
    let grpc = rig.send(twice("k2").header("content-type", "application/grpc"));
    assert_eq!(grpc.number("grpc-status"), Some(3));

    let trial =
        Rig::of(Limit::new(crate::shadow("api", "2/1h")).by_authenticated_header("x-api-key"));
    assert_eq!(trial.send(twice("k2")).status, 200);
}

#[test]
fn a_credential_has_one_quota_however_it_is_spelt() {
    let rig = Rig::of(Limit::new(limiter("api", "1/1h")).by_authenticated_header("authorization"));
    let status = |value: &str| rig.send(client().header("authorization", value)).status;
    assert_eq!(
        [
            "Bearer k1",
            "bearer k1",
            "BEARER  k1",
            "Bearer\tk1",
            "Bearer K1"
        ]
        .map(status),
        [200, 429, 429, 429, 200]
    );
    // Lenient decoders read the first four as `a:bc`.
    let basic = [
        "Basic YTpiYw==",
        "basic YTpiYw",
        "Basic YTpiYx==",
        "Basic YTpiYw===",
        "Basic YTpiZA==",
    ];
    assert_eq!(basic.map(status), [200, 429, 429, 429, 200]);

    let limit = Limit::new(limiter("api", "1/1h")).by_header("x-api-key");
    let rig = Rig::new(
        Gate::builder()
            .limit(limit)
            .limit(limiter("address", "9/1h")),
    );
    assert_eq!(
        rig.statuses([with_key("k1"), client().header("x_api_key", "k1")]),
        [200, 429]
    );
}
