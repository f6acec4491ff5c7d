//! Connecting, and what is refused.

use std::time::Duration;

use ringlimit::redis::{Cause, Error, RedisStore, check_all};
use ringlimit::{CustomStrategy, Policy, Strategy, StrategyKind, Verdict};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::server::{Server, wait_until};
use crate::support::{
    BUCKET, COMMANDS, LOG, admitted, connect, lasting, patient, policy, recovered, stored_keys,
    try_out,
};

#[tokio::test]
async fn a_password_is_checked_at_connection_and_never_shown() {
    let server = Server::start();
    let user = format!("ACL SETUSER gateway on >narrow ~ringlimit:* {COMMANDS}");
    server.run(&user.split(' ').collect::<Vec<_>>());
    server.run(&["CONFIG", "SET", "requirepass", "p@ss/word"]);
    let with = |login: &str, rest: &str| {
        RedisStore::builder(&format!("redis://{login}127.0.0.1:{}{rest}", server.port()))
    };

    assert_eq!(try_out(with(":p%40ss%2Fword@", "")).await, Ok(()));
    assert_eq!(
        try_out(with(":p%40ss%2Fword@", "/3?protocol=resp3")).await,
        Ok(())
    );
    assert_eq!(try_out(with("gateway:narrow@", "")).await, Ok(()));
    let error = try_out(with("gateway:narrow@", "/1")).await.unwrap_err();
    assert!(error.to_string().contains("select"), "{error}");
    let mut admin = redis::Client::open(server.url().replace("//", "//:p%40ss%2Fword@")).unwrap();
    redis::cmd("ACL")
        .arg(("SETUSER", "gateway", "+select"))
        .exec(&mut admin)
        .unwrap();
    assert_eq!(try_out(with("gateway:narrow@", "/1")).await, Ok(()));
    for login in ["", ":mistaken@", "gateway:mistaken@"] {
        let error = try_out(with(login, "")).await.unwrap_err();
        let shown = format!("{error} {error:?} {:?}", with(login, ""));
        let names_the_cause = ["NOAUTH", "password", "Password"]
            .iter()
            .any(|w| shown.contains(w));
        assert!(names_the_cause, "{shown}");
        assert!(!shown.contains("mistaken"), "{shown}");
    }
}

#[tokio::test]
async fn connecting_names_what_keeps_it_from_writing() {
    let (server, replica) = (Server::start(), Server::start());
    replica.run(&["REPLICAOF", "127.0.0.1", &server.port().to_string()]);
    let as_user = |name: &str, rules: &str| {
        let user = format!("ACL SETUSER {name} on >secret {COMMANDS} {rules}");
        server.run(&user.split(' ').collect::<Vec<_>>());
        RedisStore::builder(&server.url().replace("//", &format!("//{name}:secret@")))
    };
    for (builder, cause) in [
        (patient(&replica), "READONLY"),
        (as_user("stranger", "~other:*"), "NOPERM"),
        (as_user("partial", "~ringlimit:v2:{0*"), "NOPERM"),
        (
            as_user("limited", "~ringlimit:* -setrange"),
            // Servers word it differently: "ACL failure in script" or "can't run this command".
            if server.info("redis_version").starts_with("7.0.") {
                "can't run this command"
            } else {
                "'setrange' command"
            },
        ),
    ] {
        let error = builder.connect().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = patient(&server).connect().await.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");
    wait_until("the trial writes have expired", || {
        stored_keys(&server).is_empty()
    });
}

#[tokio::test]
async fn a_lazy_store_starts_during_an_outage() {
    let mut server = Server::start();
    let other = Server::start();
    server.kill();
    let error = try_out(patient(&server).seed(&other.url()))
        .await
        .unwrap_err();
    assert!(error.to_string().contains(&server.port().to_string()));

    let store = patient(&server).seed(&other.url()).connect_lazy().unwrap();
    let limiter = store.limiter("api", lasting(LOG, 2)).unwrap();
    assert_eq!(admitted(&limiter, "a", 5).await, 2);
    server.restart();
    assert!(recovered(&limiter, "b").await.is_allowed());
    assert_eq!(crate::support::calls(&other, "evalsha"), 0);
}

#[test]
fn a_limiter_outlives_a_runtime_and_takes_its_connection_along() {
    let server = Server::start();
    let store = patient(&server).connect_lazy().unwrap();
    let limiter = store.limiter("api", lasting(LOG, 5)).unwrap();
    let run = |remaining| {
        let (runtime, limiter) = (tokio::runtime::Runtime::new().unwrap(), limiter.clone());
        let task = runtime.spawn(async move {
            let reservation = limiter.reserve("a", 2).await.unwrap();
            assert_eq!(limiter.refund(reservation, 2).await, Ok(2));
            check_all("a", &[(&limiter, 1)]).await.unwrap().decisions()[0]
        });
        let decision = runtime.block_on(task).unwrap();
        assert_eq!(
            (decision.is_degraded(), decision.remaining()),
            (false, remaining)
        );
        runtime
    };
    drop(run(4));
    let _runtime = run(3);
    drop((store, limiter));
    wait_until("the connection is closed", || {
        server.info("connected_clients") == "1"
    });
}

#[tokio::test]
async fn an_idle_connection_stays_open() {
    let server = Server::start_with(&["--timeout", "3"]);
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 5))
        .unwrap();
    // A connection that opens later and stays silent shows when the server's timeout has struck.
    let mut silent = TcpStream::connect(("127.0.0.1", server.port()))
        .await
        .unwrap();
    assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
    assert!(!limiter.check("a").await.is_degraded());
}

