//! What the tests of this crate share.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use ringlimit::redis::{Builder, Error, RedisLimiter, RedisStore};
use ringlimit::{Decision, Policy};

use crate::server::Server;

pub const LOG: &str = "sliding-window-log";
pub const FIXED: &str = "fixed-window-counter";
pub const BUCKET: &str = "token-bucket";
pub const STRATEGIES: [&str; 3] = [LOG, FIXED, BUCKET];

/// The commands that the manual lists for an ACL user.
pub const COMMANDS: &str =
    "+eval +evalsha +ping +time +get +mget +set +getrange +setrange +pexpire +del";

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

/// Connects, and has the server decide a request.
pub async fn try_out(builder: Builder) -> Result<(), Error> {
    let store = builder.timeout(PATIENT).connect().await?;
    let decision = store.limiter("api", lasting(LOG, 9))?.check("a").await;
    assert!(decision.is_allowed() && !decision.is_degraded());
    Ok(())
}

pub fn at(limiter: &RedisLimiter, millis: u64) -> RedisLimiter {
    limiter.at(Duration::from_millis(millis)).unwrap()
}

/// How many of `requests` in a row pass.
pub async fn admitted(
    limiter: &RedisLimiter,
    key: impl ringlimit::Key + Copy,
    requests: usize,
) -> usize {
    let mut admitted = 0;
    for _ in 0..requests {
        admitted += usize::from(limiter.check(key).await.is_allowed());
    }
    admitted
}

/// How many of `requests` at once pass.
pub async fn admitted_at_once(limiter: &RedisLimiter, key: &str, requests: usize) -> usize {
    let decisions = join_all((0..requests).map(|_| limiter.check(key))).await;
    decisions.iter().filter(|d| d.is_allowed()).count()
}

/// As `wait_until`, but the runtime goes on running.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENT, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Stores that have all counted one another.
pub async fn fleet_of(size: u32, builder: Builder) -> Vec<RedisStore> {
    let stores = try_join_all((0..size).map(|_| builder.clone().connect()))
        .await
        .unwrap();
    let has_counted = async || stores.iter().all(|store| store.stats().replicas >= size);
    eventually("the fleet has counted itself", has_counted).await;
    stores
}

/// The first peek that the server answers.
pub async fn recovered(limiter: &RedisLimiter, key: impl ringlimit::Key + Copy) -> Decision {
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

/// Those that hold usage.
pub fn stored_keys(server: &Server) -> Vec<String> {
    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.retain(|key| !key.ends_with("}:fleet") && !key.ends_with("}:overrides"));
    keys.sort();
    keys
}

/// Fails unless `work` ends long before a patient call would give up.
pub async fn promptly<T>(work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENT / 4, work).await;
    outcome.expect("no decision came in time")
}

/// Whether this process runs only the test `name`. If not, it has another do so, which must pass.
pub fn is_run_alone(name: &str, environment: &[(&str, &std::path::Path)]) -> bool {
    const ALONE: &str = "RINGLIMIT_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return true;
    }
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", name])
        .env(ALONE, "1")
        .envs(environment.iter().copied());
    let output = test.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
    false
}
