//! Charges that are corrected afterwards, and what handlers see.

use ringlimit::RateLimiter;
use ringlimit::http::{Client, Gate, Limit};

use super::{Rig, client, from, ip, seen_by_handler};
use crate::limiter;

fn left(limiter: &RateLimiter) -> u32 {
    limiter.peek(ip("192.0.2.1")).remaining()
}

#[test]
fn only_the_counted_statuses_are_charged() {
    let rig = Rig::of(Limit::new(limiter("login", "2/15m")).count_statuses([401, 403]));
    let requests =
        [200, 302, 500, 401, 200, 403, 200].map(|status| client().header("status", status));
    assert_eq!(rig.statuses(requests), [200, 302, 500, 401, 200, 403, 429]);
}

#[test]
fn a_header_settles_each_of_the_limits_either_way() {
    let (minute, day) = (limiter("minute", "1000/1m"), limiter("day", "5000/1d"));
    let limit = Limit::new(minute.clone())
        .and(day.clone())
        .cost(|_| 100)
        .cost_header("used");
    let rig = Rig::live(Gate::builder().limit(limit));
    for (used, spent) in [
        ("10", 10),
        (" 300", 310),
        ("0", 310),
        ("many", 410),
        ("-1", 510),
    ] {
        assert_eq!(rig.send(client().header("used", used)).status, 200);
        assert_eq!(
            [left(&minute), left(&day)],
            [1_000 - spent, 5_000 - spent],
            "{used}"
        );
    }
    assert_eq!(
        rig.statuses([client().header("used", "99999999999"), client()]),
        [200, 429]
    );
}

#[test]
fn a_closure_settles_from_the_response() {
    let api = limiter("api", "10/1h");
    let limit = Limit::new(api.clone())
        .settle_by(|response| response.status.is_client_error().then_some(4));
    Rig::live(Gate::builder().limit(limit)).statuses([client(), client().header("status", 404)]);
    assert_eq!(left(&api), 5);
}

#[tokio::test]
async fn a_handler_sees_the_client_and_the_least_quota_and_settles_once_after_responding() {
    let (tokens, calls) = (limiter("tokens", "100/1h"), limiter("calls", "5/1h"));
    let limit = Limit::new(tokens.clone()).cost(|_| 50).settle_in_handler();
    let outer = Gate::builder()
        .limit(limit)
        .limit(calls.clone())
        .trust_proxy("10.0.0.1")
        .build()
        .unwrap();
    let inner = Gate::builder()
        .limit(limiter("other", "9/1h"))
        .trust_proxy("10.0.0.1")
        .build()
        .unwrap();
    let request = from("10.0.0.1").header("x-forwarded-for", "192.0.2.1");
    let seen = seen_by_handler([&outer, &inner], request).await.unwrap();
    assert_eq!(seen.address(), Some(ip("192.0.2.1")));
    assert_eq!(
        seen.quota().map(|quota| (quota.limit(), quota.remaining())),
        Some((5, 4))
    );
    seen.settle(20);
    seen.settle(90);
    assert_eq!([left(&tokens), left(&calls)], [80, 4]);

    let silent = Gate::builder()
        .limit(calls)
        .without_client()
        .build()
        .unwrap();
    assert!(seen_by_handler([&silent; 2], client()).await.is_none());
}

#[test]
fn a_closure_sees_the_client_behind_a_proxy() {
    let limit = Limit::new(limiter("login", "1/1h")).by(|request| {
        let address = request.extensions.get::<Client>()?.address()?;
        Some((address, request.uri.path().to_owned()))
    });
    let rig = Rig::new(Gate::builder().limit(limit).trust_proxy("10.0.0.1"));
    let request = |(client, path)| from("10.0.0.1").header("x-forwarded-for", client).uri(path);
    let requests = [
        ("192.0.2.1", "/a"),
        ("192.0.2.2", "/a"),
        ("192.0.2.1", "/b"),
        ("192.0.2.1", "/a"),
    ];
    assert_eq!(rig.statuses(requests.map(request)), [200, 200, 200, 429]);
}