#[tokio::test]
async fn a_connection_that_was_closed_while_idle_costs_no_decision() {
    let server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 100))
        .unwrap();
    for _ in 0..20 {
        assert!(recovered(&limiter, "a").await.is_allowed());
        server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        assert!(limiter.check("a").await.is_allowed());
    }
    // A connection is not idle in the rare case that the store's announcement is out on it.
    assert!(limiter.degraded(Cause::Down) <= 1);
    assert_eq!(recovered(&limiter, "a").await.remaining(), 80);
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let server = Server::start();
    for (builder, name) in [
        (RedisStore::builder("127.0.0.1"), "URL"),
        (RedisStore::builder("http://:secret@127.0.0.1"), "URL"),
        (patient(&server).seed(""), "URL"),
        (patient(&server).prefix("{edge}"), "prefix"),
        (patient(&server).timeout(Duration::ZERO), "timeout"),
        (patient(&server).timeout(Duration::MAX), "timeout"),
        (patient(&server).replicas(0), "replicas"),
        (patient(&server).max_keys(0), "max_keys"),
        (patient(&server).max_bytes(0), "max_bytes"),
        (patient(&server).root_certificates(""), "rediss://"),
        (
            RedisStore::builder("redis+sentinel://:secret@127.0.0.1"),
            "service",
        ),
    ] {
        let message = builder.connect_lazy().unwrap_err().to_string();
        assert!(
            message.contains(name) && !message.contains("secret"),
            "{message}"
        );
    }
}

struct Never;

impl Strategy for Never {
    type State = ();

    fn decide(&self, _: &Policy, _: Option<&()>, _: u64, _: u32) -> Verdict<()> {
        Verdict::Never { remaining: 0 }
    }

    fn expires_at(&self, _: &Policy, (): &()) -> u64 {
        0
    }
}

#[tokio::test]
async fn a_policy_that_the_server_cannot_decide_is_an_error_and_changes_nothing() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", lasting(LOG, 5)).unwrap();
    let custom = StrategyKind::Custom(CustomStrategy::new("never", Never).unwrap());
    let custom = Policy::new(custom, "1/s".parse().unwrap()).unwrap();
    let inexact = policy(BUCKET, "4294967291/2097153ms");
    for (policy, error) in [
        (custom, Error::CustomStrategy("never".to_owned())),
        (inexact.clone(), Error::PolicyTooLarge(inexact)),
    ] {
        assert_eq!(store.limiter("api", policy.clone()).unwrap_err(), error);
        assert_eq!(limiter.update(policy), Err(error));
    }
    assert_eq!((limiter.name(), limiter.policy()), ("api", lasting(LOG, 5)));

    let wrong_unit = Duration::from_secs(1_800_000_000_000);
    assert_eq!(
        limiter.at(wrong_unit).unwrap_err(),
        Error::TimeOutOfRange(wrong_unit)
    );
}

#[tokio::test]
async fn a_bad_group_or_refund_is_an_error_and_changes_nothing() {
    let server = Server::start();
    let store = connect(&server).await;
    let [limiter, namesake] = [(); 2].map(|()| store.limiter("api", lasting(LOG, 9)).unwrap());
    let stranger = connect(&server)
        .await
        .limiter("other", lasting(LOG, 9))
        .unwrap();
    for group in [
        &[(&limiter, 1), (&namesake, 1)][..],
        &[(&limiter, 1), (&stranger, 1)],
        &[(&limiter, 1), (&limiter, u32::MAX)],
        &[(&limiter, 0); 65],
    ] {
        assert!(matches!(
            check_all("a", group).await,
            Err(Error::InvalidGroup(_))
        ));
    }

    let reserve = async || limiter.reserve("a", 2).await.unwrap();
    let too_large = ringlimit::Error::RefundTooLarge {
        units: 3,
        reserved: 2,
    };
    assert_eq!(
        limiter.refund(reserve().await, 3).await,
        Err(too_large.into())
    );
    let foreign = ringlimit::Error::ForeignReservation;
    assert_eq!(
        namesake.refund(reserve().await, 1).await,
        Err(foreign.into())
    );
    assert_eq!(limiter.peek("a").await.remaining(), 5);
}

#[tokio::test]
async fn a_round_trip_over_the_timeout_is_an_error_that_names_the_timeout() {
    let server = Server::start();
    let proxy = crate::proxy::Proxy::start(&server);
    proxy.delay(Duration::from_millis(120));
    let error = proxy.builder().connect().await.unwrap_err().to_string();
    assert!(error.contains("the timeout of 100ms"), "{error}");
    assert_eq!(try_out(proxy.builder()).await, Ok(()));
}
