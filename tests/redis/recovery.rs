//! A fleet on default settings through an outage, and what the server learns afterwards.

use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::redis::RedisStore;
use tokio::runtime::Runtime;

use crate::server::Server;
use crate::support::{
    LOG, STRATEGIES, admitted, connect, eventually, fleet_of, lasting, patient, recovered,
};

/// Four stores ask for the whole limit during an outage, and a fifth after it.
async fn assert_holds(strategy: &str, begin: impl Fn(&Server), end: impl Fn(&Server)) {
    let server = Server::start();
    let stores = fleet_of(4, patient(&server).timeout(Duration::from_millis(500))).await;
    let limiter = |store: &RedisStore| store.limiter("api", lasting(strategy, 100)).unwrap();
    let limiters: Vec<_> = stores.iter().map(limiter).collect();
    begin(&server);
    let passed = join_all(limiters.iter().map(|limiter| admitted(limiter, "a", 150))).await;
    assert_eq!(passed, [25; 4], "{strategy}");
    end(&server);

    let fifth = limiter(&connect(&server).await);
    let is_spent = async || recovered(&fifth, "a").await.remaining() == 0;
    eventually("the outage has been written back", is_spent).await;
    assert_eq!(admitted(&fifth, "a", 100).await, 0, "{strategy}");
}

#[tokio::test]
async fn the_limit_holds_through_a_pause() {
    join_all(STRATEGIES.map(|strategy| assert_holds(strategy, Server::pause, Server::resume)))
        .await;
}

#[tokio::test]
async fn the_limit_holds_while_the_server_is_full() {
    let allow = |bytes| move |server: &Server| server.run(&["CONFIG", "SET", "maxmemory", bytes]);
    assert_holds(LOG, allow("1"), allow("0")).await;
}

#[tokio::test]
async fn the_limit_holds_through_a_demotion() {
    let primary = Server::start();
    let port = primary.port().to_string();
    let demote = |server: &Server| server.run(&["REPLICAOF", "127.0.0.1", &port]);
    assert_holds(LOG, demote, |server| {
        server.run(&["REPLICAOF", "NO", "ONE"])
    })
    .await;
}

#[tokio::test]
async fn an_outage_is_written_back_once_with_no_further_request() {
    for strategy in STRATEGIES {
        let mut server = Server::start();
        let here = connect(&server)
            .await
            .limiter("api", lasting(strategy, 10))
            .unwrap();
        server.kill();
        for user in 0..1_000 {
            assert!(here.check_n(user, 3).await.is_allowed());
        }
        server.restart();
        let there = connect(&server)
            .await
            .limiter("api", lasting(strategy, 10))
            .unwrap();
        let all_have_seven = async || {
            let decisions = join_all((0..1_000).map(|user| there.peek(user))).await;
            decisions.iter().all(|decision| decision.remaining() == 7)
        };
        eventually("every key has been written back", all_have_seven).await;
        assert_eq!(here.check(0).await.remaining(), 6, "{strategy}");
    }
}

#[tokio::test]
async fn stores_are_counted_by_prefix_and_replicas_is_a_floor() {
    let server = Server::start();
    let apart = patient(&server).prefix("other").connect().await.unwrap();
    let floored = patient(&server).replicas(5).connect().await.unwrap();
    let pair = fleet_of(2, patient(&server)).await;
    let counts = || [&apart, &floored, &pair[0], &pair[1]].map(|store| store.stats().replicas);
    eventually("all are counted", async || counts() == [1, 5, 3, 3]).await;
    let lifetime: i64 = server.query(&["PTTL", "ringlimit:v2:{00}:fleet"]);
    assert!((1..=4_000).contains(&lifetime), "{lifetime}");
}

#[tokio::test]
async fn a_store_that_is_gone_drops_out_of_the_count() {
    let server = Server::start();
    let mut stores = fleet_of(3, patient(&server)).await;
    stores.truncate(1);
    eventually("one is left", async || stores[0].stats().replicas == 1).await;
}

#[test]
fn an_outage_is_written_back_though_its_runtime_is_gone() {
    let mut server = Server::start();
    let store = patient(&server).connect_lazy().unwrap();
    let here = store.limiter("api", lasting(LOG, 10)).unwrap();
    server.kill();
    assert_eq!(Runtime::new().unwrap().block_on(admitted(&here, "a", 3)), 3);
    server.restart();
    Runtime::new().unwrap().block_on(async {
        let there = connect(&server)
            .await
            .limiter("api", lasting(LOG, 10))
            .unwrap();
        eventually("the key has been written back", async || {
            here.peek("b").await.is_allowed() && there.peek("a").await.remaining() == 7
        })
        .await;
    });
}

#[tokio::test]
async fn an_excess_that_is_settled_in_an_outage_is_written_back() {
    let mut server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 10))
        .unwrap();
    server.kill();
    let reservation = limiter.reserve("a", 2).await.unwrap();
    assert_eq!(limiter.settle(reservation, 7).await, Ok(()));
    assert_eq!(limiter.peek("a").await.remaining(), 3);
    server.restart();
    assert_eq!(recovered(&limiter, "a").await.remaining(), 3);
}
