//! What is stored, and under which names. Replicas of different versions depend on it.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::server::Server;
use crate::support::{
    BUCKET, FIXED, LOG, STRATEGIES, admitted, at, connect, lasting, patient, policy, stored_keys,
};

fn digest(key: &[u8]) -> String {
    use base64::Engine;
    use sha2::Digest;

    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(&sha2::Sha256::digest(key)[..16])
}

#[tokio::test]
async fn keys_have_the_documented_names() {
    let server = Server::start();
    let store = patient(&server).prefix("edge").connect().await.unwrap();
    let limiter = store.limiter("a:b%", lasting(LOG, 2)).unwrap();
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let first = [
        limiter.check("alice").await,
        limiter.check("7").await,
        limiter.check(7_u8).await,
        limiter.check(-7).await,
        limiter.check(address).await,
        limiter.check(Ipv6Addr::LOCALHOST).await,
        limiter.check("x".repeat(65)).await,
    ];
    assert!(first.iter().all(|decision| decision.remaining() == 1));
    let same = [
        limiter.check(b"alice").await,
        limiter.check(7_i128).await,
        limiter.check(address.to_ipv6_mapped()).await,
    ];
    assert!(same.iter().all(|decision| decision.remaining() == 0));
    assert_eq!(
        stored_keys(&server),
        [
            format!("edge:v2:{{00}}:a%3Ab%25:{}", digest(b"s:alice")),
            "edge:v2:{00}:a%3Ab%25:n:7".into(),
            "edge:v2:{07}:a%3Ab%25:a:::1".into(),
            format!(
                "edge:v2:{{41}}:a%3Ab%25:{}",
                digest(b"h:9537c5fdf120482f7d58d25e9ed583f5")
            ),
            "edge:v2:{42}:a%3Ab%25:n:-7".into(),
            "edge:v2:{51}:a%3Ab%25:a:192.0.2.1".into(),
            format!("edge:v2:{{62}}:a%3Ab%25:{}", digest(b"s:7")),
        ]
    );
}

#[tokio::test]
async fn values_have_the_documented_bytes() {
    let server = Server::start();
    let store = connect(&server).await;
    let fields = |fields: &[(u64, usize)]| -> Vec<u8> {
        let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes()[..width].to_vec();
        fields.iter().flat_map(bytes).collect()
    };
    let log = [
        (29, 2),
        (60_000 * 64 + 2 * 8 + 1, 6),
        (70_500, 6),
        (5, 4),
        (0, 4),
        (0, 1),
        (70_000, 2),
        (2, 1),
        (70_500, 2),
        (3, 1),
    ];
    for (strategy, number, expires_at, section) in [
        (LOG, 0, 131_875, fields(&log)),
        (
            FIXED,
            1,
            121_562,
            fields(&[(33, 2), (70_500, 6), (5, 7), (60_000, 7), (0, 7), (0, 4)]),
        ),
        (
            BUCKET,
            2,
            73_078,
            fields(&[(33, 2), (70_500, 6), (2_500, 7), (600, 7), (1, 7), (0, 4)]),
        ),
    ] {
        let id: u64 = 60_000 << 12 | number;
        let header = [
            (2, 1),
            (crc32fast::hash(&id.to_le_bytes()).into(), 4),
            (expires_at, 6),
            (30, 3),
        ];
        let notes = [
            &fields(&[(0, 2), (0, 1), (1, 1), (3, 1)]),
            "…".as_bytes(),
            &fields(&[(id, 7)]),
        ]
        .concat();
        let expected = [fields(&header), notes, section].concat();
        server.run(&["FLUSHALL"]);
        let limiter = store.limiter("api", policy(strategy, "100/1m")).unwrap();
        assert!(at(&limiter, 70_000).check_n("a", 2).await.is_allowed());
        assert!(at(&limiter, 70_500).check_n("a", 3).await.is_allowed());
        let value: Vec<u8> = server.query(&["GET", &stored_keys(&server)[0]]);
        assert_eq!(value, expected, "{strategy}");
    }
}

#[tokio::test]
async fn text_cannot_reach_another_resource_or_choose_the_hash_tag() {
    let server = Server::start();
    let store = connect(&server).await;
    let long = "x".repeat(100_000);
    let pairs = [
        ("a", "b:s:c"),
        ("a:s:b", "c"),
        ("a%3As%3Ab", "c"),
        ("", ""),
        ("a", "\0\r\n é"),
        ("a", &format!("{long}1")),
        ("a", &format!("{long}2")),
    ];
    for (name, key) in pairs {
        let limiter = store.limiter(name, lasting(LOG, 1)).unwrap();
        assert_eq!(admitted(&limiter, key, 2).await, 1, "{name}");
    }
    assert!(stored_keys(&server).iter().all(|key| key.len() < 80));

    server.run(&["FLUSHALL"]);
    let limiter = store.limiter("{tag}", lasting(LOG, 1)).unwrap();
    for user in 0..200 {
        assert!(limiter.check(format!("{{tag}}{user}")).await.is_allowed());
    }
    let keys = stored_keys(&server);
    let mut tags: Vec<_> = keys
        .iter()
        .map(|key| key.split(['{', '}']).nth(1))
        .collect();
    tags.dedup();
    assert!(tags.len() > 40, "{tags:?}");
}

