//! Connecting, and what is refused.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ringlimit::redis::{Builder, Error, RedisStore, check_all};
use ringlimit::{CustomStrategy, Policy, Strategy, StrategyKind, Verdict};

use crate::server::{FREE_PORT, Server, wait_until};
use crate::support::{
    BUCKET, LOG, PATIENT, admitted, connect, lasting, patient, policy, recovered,
};

/// Connects, and has the server decide a request.
async fn try_out(builder: Builder) -> Result<(), Error> {
    let store = builder.timeout(PATIENT).connect().await?;
    let decision = store.limiter("api", lasting(LOG, 9))?.check("a").await;
    assert!(decision.is_allowed() && !decision.is_degraded());
    Ok(())
}

#[tokio::test]
async fn a_password_is_checked_at_connection_and_never_shown() {
    let server = Server::start();
    let commands = "+eval +evalsha +ping +time +get +mget +set +getrange +setrange +pexpire +del";
    let user = format!("ACL SETUSER gateway on >narrow ~ringlimit:* {commands}");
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
async fn tls_checks_both_certificates() {
    let authority = |name: &str| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        (
            params.self_signed(&key).unwrap().pem(),
            Issuer::new(params, key),
        )
    };
    let ((root, issuer), (other_root, _)) = (authority("trusted"), authority("other"));
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let (leaf, key) = (
        params.signed_by(&key, &issuer).unwrap().pem(),
        key.serialize_pem(),
    );

    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let server = Server::start_with(
        [
            ["--tls-port", FREE_PORT],
            ["--tls-cert-file", &file("leaf.pem", &leaf)],
            ["--tls-key-file", &file("key.pem", &key)],
            ["--tls-ca-cert-file", &file("root.pem", &root)],
        ]
        .as_flattened(),
    );
    let url = format!("rediss://127.0.0.1:{}", server.extra_port());
    let anonymous = RedisStore::builder(&url).root_certificates(root);
    let known = anonymous.clone().client_certificate(leaf, key);

    assert_eq!(try_out(known.clone()).await, Ok(()));
    let error = try_out(known.root_certificates(other_root))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    assert!(matches!(
        try_out(anonymous.clone()).await,
        Err(Error::Connect { .. })
    ));
    server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    assert_eq!(try_out(anonymous).await, Ok(()));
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
    tokio::time::sleep(Duration::from_millis(4_500)).await;
    assert!(!limiter.check("a").await.is_degraded());
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let server = Server::start();
    let tls = RedisStore::builder(&server.url().replace("redis:", "rediss:"));
    for (builder, name) in [
        (RedisStore::builder("127.0.0.1"), "URL"),
        (RedisStore::builder("http://:secret@127.0.0.1"), "URL"),
        (patient(&server).seed(""), "URL"),
        (patient(&server).prefix("{edge}"), "prefix"),
        (patient(&server).timeout(Duration::ZERO), "timeout"),
        (patient(&server).timeout(Duration::MAX), "timeout"),
        (patient(&server).replicas(0), "replicas"),
        (patient(&server).max_keys(0), "max_keys"),
        (patient(&server).root_certificates(""), "rediss://"),
        (tls.client_certificate("no", "PEM"), "certificates"),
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
