//! Managed services and proxies, each as a mock of what its documentation says.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use ringlimit::redis::Cause;

use crate::proxy::{Proxy, error, script_keys};
use crate::server::Server;
use crate::support::{LOG, PATIENT, eventually, lasting, recovered};

/// 300 users at once, twice, all of whom the server must decide.
async fn assert_shares_a_limit(proxy: &Proxy) {
    let builder = proxy.builder().timeout(PATIENT);
    let stores = [builder.clone().connect().await, builder.connect_lazy()];
    for (store, remaining) in stores.into_iter().zip([4, 3]) {
        let limiter = store.unwrap().limiter("api", lasting(LOG, 5)).unwrap();
        for decision in join_all((0..300).map(|user| limiter.check(user))).await {
            assert_eq!(
                (decision.is_degraded(), decision.remaining()),
                (false, remaining)
            );
        }
    }
}

fn spans_slots(keys: &[String]) -> bool {
    let tag = |key: &String| key.split(['{', '}']).nth(1).map(str::to_owned);
    keys.iter().any(|key| tag(key) != tag(&keys[0]))
}

#[tokio::test]
async fn a_server_that_refuses_a_script_with_no_key_works() {
    let server = Server::start();
    let serverless = Proxy::intercepting(&server, |words| match script_keys(words)? {
        [] => Some(error(
            "ERR Lua scripts without any input keys are not supported.",
        )),
        keys => spans_slots(keys).then(|| error("CROSSSLOT Keys don't hash to the same slot")),
    });
    assert_shares_a_limit(&serverless).await;
}

#[tokio::test]
async fn a_proxy_that_puts_err_before_crossslot_works() {
    let server = Server::start();
    let proxy = Proxy::intercepting(&server, |words| {
        spans_slots(script_keys(words)?).then(|| error("ERR CROSSSLOT Keys don't hash to one slot"))
    });
    assert_shares_a_limit(&proxy).await;
    assert_ne!(server.info("errorstat_ERR"), "");
}

#[tokio::test]
async fn an_unknown_endpoint_is_not_dialled_or_followed() {
    let server = Server::start();
    let proxy = Proxy::intercepting(&server, |words| match &*words[0] {
        "CLUSTER" => Some("{{0, 16383, {'?', 6379, 'id'}}}".to_owned()),
        _ => script_keys(words).map(|_| error("MOVED 3999 ?:6379")),
    });
    let builder = proxy.builder().timeout(PATIENT);
    let refusal = builder.clone().connect().await.unwrap_err().to_string();
    assert!(refusal.contains("knows no address"), "{refusal}");

    let limiter = builder
        .connect_lazy()
        .unwrap()
        .limiter("api", lasting(LOG, 5))
        .unwrap();
    server.run(&["CONFIG", "RESETSTAT"]);
    assert!(limiter.check("a").await.is_degraded());
    assert_eq!(limiter.degraded(Cause::Refused), 1);
    // The handshake's two, one batch or two with the store's announcement, and a read of the overrides.
    let redirections = server.info("errorstat_MOVED");
    assert!(
        ["count=3", "count=4", "count=5"].contains(&&*redirections),
        "{redirections}"
    );
}

#[tokio::test]
async fn masterdown_is_followed_by_a_new_connection() {
    let (server, is_cut_off) = (Server::start(), Arc::new(AtomicBool::new(false)));
    let proxy = Proxy::intercepting(&server, {
        let is_cut_off = Arc::clone(&is_cut_off);
        move |_| {
            is_cut_off
                .load(Relaxed)
                .then(|| error("MASTERDOWN Link with MASTER is down"))
        }
    });
    let store = proxy.builder().timeout(PATIENT).connect().await.unwrap();
    let limiter = store.limiter("api", lasting(LOG, 5)).unwrap();
    assert_eq!(proxy.connections(), 1);

    is_cut_off.store(true, Relaxed);
    assert!(limiter.check("a").await.is_degraded());
    assert_eq!(limiter.degraded(Cause::Down), 1);
    eventually("it has dialled again", async || proxy.connections() > 1).await;
    is_cut_off.store(false, Relaxed);
    assert_eq!(recovered(&limiter, "a").await.remaining(), 4);
}
