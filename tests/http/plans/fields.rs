//! The fields that spare a file any injected header, and the same in code.

use http::Request;
use ringlimit::http::{Gate, Limit};

use super::site::{Site, api, by, from};
use crate::answer::item;
use crate::{limiter, policy};

on_both_backends! {
    the_example_of_every_field_runs,
    each_kind_of_key_has_one_quota_for_all_its_spellings,
    a_request_pays_for_its_dearest_reading,
    a_resource_may_limit_only_requests_in_flight,
    a_bad_file_names_its_line_and_changes_nothing,
}

async fn statuses<const N: usize>(site: &Site, requests: [http::request::Builder; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(site.send(request).await.status);
    }
    statuses
}

const EVERY_FIELD: &str = r#"[resources.api]
paths = ["/v1/{*rest}"]
by = ["code:org", "query:model"]
authenticated = true
secret = false
limits = ["10/1m", "1000/day"]
cost = "code:cost"
costs = [{ paths = ["/v1/export"], methods = ["POST"], cost = 50 }]
settle_in_handler = true
tier_by_authenticated_header = "x-plan"
tiers.pro = { limits = ["100/1m", "100000/day"], in_flight = 1 }
when_down = "deny"
overrides = [{ key = ["partner", "large"], exempt = true }]
"#;

async fn assert_every_field(site: &Site) {
    let call = |org: &str, target: &str| Request::post(target).header("org", org).header("cost", 4);
    let first = site
        .begin(call("acme", "/v1/chat?model=large"))
        .await
        .ok()
        .unwrap();
    first.client.settle(1);
    assert_eq!(first.end().states()[0], item("api/1m", 9, 60));
    assert_eq!(
        site.send(call("acme", "/v1/chat?x=1&model=l%61rge"))
            .await
            .states()[0]
            .1,
        5
    );
    assert_eq!(
        site.send(call("acme", "/v1/chat?model=small"))
            .await
            .states()[0]
            .1,
        6
    );

    let export = || call("acme", "/v1/export?model=large");
    assert_eq!(site.send(export()).await.status, 429);
    let mut running = site
        .begin(export().header("x-plan", "pro"))
        .await
        .ok()
        .unwrap();
    assert_eq!(running.respond().states()[0].1, 45);
    let second = site
        .send(call("acme", "/v1/chat?model=large").header("x-plan", "pro"))
        .await;
    assert_eq!(
        second.json()["violated-policies"][0]
            .as_str()
            .map(|name| name.ends_with("/in-flight")),
        Some(true)
    );
    assert_eq!(
        site.send(call("partner", "/v1/export?model=large"))
            .await
            .states(),
        []
    );
    assert_eq!(
        site.api()
            .inspect(("acme", "large"), None)
            .await
            .unwrap()
            .key,
        "(acme, large)"
    );
}

async fn the_example_of_every_field_runs(site: &mut Site) {
    site.deploy(EVERY_FIELD).await;
    assert_every_field(site).await;
}

#[tokio::test]
async fn code_can_say_what_the_file_says() {
    let limit = (Limit::new(limiter("api/1m", "10/1m")).and(limiter("api", "1000/day")))
        .paths(["/v1/{*rest}"])
        .by_parts(["code:org", "query:model"])
        .authenticated()
        .secret(false)
        .cost_by_closure("cost")
        .cost_of(&["/v1/export"], &["POST"], 50)
        .settle_in_handler()
        .tier_by_authenticated_header("x-plan")
        .tier("pro", [policy("100/1m"), policy("100000/day")])
        .tier_in_flight("pro", 1)
        .exempt_key(("partner", "large"));
    let gate = Gate::builder()
        .key("org", |request| {
            Some(request.headers.get("org")?.as_bytes().to_vec())
        })
        .cost("cost", |_| 4);
    assert_every_field(&Site {
        gate: Some(gate.limit(limit).build().unwrap()),
        ..Site::in_process()
    })
    .await;
}

