//! A gate from a file, in process and on Redis.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::request::Builder;
use ringlimit::config::Config;
use ringlimit::http::{Gate, GateBuilder};
use ringlimit::{ManualClock, Registry};
use tokio::task::block_in_place;

use super::{Rig, call, client, from, pass, secs, to};
use crate::answer::{Answer, Item, item};

fn config(text: &str) -> Config {
    Config::parse(text, &Registry::new()).unwrap()
}

macro_rules! on_both_backends {
    ($($test:ident,)+) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn in_process() {
                super::$test(super::Gate::builder()).await;
            }

            #[cfg(feature = "redis")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn on_redis() {
                let server = crate::redis_server::Server::start();
                let store = ringlimit::redis::RedisStore::builder(&server.url()).timeout(super::secs(20));
                super::$test(super::Gate::builder().redis(store.connect().await.unwrap())).await;
            }
        }
    )+};
}

on_both_backends! {
    each_field_takes_effect,
    a_change_of_plan_or_of_limits_keeps_usage,
    each_limit_of_a_request_is_the_old_files_or_the_new,
    a_held_request_passes_when_there_is_room,
}

async fn statuses<const N: usize>(gate: &Gate, requests: [Builder; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(pass(gate, request).await.status);
    }
    statuses
}

async fn each_field_takes_effect(gate: GateBuilder) {
    let text = r#"
        [gate]
        trusted_proxies = ["10.0.0.0/8"]

        [resources.login]
        paths = ["/login"]
        methods = ["POST"]
        limits = "2/15m"
        lockout = "1h"
        count_statuses = [401]

        [resources.api]
        paths = ["/v1/{*rest}"]
        except_paths = ["/v1/health"]
        by_authenticated_header = "authorization"
        limits = ["10/h", "1000/day"]
        cost = 2
        cost_header = "x-tokens-used"
        tiers = { pro = ["100/h", "100000/day"] }
        overrides = [
            { key = "bearer acme", tier = "pro" },
            { key = "Bearer own", limits = "7/day" },
            { ip = "198.51.100.0/24", exempt = true },
        ]
    "#;
    let gate = gate.config(config(text)).build().unwrap();
    let login = |status: u16| to("/login").method("POST").header("status", status);
    assert_eq!(
        statuses(&gate, [200, 200, 401, 401, 200].map(login)).await,
        [200, 200, 401, 401, 429]
    );
    assert!(pass(&gate, login(200)).await.number("retry-after") > Some(3_500));
    assert_eq!(pass(&gate, to("/login")).await.status, 200);

    let call = |key: &str| to("/v1/chat").header("authorization", format!("Bearer {key}"));
    let policies = async |request| pass(&gate, request).await.policies();
    assert_eq!(
        policies(call("a")).await,
        [item("api/1h", 10, 3_600), item("api", 1_000, 86_400)]
    );
    assert_eq!(
        policies(call("acme")).await,
        [item("api/1h", 100, 3_600), item("api", 100_000, 86_400)]
    );
    assert_eq!(policies(call("own")).await, [item("api", 7, 86_400)]);
    let office = from("10.0.0.1")
        .header("x-forwarded-for", "198.51.100.9")
        .uri("/v1/chat");
    assert_eq!(
        [policies(office).await, policies(to("/v1/health")).await],
        [[], []]
    );
    assert_eq!(
        statuses(&gate, [call("a").header("x-tokens-used", 7), call("a")]).await,
        [200, 429]
    );
}

async fn a_change_of_plan_or_of_limits_keeps_usage(gate: GateBuilder) {
    let file = |limits: &str, overrides: &str| {
        let fields =
            "by_authenticated_header = 'key'\nin_flight = 1\ntiers.pro = ['50/h', '20/day']";
        config(&format!(
            "[resources.api]\n{fields}\nlimits = {limits}\noverrides = [{overrides}]"
        ))
    };
    let gate = gate.tier_by(|request| request.headers.get("plan")?.to_str().ok());
    let gate = gate.config(file("'10/day'", "")).build().unwrap();
    let left = async |plan| {
        let answer = pass(&gate, client().header("key", "k").header("plan", plan)).await;
        answer
            .states()
            .into_iter()
            .find(|state| state.0 == "api")
            .unwrap()
            .1
    };
    assert_eq!(
        [left("free").await, left("pro").await, left("free").await],
        [9, 18, 7]
    );
    gate.apply(&file("'10/day'", "{ key = 'k', tier = 'pro' }"))
        .unwrap();
    assert_eq!(left("free").await, 16);
    let running = call(&gate, client()).await;
    gate.apply(&file("['12/day', '9/h']", "")).unwrap();
    assert_eq!(left("free").await, 7);
    assert_eq!(
        [running.status(), call(&gate, client()).await.status()],
        [200, 429]
    );
}

