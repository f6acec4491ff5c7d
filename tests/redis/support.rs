//! What the tests of this crate share.

use std::time::{Duration, Instant};

use ringlimit::redis::{Builder, RedisLimiter, RedisStore};
use ringlimit::{Decision, Policy};

use crate::server::Server;

pub const LOG: &str = "sliding-window-log";
pub const FIXED: &str = "fixed-window-counter";
pub const BUCKET: &str = "token-bucket";
pub const STRATEGIES: [&str; 3] = [LOG, FIXED, BUCKET];

/// Long enough that a loaded machine never looks like an outage.
pub const PATIENT: Duration = Duration::from_secs(20);

pub fn policy(strategy: &str, limits: &str) -> Policy {
    Policy::parse(strategy, limits).unwrap()
}

/// A policy under which nothing expires, refills or crosses a boundary while a test runs.
pub fn lasting(strategy: &str, limit: u32) -> Policy {
    policy(strategy, &format!("{limit},1000000000"))
}

pub fn patient(server: &Server) -> Builder {
    RedisStore::builder(&server.url()).timeout(PATIENT)
}

pub async fn connect(server: &Server) -> RedisStore {
    patient(server).connect().await.unwrap()
}

pub fn at(limiter: &RedisLimiter, millis: u64) -> RedisLimiter {
    limiter.at(Duration::from_millis(millis)).unwrap()
}

/// How many of `requests` in a row pass.
pub async fn admitted(limiter: &RedisLimiter, key: &str, requests: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..requests {
        admitted += usize::from(limiter.check(key).await.is_allowed());
    }
    admitted
}

/// The first peek that the server answers.
pub async fn recovered(limiter: &RedisLimiter, key: &str) -> Decision {
    let started = Instant::now();
    loop {
        let decision = limiter.peek(key).await;
        if !decision.is_degraded() {
            return decision;
        }
        assert!(started.elapsed() < PATIENT, "shared limiting never resumed");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// How often the server has run a command, from a script or not.
pub fn calls(server: &Server, command: &str) -> u64 {
    let stats = server.info(&format!("cmdstat_{command}"));
    let count = stats.split([',', '=']).nth(1);
    count.map_or(0, |count| count.parse().unwrap())
}

pub fn stored_keys(server: &Server) -> Vec<String> {
    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.sort();
    keys
}

/// Fails unless `work` ends long before a patient call would give up.
pub async fn promptly<T>(work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENT / 4, work).await;
    outcome.expect("no decision came in time")
}