async fn each_kind_of_key_has_one_quota_for_all_its_spellings(site: &mut Site) {
    let (to, with) = (
        |target: &str| Request::get(target),
        |name: &str, value: &str| Request::get("/u/1").header(name, value),
    );
    for (place, (key, [first, same, other])) in [
        (
            "'host'",
            [
                with("host", "A.example.com:443"),
                with("host", "a.example.com."),
                with("host", "b.example.com"),
            ],
        ),
        (
            "'header:host'",
            [
                to("https://a.example.com/u/1"),
                with("host", "A.example.com"),
                to("https://b.example.com/u/1"),
            ],
        ),
        (
            "'cookie:id'",
            [
                with("cookie", "x=1; id=ab"),
                with("cookie", "id=\"a%62\""),
                with("cookie", "xid=ab; id=cd"),
            ],
        ),
        (
            "'query:id'",
            [
                to("/u/1?id=a+b"),
                to("/u/2?x&%69d=a%20b&id=a+b"),
                to("/u/1?id=ab"),
            ],
        ),
        ("'path:user'", [to("/u/Ab"), to("//u/%61b/"), to("/u/cd")]),
        (
            "['address', 'query:id']",
            [
                from("2001:db8::1").uri("/u/1"),
                from("2001:db8::2").uri("/u/1?id="),
                from("2001:db8::1").uri("/u/1?id=1"),
            ],
        ),
    ]
    .into_iter()
    .enumerate()
    {
        site.deploy(&format!("[resources.r{place}]\npaths = '/u/{{user}}'\nby = {key}\nauthenticated = true\nlimits = '1/day'")).await;
        assert_eq!(
            statuses(site, [first, same, other]).await,
            [200, 429, 200],
            "{key}"
        );
    }
    let refused = site.send(to("/u/1?id=1&id=2")).await;
    assert_eq!(
        (refused.status, refused.json()["detail"].as_str()),
        (400, Some("The query parameter id has more than one value."))
    );
}

async fn a_request_pays_for_its_dearest_reading(site: &mut Site) {
    let costs = "costs = [{ paths = '/free/{*rest}', cost = 0 }, { paths = '/export', methods = 'PUT', cost = 50 }, { paths = '/export', cost = 7 }]";
    site.deploy(&api(&format!("limits = '1000/day'\ncost = 2\n{costs}")))
        .await;
    for (method, target, cost) in [
        ("GET", "/other", 2),
        ("POST", "/free/a.txt", 0),
        ("GET", "/Export/", 7),
        ("PUT", "/export", 50),
        ("PUT", "/export.json", 50),
        ("POST", "/export?_method=put", 50),
        ("PUT", "/free/../export", 50),
    ] {
        let answer = site
            .send(
                by(&format!("{method} {target}"), "")
                    .method(method)
                    .uri(target),
            )
            .await;
        assert_eq!(
            answer.states().first().map_or(0, |state| 1_000 - state.1),
            cost,
            "{method} {target}"
        );
    }
}

async fn a_resource_may_limit_only_requests_in_flight(site: &mut Site) {
    site.deploy(&api("in_flight = 1\ntiers.pro = { in_flight = 2 }"))
        .await;
    let _first = site.begin(by("k", "")).await.ok().unwrap();
    assert_eq!(
        [site.some("k", "", 5).await, site.some("k", "pro", 5).await],
        [0, 5]
    );
    assert_eq!(
        (site.stats("api").allowed, site.stats("api").denied),
        (6, 5)
    );
    site.reload(&api("in_flight = 1\nlimits = '9/day'"));
    assert_eq!(site.some("k", "", 1).await, 0);
    site.api().exempt("k").await.unwrap();
    assert_eq!(site.some("k", "", 1).await, 1);
}

