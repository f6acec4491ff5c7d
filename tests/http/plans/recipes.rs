//! The files that the manual's recipes show, with their very values, across a reload and a restart.

use http::Request;

use super::site::Site;
use crate::answer::item;

on_both_backends! {
    a_saas_api_with_plans,
    login_protection,
    an_llm_gateway,
}

fn file_in(recipe: &str) -> &str {
    recipe
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
}

/// The same rules, with one more resource.
async fn reload_and_restart(site: &mut Site, file: &str) {
    site.reload(&format!(
        "{file}\n[resources.other]\npaths = '/other'\nlimits = '1/s'"
    ));
    site.restart().await;
}

async fn a_saas_api_with_plans(site: &mut Site) {
    let file = file_in(include_str!("../../../docs/recipes/saas-api.md"));
    site.deploy(file).await;
    let call = |key, plan| {
        Request::get("/v1/items")
            .header("x-api-key", key)
            .header("plan", plan)
    };
    for (key, plan) in [
        ("new-customer", "free"),
        ("paying-customer", "pro"),
        ("acme", "free"),
    ] {
        for _ in 0..3 {
            assert_eq!(site.send(call(key, plan)).await.status, 200);
        }
    }
    site.api().set_tier("new-customer", "pro").await.unwrap();
    reload_and_restart(site, file).await;
    for (key, plan, left) in [
        ("new-customer", "free", 99_996),
        ("paying-customer", "pro", 99_996),
        ("acme", "free", 99_996),
        ("paying-customer", "free", 995),
    ] {
        let states = site.send(call(key, plan)).await.states();
        assert_eq!((&*states[1].0, states[1].1), ("api", left), "{key}");
    }
    assert_eq!(site.send(Request::get("/v1/health")).await.states(), []);
}

async fn login_protection(site: &mut Site) {
    let file = file_in(include_str!("../../../docs/recipes/login.md"));
    site.deploy(file).await;
    let login = |status: u16| Request::post("/login").header("status", status);
    for round in 0..2 {
        for status in [401, 200].repeat(10 - round) {
            assert_eq!(site.send(login(status)).await.status, status);
        }
        site.gate()
            .resource("login")
            .unwrap()
            .inspect("192.0.2.1", None)
            .await
            .unwrap();
        reload_and_restart(site, file).await;
    }
    assert_eq!(site.send(login(401)).await.status, 401);
    assert_eq!(
        site.send(login(200)).await.number("retry-after"),
        Some(3_600)
    );
    reload_and_restart(site, file).await;
    assert!(site.send(login(200)).await.number("retry-after") > Some(3_500));
    site.gate()
        .resource("login")
        .unwrap()
        .reset("192.0.2.1")
        .await
        .unwrap();
    assert_eq!(site.send(login(200)).await.status, 200);
}

async fn an_llm_gateway(site: &mut Site) {
    let file = file_in(include_str!("../../../docs/recipes/llm-gateway.md"));
    site.deploy(file).await;
    let chat = || Request::post("/chat").header("x-api-key", "alice");
    let (mut first, second) = (
        site.begin(chat()).await.ok().unwrap(),
        site.begin(chat()).await.ok().unwrap(),
    );
    assert_eq!(first.respond().states(), [item("tokens", 6_000, 60)]);
    assert_eq!(site.send(chat()).await.status, 429);
    site.reload(&file.replace("10000/minute", "10000/2m"));
    [first, second]
        .iter()
        .for_each(|running| running.client.settle(1_250));
    let used = async |site: &Site| {
        site.gate()
            .resource("tokens")
            .unwrap()
            .inspect("alice", None)
            .await
            .unwrap()
            .windows[0]
            .used
    };
    assert_eq!(used(site).await, 2_500);
    reload_and_restart(site, file).await;
    assert_eq!(site.send(chat()).await.states()[0].1, 3_500);
}
