//! Denials that are answered in process.

use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::redis::check_all;

use crate::server::Server;
use crate::support::{FIXED, LOG, admitted, calls, connect, lasting, patient};

#[tokio::test]
async fn a_flood_from_a_spent_key_stays_in_process() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", lasting(LOG, 3)).unwrap();
    let wide = store.limiter("wide", lasting(FIXED, 9)).unwrap();
    assert_eq!(admitted(&limiter, "a", 2_000).await, 3);
    for _ in 0..2_000 {
        let group = check_all("a", &[(&wide, 1), (&limiter, 1)]).await.unwrap();
        assert_eq!(
            group.violations().map(|v| v.name).collect::<Vec<_>>(),
            ["api"]
        );
        assert_eq!(group.decisions()[0].remaining(), 9);
    }
    assert!(calls(&server, "evalsha") < 40);
    assert_eq!(admitted(&wide, "a", 20).await, 9);
}

#[tokio::test]
async fn a_denial_answers_only_the_same_request() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", lasting(LOG, 10)).unwrap();
    let reservation = limiter.reserve("a", 8).await.unwrap();
    assert!(!limiter.check_n("a", 3).await.is_allowed());
    assert_eq!(admitted(&limiter, "a", 5).await, 2);

    assert_eq!(limiter.refund(reservation, 4).await, Ok(4));
    assert_eq!(admitted(&limiter, "a", 9).await, 4);
    limiter.update(lasting(LOG, 12)).unwrap();
    assert_eq!(admitted(&limiter, "a", 9).await, 2);
    assert_eq!(limiter.reset("a").await, Ok(true));
    assert_eq!(admitted(&limiter, "a", 20).await, 12);
}

#[tokio::test]
async fn a_shadow_denial_does_not_spare_the_other_limits_their_charge() {
    let server = Server::start();
    let store = connect(&server).await;
    let shadow = store
        .limiter("shadow", lasting(LOG, 1).with_shadow(true))
        .unwrap();
    let enforced = store.limiter("api", lasting(LOG, 5)).unwrap();
    for request in 0..9 {
        let group = check_all("a", &[(&shadow, 1), (&enforced, 1)])
            .await
            .unwrap();
        assert_eq!(group.is_allowed(), request < 5);
    }
}

#[tokio::test]
async fn a_denial_on_its_way_does_not_outlive_a_reset() {
    let server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 1))
        .unwrap();
    assert_eq!(admitted(&limiter, "a", 1).await, 1);
    let mut denial = Box::pin(limiter.check("a"));
    assert!(futures_util::FutureExt::now_or_never(&mut denial).is_none());
    assert_eq!(limiter.reset("a").await, Ok(true));
    assert!(!denial.await.is_allowed());
    assert!(limiter.check("a").await.is_allowed());
}

#[tokio::test]
async fn a_reset_elsewhere_is_seen_within_a_second() {
    let server = Server::start();
    let [here, there] = [connect(&server).await, connect(&server).await]
        .map(|store| store.limiter("api", lasting(LOG, 1)).unwrap());
    assert_eq!(admitted(&here, "a", 3).await, 1);
    assert_eq!(there.reset("a").await, Ok(true));
    assert!(here.peek("a").await.is_allowed());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(here.check("a").await.is_allowed());
}

#[tokio::test]
async fn no_more_keys_are_remembered_than_the_cache_holds() {
    let server = Server::start();
    for size in [0, 10, 128] {
        let store = patient(&server).denial_cache(size).connect().await.unwrap();
        let limiter = store.limiter("api", lasting(FIXED, 0)).unwrap();
        for _ in 0..2 {
            server.run(&["CONFIG", "RESETSTAT"]);
            let decisions = join_all((0..500).map(|key| limiter.check(key))).await;
            assert!(decisions.iter().all(|decision| !decision.is_allowed()));
        }
        assert!(calls(&server, "getrange") >= 500 - size as u64);
    }
}
