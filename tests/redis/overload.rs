//! A server that answers, and a client or a link that is slow. The limit must hold.

use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::redis::{Cause, RedisLimiter, RedisStore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::proxy::Proxy;
use crate::server::Server;
use crate::support::{
    LOG, admitted, admitted_at_once, connect, eventually, fleet_of, lasting, recovered, stored_keys,
};

async fn behind_a_link(timeout: Duration) -> (Server, Proxy, RedisLimiter) {
    let server = Server::start();
    let link = Proxy::start(&server);
    let store = link.builder().timeout(timeout).connect().await.unwrap();
    (
        server,
        link,
        store.limiter("api", lasting(LOG, 100)).unwrap(),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_on_default_settings_stays_within_the_limit() {
    let server = Server::start();
    let store = RedisStore::connect(&server.url()).await.unwrap();
    let limiter = store.limiter("api", lasting(LOG, 100)).unwrap();
    let mut calls = JoinSet::new();
    for key in (0..100).cycle().take(50_000) {
        let limiter = limiter.clone();
        calls.spawn(async move { (key, limiter.check(key).await.is_allowed()) });
    }
    let mut passed = [0; 100];
    for (key, is_allowed) in calls.join_all().await {
        passed[key] += u32::from(is_allowed);
    }
    assert!(passed.iter().all(|&count| count <= 100), "{passed:?}");

    // What the burst's callers were refused is not charged to them.
    let other = connect(&server)
        .await
        .limiter("api", lasting(LOG, 100))
        .unwrap();
    for (key, passed) in passed.into_iter().enumerate() {
        let is_exact = async || other.peek(key).await.remaining() == 100 - passed;
        eventually("each request has counted once", is_exact).await;
    }
}

#[tokio::test]
async fn an_application_that_blocks_its_runtime_stays_within_the_limit() {
    let server = Server::start();
    let stores = fleet_of(4, RedisStore::builder(&server.url())).await;
    let callers = stores.iter().map(async |store| {
        let (limiter, mut passed) = (store.limiter("api", lasting(LOG, 100)).unwrap(), 0);
        for _ in 0..5 {
            passed += admitted_at_once(&limiter, "a", 20).await;
        }
        passed
    });
    let stalls = async {
        for _ in 0..8 {
            tokio::task::yield_now().await;
            std::thread::sleep(Duration::from_millis(150));
        }
    };
    let (passed, ()) = tokio::join!(join_all(callers), stalls);
    assert!(
        (1..=100).contains(&passed.iter().sum::<usize>()),
        "{passed:?}"
    );
}

/// A link that takes 70% of the timeout, on a scale that a busy machine cannot upset.
#[tokio::test]
async fn no_call_waits_for_another_calls_round_trip() {
    let (_server, link, limiter) = behind_a_link(Duration::from_secs(2)).await;
    link.delay(Duration::from_millis(1_400));
    let started = Instant::now();
    let calls = (0..250).map(async |call| {
        sleep_until(started + call * Duration::from_millis(4)).await;
        limiter.check(call).await.is_degraded()
    });
    assert_eq!(join_all(calls).await, [false; 250]);
}

#[tokio::test]
async fn a_call_that_ran_late_counts_once() {
    let (_server, link, limiter) = behind_a_link(Duration::from_millis(500)).await;
    link.delay(Duration::from_millis(800));
    let early = admitted_at_once(&limiter, "a", 50).await;
    assert_eq!(
        Cause::ALL
            .iter()
            .map(|&cause| limiter.degraded(cause))
            .sum::<u64>(),
        50
    );
    link.delay(Duration::ZERO);
    eventually("the late replies are out", async || !link.holds_replies()).await;

    let is_exact = async || recovered(&limiter, "a").await.remaining() as usize == 100 - early;
    eventually("the late replies have been settled", is_exact).await;
    assert_eq!(early + admitted(&limiter, "a", 120).await, 100);
}

#[tokio::test]
async fn calls_in_flight_count_against_the_fallback() {
    let (server, link, limiter) = behind_a_link(Duration::from_millis(500)).await;
    link.delay(Duration::from_millis(300));
    // The server admits these, and falls silent before their replies are back.
    let (first, second) = tokio::join!(admitted_at_once(&limiter, "a", 80), async {
        eventually("the server has run them", async || {
            !stored_keys(&server).is_empty()
        })
        .await;
        server.pause();
        admitted_at_once(&limiter, "a", 80).await
    });
    assert!((80..=100).contains(&(first + second)), "{first} + {second}");
}
