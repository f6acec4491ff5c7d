//! Overrides, exemptions, lockouts and waiting, each as in process.

use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::RateLimiter;
use ringlimit::redis::check_all;

use crate::server::Server;
use crate::support::{
    LOG, STRATEGIES, admitted, admitted_at_once, at, connect, eventually, lasting, policy,
    promptly, recovered,
};

#[tokio::test]
async fn usage_follows_a_key_into_and_out_of_an_override() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in STRATEGIES {
        let limiter = store.limiter("api", lasting(strategy, 5)).unwrap();
        let held = limiter.reserve("partner", 2).await.unwrap();
        assert_eq!(admitted(&limiter, "partner", 9).await, 3);
        limiter
            .set_override("partner", lasting(strategy, 20))
            .unwrap();
        limiter.update(lasting(strategy, 10)).unwrap();
        assert_eq!(limiter.refund(held, 1).await, Ok(1), "{strategy}");
        assert_eq!(limiter.check("partner").await.remaining(), 15);
        assert_eq!(admitted(&limiter, "other", 30).await, 10);
        limiter.clear_override("partner");
        assert_eq!(admitted(&limiter, "partner", 30).await, 5, "{strategy}");
    }
}

#[tokio::test]
async fn an_exempt_key_passes_alone_and_in_a_group_and_its_usage_is_forgotten() {
    let server = Server::start();
    let store = connect(&server).await;
    let [api, other] = ["api", "other"].map(|name| store.limiter(name, lasting(LOG, 2)).unwrap());
    assert_eq!(admitted(&api, "probe", 5).await, 2);
    api.exempt("probe");
    assert_eq!(admitted(&api, "probe", 5).await, 5);
    for is_allowed in [true, true, false] {
        let group = check_all("probe", &[(&api, 1), (&other, 1)]).await.unwrap();
        assert_eq!(
            (group.is_allowed(), group.decisions()[0].is_exempt()),
            (is_allowed, true)
        );
    }
    api.settle(api.reserve("probe", 1).await.unwrap(), 9)
        .await
        .unwrap();
    assert_eq!(api.stats().allowed, 10);
    api.clear_override("probe");
    eventually("the usage is gone", async || {
        api.peek("probe").await.remaining() == 2
    })
    .await;
}

#[tokio::test]
async fn an_override_has_its_share_of_an_outage_and_is_written_back() {
    let mut server = Server::start();
    let store = crate::support::patient(&server)
        .replicas(2)
        .connect()
        .await
        .unwrap();
    let limiter = store.limiter("api", lasting(LOG, 4)).unwrap();
    limiter.set_override("partner", lasting(LOG, 40)).unwrap();
    server.kill();
    assert_eq!(admitted(&limiter, "partner", 50).await, 20);
    assert_eq!(admitted(&limiter, "other", 50).await, 2);
    server.restart();
    assert_eq!(recovered(&limiter, "partner").await.remaining(), 20);
}

#[tokio::test]
async fn lockouts_decide_as_in_process() {
    let server = Server::start();
    let (store, mut rng) = (connect(&server).await, fastrand::Rng::with_seed(9));
    for strategy in STRATEGIES {
        let policy = policy(strategy, "4/10s")
            .with_lockout(Duration::from_secs(25))
            .unwrap();
        let (local, shared) = (
            RateLimiter::with_policy(policy.clone()),
            store.limiter("api", policy).unwrap(),
        );
        let (spare, mut now, mut denied) =
            (store.limiter("spare", lasting(LOG, 9_999)).unwrap(), 0, 0);
        for _ in 0..600 {
            now += rng.u64(..5_000);
            let (here, there, cost) = (
                local.at(Duration::from_millis(now)),
                at(&shared, now),
                rng.u32(..6),
            );
            let (expected, decision) = match rng.u8(..20) {
                0 => {
                    here.reset("a");
                    there.reset("a").await.unwrap();
                    continue;
                }
                1..4 => (here.peek("a"), there.peek("a").await),
                4..8 => (
                    here.check_n("a", cost),
                    check_all("a", &[(&there, cost), (&spare, 1)])
                        .await
                        .unwrap()
                        .decisions()[0],
                ),
                _ => (here.check_n("a", cost), there.check_n("a", cost).await),
            };
            assert_eq!(decision, expected, "{strategy}: {cost} at {now}");
            denied += usize::from(decision.retry_after() > Some(Duration::from_secs(10)));
        }
        assert!(denied > 50, "{denied}");
    }
}

