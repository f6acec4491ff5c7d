//! Logins, settling, delay and permits, where they meet one another.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderMap, Request, Response};
use ringlimit::http::{Gate, Limit};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};

use super::site::{Site, api, begin, by};
use crate::limiter;

const LOGIN: &str = "[resources.login]\npaths = ['/login']\nmethods = ['POST']\nlimits = '5/15m'\nlockout = '15m'\ncount_statuses = [401]";

on_both_backends! {
    six_correct_logins_at_once_lock_nobody_out,
    a_held_request_starts_no_lockout_and_a_refused_one_does,
    a_grpc_status_counts_as_its_http_status,
    a_suffix_or_another_method_does_not_get_past_a_rule,
    the_headers_show_what_the_response_has_settled,
    a_denial_prints_its_plan_and_lockout_and_no_secret,
}

fn login(status: u16) -> http::request::Builder {
    Request::post("/login").header("status", status)
}

async fn six_correct_logins_at_once_lock_nobody_out(site: &mut Site) {
    site.deploy(LOGIN).await;
    let running = join_all((0..6).map(|_| site.begin(login(200)))).await;
    assert_eq!(
        running
            .into_iter()
            .flatten()
            .map(|running| running.end().status)
            .collect::<Vec<_>>(),
        [200; 5]
    );
    for _ in 0..5 {
        assert_eq!(site.send(login(401)).await.status, 401);
    }
    assert_eq!(site.send(login(200)).await.status, 429);
    let found = site
        .gate()
        .resource("login")
        .unwrap()
        .inspect("192.0.2.1", None)
        .await
        .unwrap();
    assert!(found.lockout.is_some(), "{found:?}");
}

async fn a_held_request_starts_no_lockout_and_a_refused_one_does(site: &mut Site) {
    site.deploy(&api("limits = '2/s'\ndelay = '5s'\nlockout = '1h'"))
        .await;
    assert_eq!(site.some("k", "", 3).await, 3);
    site.reload(&api("limits = '2/1m'\ndelay = '5s'\nlockout = '1h'"));
    assert_eq!(site.some("other", "", 2).await, 2);
    assert_eq!(
        site.send(by("other", "")).await.number("retry-after"),
        Some(3_600)
    );
}

async fn a_grpc_status_counts_as_its_http_status(site: &mut Site) {
    site.deploy(LOGIN).await;
    let call = || login(200).header("content-type", "application/grpc+proto");
    let with_trailer = async |status: Option<u16>| {
        let mut running = site.begin(call()).await.ok().unwrap();
        running.respond();
        status.inspect(|&status| {
            running.quota.trailers(&HeaderMap::from_iter([(
                "grpc-status".parse().unwrap(),
                status.into(),
            )]))
        });
    };
    for status in [Some(0), Some(5), None, Some(16), Some(16), Some(0)] {
        with_trailer(status).await;
    }
    for status in [0, 16, 16, 7, 16] {
        assert_eq!(
            site.send(call().header("grpc-status", status))
                .await
                .number("grpc-status"),
            Some(status)
        );
    }
    assert_eq!(site.send(call()).await.number("grpc-status"), Some(8));
}

async fn a_suffix_or_another_method_does_not_get_past_a_rule(site: &mut Site) {
    site.deploy("[resources.a]\npaths = '/login'\nlimits = '0/s'\n[resources.b]\npaths = '/item'\nmethods = 'DELETE'\nlimits = '0/s'").await;
    for (request, status) in [
        (Request::post("/login.json"), 429),
        (Request::put("/Login.tar.gz/"), 429),
        (Request::get("/login.js"), 200),
        (Request::head("/login.js"), 200),
        (Request::post("/logins.json"), 200),
        (
            Request::post("/item").header("x-http-method-override", "delete"),
            429,
        ),
        (
            Request::post("/item").header("x-method-override", "PUT, DELETE"),
            429,
        ),
        (Request::post("/item?a=1&_method=DELETE"), 429),
        (Request::post("/item?_method=PUT"), 200),
        (Request::get("/item?_method=DELETE"), 200),
    ] {
        let shown = format!("{request:?}");
        assert_eq!(site.send(request).await.status, status, "{shown}");
    }
}

async fn the_headers_show_what_the_response_has_settled(site: &mut Site) {
    site.deploy(&api("limits = '1000/1m'\ncost = 10\ncost_header = 'used'"))
        .await;
    for (used, left) in [
        ("1000", 0),
        ("5000", 0),
        ("250.0", 750),
        ("2.5e2", 750),
        ("0.2", 999),
        ("-5", 990),
        ("NaN", 990),
        ("inf", 990),
    ] {
        assert_eq!(
            site.send(by(used, "").header("used", used)).await.states()[0].1,
            left,
            "{used}"
        );
        assert_eq!(
            site.api().inspect(used, None).await.unwrap().windows[0].remaining,
            Some(left as u32),
            "{used}"
        );
    }
}