async fn each_limit_of_a_request_is_the_old_files_or_the_new(gate: GateBuilder) {
    // Each file has one number in all its limits, and one resource that the other lacks.
    let file = |number: u32| {
        let limits = format!("strategy = 'token-bucket'\nlimits = ['{number}/s', '{number}/2s']");
        let own = format!(
            "by_constant = 'k'\nlimits = '1/s'\noverrides = [{{ key = 'k', limits = '{number}/s' }}]"
        );
        config(&format!(
            "[resources.a]\n{limits}\n[resources.b]\n{own}\n[resources.only-{number}]\n{limits}"
        ))
    };
    let files = [1_000_000, 2_000_000].map(file);
    let gate = gate.config(files[0].clone()).build().unwrap();
    let (requests, mut seen) = (AtomicUsize::new(0), BTreeSet::new());
    std::thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for file in files.iter().cycle().take(300) {
                gate.apply(file).unwrap();
                // Two, as the first may have begun under the old file.
                let enough = requests.load(SeqCst) + 2;
                while requests.load(SeqCst) < enough {
                    std::thread::yield_now();
                }
            }
        });
        let runtime = tokio::runtime::Handle::current();
        let mut answers = Vec::new();
        while !reloads.is_finished() {
            answers.push(block_in_place(|| runtime.block_on(pass(&gate, client()))));
            requests.fetch_add(1, SeqCst);
        }
        for policies in answers.iter().map(Answer::policies) {
            let is_given = |policy: &Item| [1_000_000, 2_000_000].contains(&policy.1);
            assert!(
                policies.len() == 5 && policies.iter().all(is_given),
                "{policies:?}"
            );
            let number = policies[4].1;
            assert_eq!(policies[4].0, format!("only-{number}"));
            seen.insert(number);
        }
    });
    assert_eq!(seen.len(), 2);
}

async fn a_held_request_passes_when_there_is_room(gate: GateBuilder) {
    let gate = gate.config(config(
        "[resources.a]\nlimits = ['1/50ms', '3/h']\ndelay = '30 s'",
    ));
    let gate = gate.build().unwrap();
    let answers = futures_util::future::join_all([(); 4].map(|()| pass(&gate, client()))).await;
    assert!(
        answers
            .iter()
            .map(|answer| answer.status)
            .eq([200, 200, 200, 429]),
        "{answers:?}"
    );
}

#[test]
fn a_gate_and_its_reloads_follow_a_manual_clock_and_a_bad_file_changes_nothing() {
    let (clock, file) = (ManualClock::new(), tempfile::NamedTempFile::new().unwrap());
    let write = |text: &str| std::fs::write(&file, text).unwrap();
    write("[resources.a]\nlimits = '1/day'");
    let registry = Arc::new(Registry::with_clock(clock.clone()));
    let rig = Rig::live(Gate::builder().file(&file).registry(Arc::clone(&registry)));
    assert_eq!(rig.statuses([client(), client()]), [200, 429]);
    for (text, cause) in [
        ("[resources]", "at least one limit"),
        (
            "[resources.a]\nlimits = '9/day'\noverrides = [{ key = '10.0.0.0/8', exempt = true }]",
            "write ip",
        ),
        ("[resources.a]\nlimits = '9/day'\npaths = 'x'", "line 3"),
    ] {
        write(text);
        let error = rig.gate.reload().unwrap_err().to_string();
        assert!(
            error.contains(cause) && error.starts_with(file.path().to_str().unwrap()),
            "{error}"
        );
    }
    clock.advance(secs(3_600));
    assert_eq!(rig.send(client()).number("retry-after"), Some(82_800));

    write("[gate]\nheaders = 'legacy'\n[resources.a]\nlimits = '1/2h'");
    rig.gate.reload().unwrap();
    assert_eq!(rig.send(client()).number("x-ratelimit-reset"), Some(3_600));
    clock.advance(secs(3_600));
    assert_eq!(rig.send(client()).status, 200);
    assert_eq!(registry.resource("a").unwrap().stats().allowed, 2);
}

#[test]
fn an_override_for_an_ipv6_address_means_what_it_does_on_a_limiter() {
    let overrides =
        "{ ip = '2001:db8:1:200::', limits = '2/h' }, { ip = '2001:db8:2::5', limits = '2/h' }";
    let rig = Rig::live(Gate::builder().config(config(&format!(
        "[resources.a]\nlimits = '1/h'\noverrides = [{overrides}]"
    ))));
    assert_eq!(
        rig.statuses(["2001:db8:1:201::1", "2001:db8:1:2ff::2", "2001:db8:1:200::"].map(from)),
        [200, 200, 429]
    );
    let peers = [
        "2001:db8:2::5",
        "2001:db8:2::5",
        "2001:db8:2::6",
        "2001:db8:2::7",
    ];
    assert_eq!(rig.statuses(peers.map(from)), [200, 200, 200, 429]);
}