#[tokio::test]
async fn a_lockout_that_one_process_starts_holds_in_another() {
    let server = Server::start();
    let policy = policy(LOG, "3/1m")
        .with_lockout(Duration::from_secs(900))
        .unwrap();
    let [here, there] = [connect(&server).await, connect(&server).await]
        .map(|store| store.limiter("api", policy.clone()).unwrap());
    assert_eq!(admitted_at_once(&here, "a", 10).await, 3);
    assert!(there.check("a").await.retry_after() > Some(Duration::from_secs(800)));
    let [key] = &crate::support::stored_keys(&server)[..] else {
        panic!("the lockout is not in the user's one key");
    };
    assert!(server.query::<i64>(&["PTTL", key]) > 800_000);
}

#[tokio::test]
async fn waiters_pass_in_order_and_a_refund_wakes_the_first() {
    let server = Server::start();
    let store = connect(&server).await;
    let (paced, passed) = (
        store.limiter("paced", policy(LOG, "3/500ms")).unwrap(),
        std::cell::Cell::new(0),
    );
    assert!(paced.check_n("a", 3).await.is_allowed());
    join_all(
        [3, 1, 3, 1]
            .into_iter()
            .enumerate()
            .map(async |(place, cost)| {
                assert!(paced.wait("a", cost, Duration::MAX).await.is_allowed());
                assert_eq!(passed.replace(place + 1), place);
            }),
    )
    .await;

    let daily = store.limiter("daily", policy(LOG, "1/1d")).unwrap();
    let held = daily.reserve("a", 1).await.unwrap();
    assert!(
        !promptly(daily.wait("a", 1, Duration::from_secs(60)))
            .await
            .is_allowed()
    );
    let (decision, ()) = tokio::join!(promptly(daily.wait("a", 1, Duration::MAX)), async {
        // Its reply comes after the denial that the wait begins with.
        assert!(!daily.peek("a").await.is_allowed());
        assert_eq!(daily.refund(held, 1).await, Ok(1));
    });
    assert!(decision.is_allowed());
    assert_eq!((daily.stats().allowed, daily.stats().denied), (2, 1));
}

#[cfg(feature = "config")]
#[tokio::test]
async fn a_file_runs_a_registry_and_a_bad_one_changes_nothing() {
    use std::sync::Arc;

    use ringlimit::config::Reloader;
    use ringlimit::redis::RedisRegistry;

    let (server, file) = (Server::start(), tempfile::NamedTempFile::new().unwrap());
    let registry = Arc::new(RedisRegistry::new(connect(&server).await));
    let reloader = Reloader::new(Arc::clone(&registry));
    let reload = |text: &str| {
        std::fs::write(&file, text).unwrap();
        reloader.reload(&file)
    };
    let with_overrides = r#"[resources.api]
        limits = "2 per hour"
        max_keys = 1000
        overrides = [{ key = "partner", limits = "9/1h" }, { key = "probe", exempt = true }]"#;
    reload(with_overrides).unwrap();
    let handle = registry.resource("api").unwrap();
    for (key, passes) in [("a", 2), ("partner", 9), ("probe", 20)] {
        assert_eq!(admitted(&handle, key, 20).await, passes);
    }

    let inexact = "[resources.api]\nlimits = '5/1h'\n[resources.big]\nstrategy = 'token-bucket'\nlimits = '4294967291/2097153ms'";
    assert!(
        reload(inexact)
            .unwrap_err()
            .to_string()
            .contains(r#"resource "big""#)
    );
    assert!(!registry.check("api", "a").await.unwrap().is_allowed());

    reload("[resources.other]\nlimits = '1/s'").unwrap();
    assert_eq!(registry.resources(), ["other"]);
    assert!(registry.check("api", "a").await.is_err());
    reload("[resources.api]\nlimits = '5/1h'").unwrap();
    for (key, passes) in [("a", 3), ("partner", 0), ("probe", 5)] {
        assert_eq!(admitted(&handle, key, 20).await, passes, "{key}");
    }
}