async fn a_bad_file_names_its_line_and_changes_nothing(site: &mut Site) {
    site.deploy(&api("limits = '3/day'")).await;
    for (lines, line, cause) in [
        (
            "by = 'code:tenant'",
            3,
            r#"unknown closure "tenant": give it to GateBuilder::key"#,
        ),
        ("cost = 'code:tokens'", 3, "GateBuilder::cost"),
        ("cost = '5'", 3, "whole number"),
        (
            "by = 'cookie:session'",
            1,
            "each value it invents for the cookie session",
        ),
        ("by = ['address', 'host']", 1, "invents for the host"),
        ("by = 'user'", 3, "is not a key"),
        ("by = []", 3, "empty"),
        ("by = ['host', 'host']", 3, "twice"),
        (
            "by = 'path:id'\npaths = ['/a/{id}', '/b']",
            3,
            "each of the paths must have {id}",
        ),
        ("authenticated = true", 3, "goes with by"),
        ("by = 'address'\nby_header = 'key'", 3, "only one of"),
        ("tier_by_authenticated_header = 'x-plan'", 3, "no tiers"),
        ("tiers.pro = { limit = '9/day' }", 3, "unknown field"),
        ("tiers.pro = { in_flight = 0 }", 3, "in_flight must be"),
        ("tiers.pro = { burst = 5 }", 3, "only token-bucket"),
        ("costs = [{ cost = 5 }]", 3, "give the paths or the methods"),
        (
            "costs = [{ paths = '/a', cost = 500 }]",
            3,
            "can never pass",
        ),
        (
            "paths = '/v1/{*rest}'\ncosts = [{ paths = '/v2/a', cost = 5 }]",
            4,
            "can never match",
        ),
        (
            "costs = [\n{ paths = '/{*all}', cost = 1 },\n{ paths = '/a', cost = 5 }]",
            5,
            "an earlier one",
        ),
        ("when_down = 'open'", 3, "unknown variant"),
        (
            "by = ['code:org', 'address']\noverrides = [{ key = 'a', exempt = true }]",
            4,
            "one value for each",
        ),
    ] {
        std::fs::write(
            site.file(),
            format!("[resources.api]\nlimits = '100/day'\n{lines}"),
        )
        .unwrap();
        let error = site.gate().reload().unwrap_err();
        assert!(
            error.line() == Some(line) && error.to_string().contains(cause),
            "{lines}: {error}"
        );
    }
    assert_eq!(site.passes("k", "").await, 3);
}

#[tokio::test]
async fn a_file_and_code_are_checked_together_and_alike() {
    let mut site = Site::in_process();
    std::fs::write(
        site.file(),
        "[resources.api]\nby_header = 'key'\nlimits = '1/day'",
    )
    .unwrap();
    assert!(
        site.build()
            .await
            .unwrap_err()
            .to_string()
            .contains("invents")
    );
    site.code = |gate| gate.limit(limiter("address", "9/day"));
    assert!(site.build().await.unwrap().reload().is_ok());

    std::fs::write(site.file(), "[resources.address]\nlimits = '9/day'").unwrap();
    site.code = |gate| gate.limit(Limit::new(limiter("api", "1/day")).by_header("key"));
    assert!(site.build().await.is_ok());

    let in_code = |limit: Limit| {
        Gate::builder()
            .limit(limit)
            .build()
            .unwrap_err()
            .to_string()
    };
    let plain = || Limit::new(limiter("api", "100/day"));
    for (lines, limit) in [
        ("in_flight = 0", plain().in_flight(0)),
        ("by = 'code:tenant'", plain().by_parts(["code:tenant"])),
        ("by = 'query:id'", plain().by_parts(["query:id"])),
        (
            "overrides = [{ key = 'k', exempt = true }]\npaths = '/a'",
            plain().exempt_key("k"),
        ),
        (
            "overrides = [{ ip = '10.0.0.0/8', tier = 'pro' }]",
            plain().network_tier("10.0.0.0/8", "pro"),
        ),
    ] {
        std::fs::write(
            site.file(),
            format!("[resources.api]\nlimits = '100/day'\n{lines}"),
        )
        .unwrap();
        let (of_file, of_code) = (
            Gate::from_file(site.file()).unwrap_err().to_string(),
            in_code(limit),
        );
        assert!(of_file.ends_with(&of_code), "{of_file}\n{of_code}");
    }
}
