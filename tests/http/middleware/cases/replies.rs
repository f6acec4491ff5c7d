//! Statuses, headers and bodies.

use std::time::SystemTime;

use http::HeaderValue;
use http::request::Builder;
use ringlimit::RateLimiter;
use ringlimit::http::{Gate, Headers, Limit};
use serde_json::json;

use super::{Rig, client, cost_header, costing, from};
use crate::answer::{Answer, item};
use crate::{limiter, policy};

fn grpc(request: Builder) -> Builder {
    request.header("content-type", "application/grpc+proto")
}

fn legacy(answer: &Answer) -> [i64; 3] {
    ["limit", "remaining", "reset"]
        .map(|name| answer.number(&format!("x-ratelimit-{name}")).unwrap())
}

fn with_headers(headers: Headers, limits: &str) -> Rig {
    Rig::new(
        Gate::builder()
            .limit(limiter("api", limits))
            .headers(headers),
    )
}

fn holding_one_key() -> RateLimiter {
    let builder = RateLimiter::builder(policy("5/1m")).name("capped");
    builder.max_keys(1).build().unwrap()
}

#[test]
fn retry_after_is_rounded_up_and_obeying_it_succeeds() {
    for (millis, seconds) in [(0, 10), (7_500, 3), (9_000, 1), (9_800, 1), (9_999, 1)] {
        let rig = Rig::of(limiter("api", "1/10s"));
        assert_eq!(rig.send(client()).status, 200);
        let refused = rig.at(millis).send(client());
        assert_eq!(refused.number("retry-after"), Some(seconds));
        assert_eq!(refused.states(), [item("api", 0, seconds)]);
        assert_eq!(
            rig.at(millis + seconds as u64 * 1_000)
                .send(client())
                .status,
            200
        );
    }
}

#[test]
fn an_admitted_response_keeps_its_body_and_gains_the_quota() {
    let rig = Rig::of(limiter("api", "100/1m"));
    rig.send(client());
    let answer = rig.at(23_000).send(client());
    assert_eq!(answer.body, "served");
    assert_eq!(
        answer.header("ratelimit-policy").unwrap(),
        r#""api";q=100;w=60"#
    );
    assert_eq!(answer.header("ratelimit").unwrap(), r#""api";r=98;t=37"#);
    assert_eq!(answer.headers.len(), 2);
}

#[test]
fn a_refusal_is_a_problem_document() {
    let refused = Rig::of(limiter("api", "0/1m")).send(client());
    let expected = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Quota exceeded",
        "status": 429,
        "violated-policies": ["api"],
    });
    assert_eq!((refused.status, refused.json()), (429, expected));
}

#[test]
fn the_body_can_be_replaced_but_not_for_grpc() {
    let rig = Rig::new(
        Gate::builder()
            .limit(limiter("api", "1/1m"))
            .body(|request, refusal| {
                let limits: Vec<_> = refusal.limits().collect();
                let text = format!(
                    "{} {} {:?} {limits:?}",
                    request.uri,
                    refusal.status(),
                    refusal.retry_after()
                );
                (HeaderValue::from_static("text/plain"), text)
            }),
    );
    rig.send(client());
    let refused = rig.send(client().uri("/a"));
    assert_eq!(
        refused.body,
        r#"/a 429 Too Many Requests Some(60s) ["api"]"#
    );
    assert_eq!(refused.header("content-type").unwrap(), "text/plain");
    assert_eq!(refused.number("retry-after"), Some(60));
    assert_eq!(rig.send(grpc(client())).body, "");
}

#[test]
fn a_cost_that_never_fits_promises_no_retry() {
    let weighted = Limit::new(limiter("weighted", "10/1m")).cost(cost_header);
    let rig = Rig::new(
        Gate::builder()
            .limit(limiter("api", "1/1m"))
            .limit(weighted),
    );
    assert_eq!(rig.statuses([costing(11), costing(1)]), [429, 200]);
    assert_eq!(rig.send(costing(11)).header("retry-after"), None);
    assert_eq!(
        rig.send(grpc(costing(11))).number("grpc-retry-pushback-ms"),
        Some(-1)
    );
}