async fn a_denial_prints_its_plan_and_lockout_and_no_secret(site: &mut Site) {
    static PRINTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    site.code = |gate| {
        gate.on_denial(|_, outcome| {
            PRINTED
                .lock()
                .unwrap()
                .push(format!("{outcome}\n{outcome:?}"))
        })
    };
    site.deploy(&api(
        "limits = '1/1h'\nlockout = '2h'\ntiers = { pro = '2/1h' }",
    ))
    .await;
    let ending = if site.server.is_some() {
        "cafe"
    } else {
        "f00d"
    };
    assert_eq!(
        site.some(&format!("sk-0123456789-{ending}"), "pro", 3)
            .await,
        2
    );
    let printed = PRINTED
        .lock()
        .unwrap()
        .iter()
        .find(|line| line.contains(ending))
        .cloned()
        .unwrap();
    assert!(
        printed.starts_with(&format!(
            "api denies …{ending} under plan pro, locked out\n"
        )),
        "{printed}"
    );
    assert!(
        printed.contains("lockout: true") && !printed.contains("0123") && !printed.contains("115"),
        "{printed}"
    );
}

/// A gate whose time is Tokio's paused clock.
fn paused(limits: impl IntoIterator<Item = Limit>) -> Gate {
    let started = Instant::now();
    limits
        .into_iter()
        .fold(
            Gate::builder().clock(move || started.elapsed()),
            |gate, limit| gate.limit(limit),
        )
        .build()
        .unwrap()
}

fn by_key(limit: impl Into<Limit>) -> Limit {
    limit
        .into()
        .by_authenticated_header("key")
        .delay(Duration::from_secs(10))
}

#[tokio::test(start_paused = true)]
async fn a_user_who_waits_for_his_own_limit_holds_up_nobody_else() {
    let global = Limit::new(limiter("all", "100/s"))
        .by_constant("all")
        .delay(Duration::from_secs(10));
    let (gate, started) = (
        paused([global, by_key(limiter("user", "1/2s"))]),
        Instant::now(),
    );
    let passes_at = async |key, arrives: u64| {
        sleep(Duration::from_millis(arrives)).await;
        assert!(begin(&gate, by(key, "")).await.is_ok());
        started.elapsed().as_millis() / 100
    };
    let times = join_all(
        [("a", 0), ("a", 10), ("a", 20), ("new", 300)]
            .map(|(key, arrives)| passes_at(key, arrives)),
    )
    .await;
    assert_eq!(times, [0, 20, 40, 3]);
}

#[tokio::test(start_paused = true)]
async fn under_a_rate_and_another_rules_permit_each_request_passes_as_the_last_ends() {
    let (gate, started) = (
        paused([
            by_key(limiter("rate", "2/s")),
            by_key(Limit::in_flight_only("slots", 1)),
        ]),
        Instant::now(),
    );
    let passes_at = async |arrives: u64| {
        sleep(Duration::from_millis(arrives)).await;
        let _running = begin(&gate, by("k", "")).await.ok().unwrap();
        let passed = started.elapsed().as_millis() / 100;
        sleep(Duration::from_millis(300)).await;
        passed
    };
    assert_eq!(join_all([0, 1, 2, 3].map(passes_at)).await, [0, 3, 10, 13]);
}

#[tokio::test(start_paused = true)]
async fn a_held_request_takes_no_slot_of_the_inner_service() {
    let service = (ServiceBuilder::new()
        .layer(paused([by_key(limiter("api", "1/s"))]))
        .concurrency_limit(4))
    .service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(String::new())));
    let started = Instant::now();
    let answered_at = async |key| {
        assert_eq!(
            service
                .clone()
                .oneshot(by(key, "").body(()).unwrap())
                .await
                .unwrap()
                .status(),
            200
        );
        started.elapsed().as_secs()
    };
    assert_eq!(
        join_all(["a", "a", "a", "a", "a", "a", "other"].map(answered_at)).await,
        [0, 1, 2, 3, 4, 5, 0]
    );
}

#[tokio::test]
async fn a_handler_can_keep_its_permit_past_the_response() {
    let mut site = Site::in_process();
    site.deploy(&api("limits = '100/day'\nin_flight = 1")).await;
    let socket = site.begin(by("k", "")).await.ok().unwrap();
    let (client, permits) = (socket.client.clone(), socket.client.permits());
    socket.end();
    assert_eq!(
        (site.some("k", "", 5).await, site.stats("api").denied),
        (0, 5)
    );
    drop(permits);
    assert_eq!(
        site.some("k", "", 1).await,
        1,
        "{client:?} alone keeps none"
    );
}
