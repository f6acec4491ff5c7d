//! What requests get while the server is away, and after.

use std::time::Duration;

use ringlimit::Denial;
use ringlimit::redis::{RedisStore, WhenDown, check_all};

use crate::server::Server;
use crate::support::{
    BUCKET, LOG, STRATEGIES, admitted, at, connect, lasting, patient, policy, recovered,
};

async fn one_of(replicas: u32, server: &Server) -> RedisStore {
    let builder = patient(server).replicas(replicas).denial_cache(0);
    builder.connect().await.unwrap()
}

#[tokio::test]
async fn each_replica_enforces_its_share() {
    let mut server = Server::start();
    let store = one_of(4, &server).await;
    server.kill();
    for strategy in STRATEGIES {
        for (limit, share) in [(0, 0), (3, 1), (20, 5), (23, 5)] {
            let limiter = store.limiter("api", lasting(strategy, limit)).unwrap();
            assert_eq!(
                admitted(&limiter, "a", 30).await,
                share,
                "{strategy} {limit}"
            );
        }
    }
    let bursty = lasting(BUCKET, 8).with_burst(40).unwrap();
    let limiter = store.limiter("api", bursty).unwrap();
    assert_eq!(admitted(&limiter, "a", 30).await, 10);
    assert_eq!(
        limiter.check_n("b", 11).await.denial(),
        Some(Denial::Unavailable)
    );
    assert_eq!(
        limiter.check_n("b", 41).await.denial(),
        Some(Denial::NeverFits)
    );

    limiter.update(lasting(BUCKET, 48)).unwrap();
    assert_eq!(admitted(&limiter, "a", 30).await, 2);
}

#[tokio::test]
async fn an_outage_starts_from_what_this_process_saw() {
    for strategy in STRATEGIES {
        let mut server = Server::start();
        let [here, there] = [one_of(2, &server).await, one_of(2, &server).await]
            .map(|store| store.limiter("api", lasting(strategy, 20)).unwrap());
        assert_eq!(admitted(&here, "some here", 3).await, 3);
        assert_eq!(admitted(&here, "past the share", 12).await, 12);
        assert_eq!(admitted(&there, "spent there", 20).await, 20);
        assert_eq!(admitted(&here, "spent there", 1).await, 0);
        assert_eq!(admitted(&there, "most there", 15).await, 15);
        assert_eq!(admitted(&here, "most there", 1).await, 1);
        let reservation = here.reserve("refunded", 8).await.unwrap();
        assert_eq!(here.refund(reservation, 6).await, Ok(6));
        assert_eq!(admitted(&here, "reset", 20).await, 20);
        assert_eq!(here.reset("reset").await, Ok(true));

        server.kill();
        for (key, left) in [
            ("some here", 7),
            ("past the share", 0),
            ("spent there", 0),
            ("most there", 2),
            ("refunded", 8),
            ("reset", 10),
        ] {
            assert_eq!(admitted(&here, key, 20).await, left, "{strategy}: {key}");
        }
    }
}

#[tokio::test]
async fn usage_seen_on_the_server_expires_on_time_during_an_outage() {
    let mut server = Server::start();
    let store = one_of(1, &server).await;
    let [here, there] = [(); 2].map(|()| store.limiter("api", policy(LOG, "5/1m")).unwrap());
    assert_eq!(admitted(&at(&there, 1_000), "a", 5).await, 5);
    assert_eq!(admitted(&at(&here, 59_000), "a", 1).await, 0);
    server.kill();
    let decision = at(&here, 60_000).check("a").await;
    assert_eq!(decision.retry_after(), Some(Duration::from_secs(1)));
    assert_eq!(admitted(&at(&here, 61_000), "a", 9).await, 5);
}

#[tokio::test]
async fn a_flapping_link_gives_no_fresh_quota() {
    for strategy in STRATEGIES {
        let mut server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
        let limiter = one_of(1, &server)
            .await
            .limiter("api", lasting(strategy, 10))
            .unwrap();
        let mut passed = Vec::new();
        for _ in 0..3 {
            passed.push(admitted(&limiter, "a", 3).await);
            server.kill();
            passed.push(admitted(&limiter, "a", 3).await);
            server.restart();
            assert!(recovered(&limiter, "b").await.is_allowed());
        }
        assert_eq!(passed, [3, 3, 3, 1, 0, 0], "{strategy}");
    }
}

#[tokio::test]
async fn what_an_outage_admitted_counts_for_exactly_its_window() {
    let mut server = Server::start();
    let limiter = one_of(1, &server)
        .await
        .limiter("api", policy(LOG, "5/1m"))
        .unwrap();
    server.kill();
    assert_eq!(admitted(&at(&limiter, 0), "a", 3).await, 3);
    assert_eq!(admitted(&at(&limiter, 0), "spent", 5).await, 5);
    server.restart();
    assert!(recovered(&limiter, "b").await.is_allowed());

    let later = at(&limiter, 20_000);
    assert_eq!(later.check("a").await.remaining(), 1);
    assert_eq!(later.check("a").await.remaining(), 0);
    for key in ["a", "spent"] {
        let decision = later.check(key).await;
        assert_eq!(decision.retry_after(), Some(Duration::from_secs(40)));
        assert!(!decision.is_degraded());
    }
    assert_eq!(
        later.check_n("a", 6).await.denial(),
        Some(Denial::NeverFits)
    );
    assert!(later.check_n("spent", 0).await.is_allowed());
    assert_eq!(admitted(&at(&limiter, 60_000), "a", 9).await, 3);
}