#[test]
fn a_refusal_at_the_key_cap_is_a_503() {
    let rig = Rig::of(holding_one_key());
    assert_eq!(rig.send(client()).status, 200);
    let refused = rig.send(from("192.0.2.2"));
    assert_eq!((refused.status, refused.states()), (503, vec![]));
    let problem = refused.json();
    assert!(
        problem["type"]
            .as_str()
            .unwrap()
            .ends_with("#temporary-reduced-capacity")
    );
    assert_eq!(
        (&problem["status"], &problem["violated-policies"]),
        (&json!(503), &json!(["capped"]))
    );

    let refused = rig.send(grpc(from("192.0.2.2")));
    assert_eq!(
        refused.number("grpc-status"),
        Some(tonic::Code::Unavailable as i64)
    );
    assert_eq!(refused.header("grpc-retry-pushback-ms"), None);
}

#[test]
fn a_client_over_one_limit_gets_a_429_even_if_another_is_at_its_cap() {
    let global = Limit::new(limiter("global", "1/1m")).by_constant("all");
    let rig = Rig::new(Gate::builder().limit(holding_one_key()).limit(global));
    rig.send(client());
    let refused = rig.send(from("192.0.2.2"));
    assert_eq!(
        (refused.status, refused.number("retry-after")),
        (429, Some(60))
    );
}

#[test]
fn grpc_gets_resource_exhausted_with_pushback_that_fits_32_bits() {
    for (limits, pushback) in [("1/10s", 2_500), ("1/365d", i32::MAX)] {
        let rig = Rig::of(limiter("api", limits));
        rig.send(client());
        let refused = rig.at(7_500).send(grpc(client()));
        assert_eq!(
            (refused.status, refused.number("grpc-status")),
            (200, Some(8))
        );
        assert_eq!(
            refused.number("grpc-retry-pushback-ms"),
            Some(pushback.into())
        );
    }
}

#[test]
fn grpc_is_told_by_its_whole_content_type() {
    let rig = Rig::of(limiter("api", "0/1m"));
    for (given, expected) in [
        ("application/grpc", "application/grpc"),
        ("Application/GRPC; x=1", "application/grpc"),
        ("application/grpc-web+proto", "application/grpc-web+proto"),
        ("application/grpc+json; x=1", "application/grpc+json"),
        ("application/grpc+<a>", "application/grpc"),
        ("application/grpc-web-text", "application/grpc-web-text"),
        ("application/grpcish", "application/problem+json"),
    ] {
        let refused = rig.send(client().header("content-type", given));
        assert_eq!(refused.header("content-type").unwrap(), expected);
    }
}

