//! A primary, its replica and a Sentinel.

use std::time::Duration;

use ringlimit::redis::{Builder, RedisStore};

use crate::server::{Server, wait_until};
use crate::support::{
    LOG, PATIENT, admitted, connect, eventually, lasting, recovered, stored_keys, try_out,
};

fn builder(sentinels: &[&Server], service: &str) -> Builder {
    let hosts: Vec<_> = sentinels
        .iter()
        .map(|s| format!("127.0.0.1:{}", s.port()))
        .collect();
    RedisStore::builder(&format!("redis+sentinel://{}/{service}", hosts.join(","))).timeout(PATIENT)
}

fn replicated() -> [Server; 3] {
    let primary = Server::start_with(&["--repl-diskless-sync-delay", "0"]);
    let replica = Server::start_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    wait_until("the replica is in step", || {
        replica.info("master_link_status") == "up"
    });
    let sentinel = Server::start_sentinel("limits", &primary);
    wait_until("the Sentinel knows the replica", || {
        let replicas: Vec<Vec<String>> = sentinel.query(&["SENTINEL", "REPLICAS", "limits"]);
        replicas
            .concat()
            .windows(2)
            .any(|field| field == ["master-link-status", "ok"])
    });
    [primary, replica, sentinel]
}

#[tokio::test]
async fn the_limit_holds_when_the_primary_dies() {
    let [mut primary, replica, sentinel] = replicated();
    let store = builder(&[&sentinel], "limits").connect().await.unwrap();
    let limiter = store.limiter("api", lasting(LOG, 10)).unwrap();
    assert_eq!(admitted(&limiter, "a", 4).await, 4);
    assert_eq!(primary.query::<u32>(&["WAIT", "1", "20000"]), 1);
    wait_until("the replica has the key", || {
        stored_keys(&replica).len() == 1
    });

    primary.kill();
    assert!(limiter.check("a").await.is_degraded());
    sentinel.run(&[
        "SENTINEL",
        "SET",
        "limits",
        "down-after-milliseconds",
        "1500",
    ]);
    assert_eq!(recovered(&limiter, "a").await.remaining(), 5);
    assert_eq!(replica.info("role"), "master");
    assert_eq!(admitted(&limiter, "a", 10).await, 5);
}

#[tokio::test]
async fn a_planned_failover_is_followed_though_the_old_primary_still_answers() {
    let [_primary, replica, sentinel] = replicated();
    let store = builder(&[&sentinel], "limits").connect().await.unwrap();
    let limiter = store.limiter("api", lasting(LOG, 10)).unwrap();
    sentinel.run(&["SENTINEL", "FAILOVER", "limits"]);
    eventually("the replica is promoted", async || {
        let (_, port): (String, u16) =
            sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "limits"]);
        port == replica.port()
    })
    .await;

    let direct = connect(&replica)
        .await
        .limiter("api", lasting(LOG, 10))
        .unwrap();
    let mut user = 0;
    eventually("the new primary gets the calls", async || {
        user += 1;
        !limiter.check(user).await.is_degraded() && direct.peek(user).await.remaining() == 9
    })
    .await;
}

#[tokio::test]
async fn any_sentinel_will_do_and_a_mistake_is_named() {
    let (primary, mut gone) = (Server::start(), Server::start());
    let sentinel = Server::start_sentinel("limits", &primary);
    gone.kill();
    assert_eq!(
        try_out(builder(&[&gone, &sentinel], "limits/2")).await,
        Ok(())
    );
    assert!(primary.info("db2").starts_with("keys="));
    let error = try_out(builder(&[&sentinel], "limit")).await.unwrap_err();
    assert!(
        error.to_string().contains("no service \"limit\""),
        "{error}"
    );

    sentinel.run(&["ACL", "SETUSER", "default", ">secret"]);
    let anonymous = builder(&[&sentinel], "limits");
    let error = try_out(anonymous.clone()).await.unwrap_err();
    assert!(error.to_string().contains("NOAUTH"), "{error}");
    assert_eq!(
        try_out(anonymous.sentinel_login("", "secret")).await,
        Ok(())
    );
}

#[tokio::test]
async fn a_silent_sentinel_holds_up_no_reconnection() {
    let primary = Server::start();
    let [silent, sentinel] = [(); 2].map(|()| Server::start_sentinel("limits", &primary));
    silent.pause();
    let store = builder(&[&silent, &sentinel], "limits").timeout(Duration::from_secs(1));
    let limiter = crate::support::promptly(store.connect())
        .await
        .unwrap()
        .limiter("api", lasting(LOG, 100))
        .unwrap();
    for _ in 0..10 {
        assert!(recovered(&limiter, "a").await.is_allowed());
        primary.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        assert!(limiter.check("a").await.is_allowed());
    }
    // A connection is not idle in the rare case that the store's own call is out on it.
    assert!(limiter.degraded(ringlimit::redis::Cause::Down) <= 2);
}

#[tokio::test]
async fn a_forced_failover_under_load_admits_little_more_than_the_limit() {
    let [_primary, replica, sentinel] = replicated();
    let store = builder(&[&sentinel], "limits").connect().await.unwrap();
    let (limiter, mut passed) = (store.limiter("api", lasting(LOG, 1_000)).unwrap(), 0);
    let mut denied_by_the_new = false;
    while !denied_by_the_new {
        if passed == 200 {
            sentinel.run(&["SENTINEL", "FAILOVER", "limits"]);
        }
        let decision = limiter.check("a").await;
        passed += u32::from(decision.is_allowed());
        denied_by_the_new =
            !decision.is_allowed() && !decision.is_degraded() && replica.info("role") == "master";
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    assert!((1_000..=1_050).contains(&passed), "{passed}");
}