#[tokio::test]
async fn failing_open_and_closed_are_choices_of_each_limiter() {
    let mut server = Server::start();
    let store = connect(&server).await;
    let limiter = |name, when_down| {
        store
            .when_down(when_down)
            .limiter(name, lasting(LOG, 2))
            .unwrap()
    };
    let open = limiter("open", WhenDown::Allow);
    let closed = limiter("closed", WhenDown::Deny);
    let share = limiter("share", WhenDown::Share);
    server.kill();

    assert_eq!(admitted(&open, "a", 9).await, 9);
    assert!(open.check("a").await.is_degraded());
    assert_eq!(open.check_n("a", 3).await.denial(), Some(Denial::NeverFits));
    let refusal = closed.check("a").await;
    assert_eq!(refusal.denial(), Some(Denial::Unavailable));
    assert!(refusal.is_degraded() && refusal.retry_after().is_none());
    assert!(closed.check_n("a", 0).await.is_allowed());

    let denied = check_all("a", &[(&share, 1), (&closed, 1)]).await.unwrap();
    assert!(!denied.is_allowed());
    let allowed = check_all("a", &[(&share, 1), (&open, 1)]).await.unwrap();
    assert_eq!(allowed.decisions()[0].remaining(), 1);

    closed.update(lasting(LOG, 2).with_shadow(true)).unwrap();
    assert!(closed.check("a").await.is_allowed());
}

#[tokio::test]
async fn a_reservation_made_in_an_outage_is_refunded_in_process() {
    let mut server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 10))
        .unwrap();
    let shared = limiter.reserve("b", 8).await.unwrap();
    server.kill();
    let local = limiter.reserve("a", 8).await.unwrap();
    assert!(local.decision().is_degraded());
    assert_eq!(limiter.refund(local, 5).await, Ok(5));
    assert_eq!(
        limiter.refund(shared, 5).await,
        Err(ringlimit::redis::Error::Unavailable)
    );
    assert_eq!(limiter.peek("a").await.remaining(), 7);
    server.restart();
    assert_eq!(recovered(&limiter, "a").await.remaining(), 7);
}

#[tokio::test]
async fn a_lockout_holds_through_an_outage_and_none_starts_in_one() {
    let mut server = Server::start();
    let locking = crate::support::policy(LOG, "1/1s").with_lockout(Duration::from_secs(900));
    let store = crate::support::connect(&server).await;
    let limiter = store.limiter("login", locking.unwrap()).unwrap();
    let wait = async |key: &str, seconds: u64| {
        let decision = crate::support::at(&limiter, seconds * 1_000)
            .check(key)
            .await;
        decision.retry_after().map(|wait| wait.as_secs())
    };
    assert_eq!([wait("a", 0).await, wait("a", 0).await], [None, Some(900)]);
    server.kill();
    assert_eq!(
        [wait("a", 100).await, wait("a", 900).await],
        [Some(800), None]
    );
    assert_eq!([wait("b", 0).await, wait("b", 0).await], [None, Some(1)]);
    assert_eq!(wait("b", 1).await, None);
}

#[tokio::test]
async fn a_user_with_quota_left_waits_only_for_the_share_of_one_of_six_stores() {
    let mut server = Server::start();
    let locking = policy(LOG, "5/15m")
        .with_lockout(Duration::from_secs(900))
        .unwrap();
    let limiter = one_of(6, &server).await.limiter("login", locking).unwrap();
    assert_eq!(limiter.check("a").await.remaining(), 4);
    server.kill();
    assert!(!limiter.check("a").await.is_lockout());
    server.restart();
    assert!(recovered(&limiter, "a").await.is_allowed());
    assert!(limiter.check("a").await.is_allowed());
}

#[tokio::test]
async fn what_an_outage_has_yet_to_write_back_counts_against_max_bytes() {
    const MAX_BYTES: usize = 1 << 20;
    let mut server = Server::start();
    let limiter = patient(&server)
        .max_bytes(MAX_BYTES)
        .connect()
        .await
        .unwrap()
        .limiter("api", lasting(LOG, 5))
        .unwrap();
    server.kill();
    let mut passed = 0;
    for user in 0..20_000 {
        passed += usize::from(limiter.check(format!("user-{user}")).await.is_allowed());
    }
    let stats = limiter.stats();
    assert!(
        (MAX_BYTES * 9 / 10..MAX_BYTES * 11 / 10).contains(&stats.live_bytes),
        "{stats:?}"
    );
    assert!(stats.live_bytes / passed < 200, "{stats:?}");

    server.restart();
    let is_written_back = async || {
        crate::support::stored_keys(&server).len() == passed
            && limiter.stats().live_bytes < MAX_BYTES * 6 / 10
    };
    crate::support::eventually("all that passed has been written back", is_written_back).await;
}