#[test]
fn any_name_stays_one_string_in_headers_and_body() {
    let long = "n".repeat(1_000);
    let (controls, encoded) = ("\0".repeat(82), "%00".repeat(82));
    for (name, expected) in [
        (r#"a"b\c"#, r#"a"b\c"#),
        (r#"x";q=9, "y"#, r#"x";q=9, "y"#),
        ("a\r\nSet-Cookie: b\0\x7f", "a%0D%0ASet-Cookie: b%00%7F"),
        ("café 100%", "caf%C3%A9 100%25"),
        ("", ""),
        (&long, &long),
        (&controls, &encoded),
    ] {
        let rig = Rig::of(limiter(name, "1/1m"));
        assert_eq!(rig.send(client()).policies(), [item(expected, 1, 60)]);
        let refused = rig.send(client());
        assert_eq!(refused.states(), [item(expected, 0, 60)]);
        assert_eq!(refused.json()["violated-policies"], json!([expected]));
    }
}

#[test]
fn limits_of_one_name_are_numbered() {
    let unnamed = |limit, seconds| RateLimiter::new(limit, seconds).unwrap();
    let rig = Rig::new(Gate::builder().limit(unnamed(9, 60)).limit(unnamed(1, 1)));
    assert_eq!(
        rig.send(client()).policies(),
        [item("default", 9, 60), item("default#2", 1, 1)]
    );
    assert_eq!(rig.send(client()).states(), [item("default#2", 0, 1)]);
}

#[test]
fn a_window_of_no_whole_seconds_is_left_out() {
    let answer = Rig::of(limiter("api", "5/1500ms")).send(client());
    assert_eq!(
        (answer.policies(), answer.states()),
        (vec![item("api", 5, None)], vec![item("api", 4, 2)])
    );
}

#[test]
fn the_fields_of_the_origin_are_kept() {
    let request = client().header("ratelimit", r#""origin";r=1;t=2"#);
    let answer = Rig::of(limiter("api", "5/1m")).send(request);
    assert_eq!(answer.states(), [item("origin", 1, 2), item("api", 4, 60)]);
}

#[test]
fn legacy_headers_describe_the_limit_with_the_least_left() {
    let gate = Gate::builder()
        .limit(limiter("day", "3/1d"))
        .limit(limiter("second", "2/1s"));
    let rig = Rig::new(gate.headers(Headers::Legacy));
    assert_eq!(legacy(&rig.send(client())), [2, 1, 1]);
    assert_eq!(legacy(&rig.send(client())), [2, 0, 1]);
    assert_eq!(legacy(&rig.send(client())), [2, 0, 1]);
    let last = rig.at(1_000).send(client());
    assert_eq!((legacy(&last), last.headers.len()), ([3, 0, 86_400], 3));
}

#[test]
fn legacy_headers_never_loosen_those_of_the_origin() {
    let rig = with_headers(Headers::Legacy, "10/1m");
    let with_origin = |remaining: i64| {
        let fields = [("limit", 50), ("remaining", remaining), ("reset", 7)].into_iter();
        let request = fields.fold(client(), |request, (name, value)| {
            request.header(format!("x-ratelimit-{name}"), value)
        });
        legacy(&rig.send(request))
    };
    assert_eq!([with_origin(2), with_origin(40)], [[50, 2, 7], [10, 8, 60]]);
}

#[test]
fn numbers_of_every_length_are_written_in_full() {
    for limit in [
        1,
        9,
        10,
        100,
        999,
        1_000,
        9_999,
        10_000,
        10_001,
        u32::MAX.into(),
    ] {
        let answer = with_headers(Headers::Legacy, &format!("{limit}/1s")).send(client());
        assert_eq!(
            answer.header("x-ratelimit-limit").unwrap(),
            i64::to_string(&limit)
        );
        assert_eq!(legacy(&answer), [limit, limit - 1, 1]);
    }
}

#[test]
fn legacy_reset_can_be_a_unix_time() {
    let rig = with_headers(Headers::LegacyUnixTime, "5/1m");
    assert_eq!(
        legacy(&rig.at(1_800_000_000_500).send(client())),
        [5, 4, 1_800_000_061]
    );

    let live = Gate::builder()
        .limit(limiter("api", "5/1m"))
        .headers(Headers::LegacyUnixTime);
    let live = Rig::live(live);
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let (before, [_, _, reset], after) = (now(), legacy(&live.send(client())), now());
    assert!(
        (before + 60..=after + 62).contains(&reset),
        "{reset} at {before}"
    );
}

#[test]
fn without_quota_headers_a_refusal_still_says_when_to_retry() {
    let rig = with_headers(Headers::None, "1/1m");
    assert!(rig.send(client()).headers.is_empty());
    let refused = rig.send(client());
    assert_eq!(
        (refused.number("retry-after"), refused.headers.len()),
        (Some(60), 2)
    );
}
