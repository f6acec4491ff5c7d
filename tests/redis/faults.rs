//! A server that forgets, fills up, freezes or dies.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ringlimit::Denial;
use ringlimit::redis::{Error, RedisStore, WhenDown, check_all};

use crate::server::Server;
use crate::support::{LOG, admitted, connect, lasting, patient, promptly, recovered, stored_keys};

const TIMEOUT: Duration = Duration::from_millis(50);

async fn hasty(server: &Server, timeout: Duration) -> RedisStore {
    patient(server).timeout(timeout).connect().await.unwrap()
}

#[tokio::test]
async fn a_flushed_script_costs_no_decision() {
    let server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 100))
        .unwrap();
    for round in 1..=3 {
        server.run(&["SCRIPT", "FLUSH"]);
        let decisions = join_all((0..20).map(|_| limiter.check("a"))).await;
        assert!(decisions.iter().all(|d| d.is_allowed() && !d.is_degraded()));
        assert_eq!(limiter.peek("a").await.remaining(), 100 - 20 * round);
    }
}

#[tokio::test]
async fn a_restart_degrades_decisions_until_the_server_is_back() {
    let mut server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 5))
        .unwrap();
    assert_eq!(admitted(&limiter, "a", 2).await, 2);
    server.kill();
    let decision = promptly(limiter.check("a")).await;
    assert_eq!((decision.is_degraded(), decision.remaining()), (true, 2));
    assert_eq!(limiter.reset("a").await, Err(Error::Unavailable));

    server.restart();
    assert_eq!(recovered(&limiter, "b").await.remaining(), 5);
    assert!(!limiter.check("b").await.is_degraded());
}

#[tokio::test]
async fn only_the_first_requests_wait_for_a_paused_server() {
    let server = Server::start();
    let limiter = hasty(&server, TIMEOUT)
        .await
        .limiter("api", lasting(LOG, 60))
        .unwrap();
    assert_eq!(recovered(&limiter, "a").await.remaining(), 60);
    server.pause();

    // The clock moves only when something waits, and then by exactly that long.
    tokio::time::pause();
    let (mut waits, mut passed) = (Vec::new(), 0);
    for _ in 0..100 {
        let started = tokio::time::Instant::now();
        let decision = limiter.check("a").await;
        assert!(decision.is_degraded());
        passed += u32::from(decision.is_allowed());
        waits.push(started.elapsed());
    }
    tokio::time::resume();
    assert_eq!(passed, 60);
    assert!(waits[0] <= TIMEOUT + Duration::from_millis(2), "{waits:?}");
    assert!(waits[1] <= Duration::from_millis(2), "{waits:?}");
    assert!(waits[2..].iter().all(Duration::is_zero), "{waits:?}");

    server.resume();
    assert_eq!(recovered(&limiter, "b").await.remaining(), 60);
}

#[tokio::test]
async fn a_call_that_may_have_run_is_never_sent_again() {
    let server = Server::start();
    let store = hasty(&server, Duration::from_millis(500))
        .await
        .when_down(WhenDown::Allow);
    let limiter = store.limiter("api", lasting(LOG, 100)).unwrap();
    assert_eq!(recovered(&limiter, "a").await.remaining(), 100);
    server.pause();
    assert!(promptly(limiter.check_n("a", 7)).await.is_degraded());
    server.resume();

    // The server reads the call from the closed connection and runs it, once.
    crate::server::wait_until("the call has run", || stored_keys(&server).len() == 1);
    assert_eq!(recovered(&limiter, "a").await.remaining(), 93);
}

#[tokio::test]
async fn calls_beyond_the_queue_fall_back_without_waiting() {
    let server = Server::start();
    let store = connect(&server).await.when_down(WhenDown::Deny);
    let limiter = store.limiter("api", lasting(LOG, 100)).unwrap();
    server.pause();
    let mut calls = tokio::task::JoinSet::new();
    for key in 0..36_000 {
        let limiter = limiter.clone();
        calls.spawn(async move { limiter.check(key).await });
    }
    let started = Instant::now();
    for _ in 0..2_000 {
        let decision = calls.join_next().await.unwrap().unwrap();
        assert_eq!(decision.denial(), Some(Denial::Unavailable));
    }
    assert!(started.elapsed() < crate::support::PATIENT / 2);
}

#[tokio::test]
async fn a_full_server_still_denies_and_admissions_fall_back() {
    let server = Server::start();
    let store = patient(&server).denial_cache(0).connect().await.unwrap();
    let [api, other] = ["api", "other"].map(|name| store.limiter(name, lasting(LOG, 2)).unwrap());
    assert_eq!(admitted(&api, "spent", 2).await, 2);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let (new, spent) = promptly(async { tokio::join!(api.check("new"), api.check("spent")) }).await;
    assert!(new.is_allowed() && new.is_degraded());
    assert!(!spent.is_allowed() && !spent.is_degraded());
    assert_eq!(admitted(&api, "new", 5).await, 1);
    let group = check_all("pair", &[(&api, 1), (&other, 1)]).await.unwrap();
    assert!(group.decisions().iter().all(|d| d.is_degraded()));
    assert_eq!(stored_keys(&server).len(), 1);

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    assert!(!api.check("later").await.is_degraded());
}

#[tokio::test]
async fn a_damaged_value_degrades_only_its_own_key() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in crate::support::STRATEGIES {
        let limiter = store.limiter("api", lasting(strategy, 100)).unwrap();
        for damage in [
            &["SET", "x"][..],
            &["SET", &"x".repeat(300)],
            &["LPUSH", "x"],
        ] {
            server.run(&["FLUSHALL"]);
            assert!(!limiter.check("bad").await.is_degraded());
            let key = stored_keys(&server).remove(0);
            server.run(&["DEL", &key]);
            server.run(&[damage[0], &key, damage[1]]);

            let decisions = join_all(["a", "bad", "b"].map(|key| limiter.check(key))).await;
            let degraded: Vec<_> = decisions.iter().map(|d| d.is_degraded()).collect();
            assert_eq!(degraded, [false, true, false], "{strategy}");
            assert_eq!(limiter.reset("bad").await, Ok(true));
        }
    }
}

#[tokio::test]
async fn a_demoted_server_is_used_again_once_it_is_a_primary() {
    let (server, primary) = (Server::start(), Server::start());
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 5))
        .unwrap();
    server.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    assert!(promptly(limiter.check("a")).await.is_degraded());
    server.run(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(recovered(&limiter, "b").await.remaining(), 5);
    assert!(!limiter.check("b").await.is_degraded());
}
