//! State in format v1. `state-v1.txt` has each key and value that release 0.1.0 (050ff00) stored
//! under 100/1h for these requests at 1 s: 3 units of `alice`, 100 of 7, 5 of an address and 6 of a long
//! string; and for one of `busy` in each of the next 90 ms.

use std::net::Ipv4Addr;

use ringlimit::redis::RedisLimiter;

use crate::server::Server;
use crate::support::{STRATEGIES, admitted, at, connect, policy};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

fn dump() -> Vec<(String, Vec<u8>)> {
    let entry = |line: &str| {
        let (key, hex) = line.split_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (
            key.to_owned(),
            (0..hex.len()).step_by(2).map(byte).collect(),
        )
    };
    include_str!("state-v1.txt").lines().map(entry).collect()
}

async fn limiters(server: &Server) -> [RedisLimiter; 3] {
    let store = connect(server).await;
    STRATEGIES.map(|strategy| store.limiter("api", policy(strategy, "100/1h")).unwrap())
}

#[tokio::test]
async fn what_the_release_stored_goes_on_counting() {
    let server = Server::start();
    let mut client = redis::Client::open(server.url()).unwrap();
    redis::cmd("MSET").arg(dump()).exec(&mut client).unwrap();
    for limiter in limiters(&server).await {
        let limiter = at(&limiter, 2_000);
        let left = [
            limiter.peek("alice").await,
            limiter.peek(7).await,
            limiter.peek(ADDRESS).await,
            limiter.peek("x".repeat(65)).await,
        ];
        assert_eq!(
            left.map(|left| left.remaining()),
            [97, 0, 95, 94],
            "{limiter:?}"
        );
        assert_eq!(admitted(&limiter, "busy", 20).await, 10, "{limiter:?}");
    }
}

#[tokio::test]
async fn a_reset_does_not_bring_back_what_the_release_stored() {
    let server = Server::start();
    redis::cmd("MSET")
        .arg(dump())
        .exec(&mut redis::Client::open(server.url()).unwrap())
        .unwrap();
    for limiter in limiters(&server).await {
        let limiter = at(&limiter, 2_000);
        assert_eq!(limiter.check("alice").await.remaining(), 96);
        for key in ["alice", "busy"] {
            assert_eq!(limiter.reset(key).await, Ok(true));
            assert_eq!(limiter.check(key).await.remaining(), 99, "{limiter:?}");
        }
    }
}

#[tokio::test]
async fn a_long_log_of_the_release_expires_entry_by_entry() {
    let server = Server::start();
    redis::cmd("MSET")
        .arg(dump())
        .exec(&mut redis::Client::open(server.url()).unwrap())
        .unwrap();
    let [log, ..] = limiters(&server).await;
    assert_eq!(at(&log, 2_000).check_n("busy", 10).await.remaining(), 0);
    for expired in 1..=90 {
        assert_eq!(
            at(&log, 3_600_999 + u64::from(expired))
                .peek("busy")
                .await
                .remaining(),
            expired
        );
    }
}

#[tokio::test]
async fn a_damaged_value_of_the_release_degrades_only_its_own_key() {
    let server = Server::start();
    server.run(&["SET", "ringlimit:v1:{00}:log:api:s:alice", "x"]);
    let [log, ..] = limiters(&server).await;
    assert!(log.check("alice").await.is_degraded() && !log.check(7).await.is_degraded());
    assert_eq!(log.reset("alice").await, Ok(true));
    assert!(!log.check("alice").await.is_degraded());
}
