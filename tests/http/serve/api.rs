//! `--for api` and the admin port.

use std::process::Command;

use http::Request;
use serde_json::json;

use super::process::{Serve, TOKEN, send};
use super::{MANUAL, block};
use crate::redis_server::Server;
use crate::waiting::until;

const FILE: &str =
    "[resources.api]\nlimits = ['5/h', '9/day']\ntiers.pro = ['50/h', '90/day']\nsecret = false
overrides = [{ key = 'staff', exempt = true }]
[resources.models]\nby = ['header:org', 'query:model']\nlimits = '4/day'\ncost = 2";

#[tokio::test]
async fn the_manuals_examples_print_what_they_show() {
    let serve = Serve::start(block(MANUAL, "toml"), "--for api").await;
    let run = |program: &str, script: &str| {
        let script = script.replace("127.0.0.1:8080", &serve.address.to_string());
        let output = Command::new(program)
            .args(["-c", &script])
            .env("no_proxy", "127.0.0.1")
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let (curl, shown) = block(MANUAL, "console")[2..].split_once('\n').unwrap();
    assert_eq!(run("sh", curl), shown);
    let python = block(MANUAL, "python");
    assert_eq!(run("python3", python), python.rsplit_once("# ").unwrap().1);
}

async fn assert_lists_are_all_or_nothing(serve: &Serve) {
    let of = |key, cost| json!({ "resource": "api", "key": key, "cost": cost });
    let model = json!({ "resource": "models", "key": ["acme", 7] });
    let answer = serve
        .check(json!([of("a", 1), of("b", 1), of("a", 3), model]))
        .await;
    assert_eq!(
        answer.json(),
        json!({ "allowed": true, "remaining": 1, "retry_after_ms": 0 })
    );
    let denied = serve
        .check(json!([of("b", 1), model, of("a", 2)]))
        .await
        .json();
    assert_eq!(denied["allowed"], false);
    assert!(
        (3_500_000..=3_600_001).contains(&denied["retry_after_ms"].as_u64().unwrap()),
        "{denied}"
    );
    assert_eq!(serve.check(of("b", 0)).await.json()["remaining"], 4);
    assert_eq!(serve.check(model).await.json()["remaining"], 0);
    assert_eq!(
        serve.check(of("b", 6)).await.json()["retry_after_ms"],
        json!(null)
    );
    assert_eq!(
        serve.check(of("staff", 99)).await.json(),
        json!({ "allowed": true, "remaining": null, "retry_after_ms": 0 })
    );
    let as_pro = json!({ "resource": "api", "key": "a", "tier": "pro" });
    assert_eq!(serve.check(as_pro).await.json()["remaining"], 45);
}

#[tokio::test]
async fn a_list_is_charged_all_or_nothing_on_either_backend() {
    assert_lists_are_all_or_nothing(&Serve::start(FILE, "--for api").await).await;
    let server = Server::start();
    assert_lists_are_all_or_nothing(
        &Serve::start(FILE, &format!("--for api --redis {}", server.url())).await,
    )
    .await;
}

#[tokio::test]
async fn a_mistake_names_its_cause_and_charges_nothing() {
    let serve = Serve::start(FILE, "--for api").await;
    let good = json!({ "resource": "api", "key": "a" });
    for (body, status, cause) in [
        (
            json!([good, { "resource": "apl", "key": "a" }]),
            404,
            "\"apl\"",
        ),
        (
            json!([good, { "resource": "api", "key": "a", "tier": "gold" }]),
            400,
            "unknown tier",
        ),
        (
            json!([good, { "resource": "api", "key": "a", "tier": "pro" }]),
            400,
            "twice",
        ),
        (
            json!([good, { "resource": "models", "key": "a" }]),
            400,
            "several parts",
        ),
        (
            json!({ "resource": "api", "key": "a", "cost": -1 }),
            400,
            "-1",
        ),
        (
            json!({ "resource": "api", "key": "a", "cots": 1 }),
            400,
            "cots",
        ),
        (json!({ "resource": "api", "key": "" }), 400, "empty"),
        (json!({ "resource": "api" }), 400, "key"),
        (json!([]), 400, "from 1 to 100"),
        (json!(vec![&good; 101]), 400, "from 1 to 100"),
        (
            json!({ "resource": "api", "key": "a".repeat(66_000) }),
            413,
            "65536 bytes",
        ),
    ] {
        let answer = serve.check(body).await;
        assert!(
            answer.status == status && answer.json()["error"].as_str().unwrap().contains(cause),
            "{cause}: {answer:?}"
        );
    }
    assert_eq!(
        send(serve.address, Request::get("/v1/check"), "")
            .await
            .status,
        405
    );
    assert_eq!(serve.check(good).await.json()["remaining"], 4);
}

#[tokio::test]
async fn an_operator_needs_the_token_and_what_they_set_outlives_a_restart() {
    let mut serve = Serve::start(FILE, "--for api").await;
    let acme = json!({ "resource": "api", "key": "acme" });
    let with = |field: &str, value| json!({ "resource": "api", "key": "acme", field: value });
    serve.check(with("cost", json!(5))).await;
    for line in [
        "",
        "Bearer ",
        &format!("Bearer {TOKEN}x"),
        &format!("Basic  {TOKEN}"),
    ] {
        let request = Request::post("/v1/reset").header("authorization", line);
        assert_eq!(
            send(serve.admin, request, acme.to_string()).await.status,
            401
        );
    }
    assert_eq!(
        serve.admin("inspect", acme.clone()).await.json()["refused"],
        true
    );
    assert_eq!(serve.admin("override", acme.clone()).await.status, 400);
    assert_eq!(
        serve
            .admin("override", with("limits", json!("7/week")))
            .await
            .status,
        400
    );
    for (field, value, plan) in [
        ("exempt", json!(true), "exempt"),
        ("clear", json!(true), "default"),
        ("limits", json!(["7/h"]), "override"),
        ("tier", json!("pro"), "pro"),
    ] {
        assert_eq!(
            serve.admin("override", with(field, value)).await.json()["plan"],
            plan
        );
    }
    serve.restart().await;
    assert_eq!(serve.check(acme.clone()).await.json()["remaining"], 44);
    let top = serve
        .admin("top", json!({ "resource": "api" }))
        .await
        .json();
    assert_eq!(
        top["windows"][1]["keys"],
        json!([{ "key": "acme", "used": 6 }])
    );

    assert_eq!(
        send(serve.admin, Request::get("/healthz"), "").await.status,
        200
    );
    let metrics = send(serve.admin, Request::get("/metrics"), "").await.body;
    let line = "ringlimit_requests_total{resource=\"api\",outcome=\"allowed\"} 1\n";
    assert!(
        str::from_utf8(&metrics).unwrap().contains(line),
        "{metrics:?}"
    );
}

#[tokio::test]
async fn processes_on_one_redis_are_one_fleet() {
    let server = Server::start();
    let options = format!("--for api --redis {}", server.url());
    let (one, other) = (
        Serve::start(FILE, &options).await,
        Serve::start(FILE, &options).await,
    );
    let acme = json!({ "resource": "api", "key": "acme" });
    assert_eq!(one.check(acme.clone()).await.json()["remaining"], 4);
    assert_eq!(other.check(acme.clone()).await.json()["remaining"], 3);
    one.admin(
        "override",
        json!({ "resource": "api", "key": "acme", "tier": "pro" }),
    )
    .await;
    until("the other knows", async || {
        (other.admin("inspect", acme.clone()).await.json()["plan"] == "pro").then_some(())
    })
    .await;
    assert!(!one.folder.path().join("ringlimit.snapshot").exists());
}
