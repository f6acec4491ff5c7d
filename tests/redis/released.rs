//! State in format v1. `state-v1.txt` has each key and value that release 0.1.0 (050ff00) stored
//! for [`spend`].

use std::net::Ipv4Addr;

use ringlimit::redis::RedisLimiter;

use crate::server::Server;
use crate::support::{STRATEGIES, admitted, at, connect, policy, stored_keys};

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

async fn spend(limiter: &RedisLimiter) {
    let first = at(limiter, 1_000);
    assert!(first.check_n("alice", 3).await.is_allowed());
    assert!(first.check_n(7, 100).await.is_allowed());
    assert!(first.check_n(ADDRESS, 5).await.is_allowed());
    assert!(first.check_n("x".repeat(65), 6).await.is_allowed());
    for millis in 1_000..1_090 {
        assert!(at(limiter, millis).check("busy").await.is_allowed());
    }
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

/// So the release can read it, while old and new processes run side by side.
#[tokio::test]
async fn the_same_requests_store_the_same_bytes_as_in_the_release() {
    let server = Server::start();
    for limiter in limiters(&server).await {
        spend(&limiter).await;
    }
    let with_value = |key: String| (key.clone(), server.query::<Vec<u8>>(&["GET", &key]));
    assert_eq!(
        Vec::from_iter(stored_keys(&server).into_iter().map(with_value)),
        dump()
    );
}