#[tokio::test]
async fn every_key_expires_soon_after_its_usage() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in STRATEGIES {
        let limiter = store.limiter("api", policy(strategy, "500/10d")).unwrap();
        server.run(&["FLUSHALL"]);
        assert!(limiter.check_n("a", 0).await.is_allowed() && limiter.peek("a").await.is_allowed());
        assert!(!limiter.check_n("a", 501).await.is_allowed());
        assert_eq!(stored_keys(&server), [""; 0]);

        let expires_in_time = |decision: ringlimit::Decision| {
            let usage = decision.reset_after().as_millis() as i64;
            let left: i64 = server.query(&["PTTL", &stored_keys(&server)[0]]);
            assert!(!decision.is_degraded());
            assert!(
                left > 0 && (usage - 20_000..usage + usage / 32 + 5_000).contains(&left),
                "{left}"
            );
        };
        for _ in 0..60 {
            expires_in_time(limiter.check("a").await);
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        let reservation = limiter.reserve("a", 9).await.unwrap();
        assert_eq!(limiter.refund(reservation, 4).await, Ok(4));
        expires_in_time(limiter.peek("a").await);
    }
}

#[tokio::test]
async fn a_log_renews_its_lifetime_as_it_goes() {
    let server = Server::start();
    let store = connect(&server).await;
    let limiter = store.limiter("api", policy(LOG, "9000/8s")).unwrap();
    let mut longest = 0;
    for _ in 0..250 {
        assert!(limiter.check("a").await.is_allowed());
        let key = &stored_keys(&server)[0];
        let value: Vec<u8> = server.query(&["GET", key]);
        let newest = (value[if value[0] == 2 { 37..43 } else { 57..63 }]
            .iter()
            .rev())
        .fold(0, |time, &byte| time << 8 | u64::from(byte));
        assert!(server.query::<u64>(&["PEXPIRETIME", key]) >= newest + 8_900);
        longest = value.len().max(longest);
        tokio::time::sleep(std::time::Duration::from_millis(3)).await;
    }
    assert!(longest > 500);
}

#[tokio::test]
async fn a_round_lifetime_reaches_the_server_as_an_integer() {
    let server = Server::start();
    let store = connect(&server).await;
    // With a minute of grace that is 10^9 ms, which some servers would write as 1e9.
    let limiter = store.limiter("api", policy(FIXED, "1/999940s")).unwrap();
    assert!(!at(&limiter, 0).check("a").await.is_degraded());
}

#[tokio::test]
async fn a_key_written_at_time_zero_expires_too() {
    let server = Server::start();
    let store = connect(&server).await;
    for strategy in STRATEGIES {
        let limiter = store.limiter(strategy, policy(strategy, "5/1m")).unwrap();
        assert_eq!(admitted(&at(&limiter, 0), "a", 2).await, 2);
    }
    let has_lifetime = |key: &&String| server.query::<i64>(&["PTTL", key]) > 0;
    assert_eq!(stored_keys(&server).iter().filter(has_lifetime).count(), 3);
}

#[tokio::test]
async fn a_tuple_is_a_key_of_its_own_with_the_documented_name() {
    let server = Server::start();
    let limiter = connect(&server)
        .await
        .limiter("api", lasting(LOG, 1))
        .unwrap();
    let (address, long) = (Ipv4Addr::new(1, 2, 3, 4), "x".repeat(70));
    assert!(limiter.check((address, "al", 258)).await.is_allowed());
    assert!(
        !limiter
            .check((address.to_ipv6_mapped(), b"al", 258_u64))
            .await
            .is_allowed()
    );
    let name = digest(b"t:\x01\x01\x02\x03\x04\x82al\x22\x02\x01");
    assert!(stored_keys(&server)[0].ends_with(&format!(":api:{name}")));

    assert!(limiter.check((&long, 0)).await.is_allowed());
    assert!(
        limiter
            .check([b"\xc6", long.as_bytes(), b"\x20"].concat())
            .await
            .is_allowed()
    );
    assert!(!limiter.check((&long, 0)).await.is_allowed());
}
