//! The Redis backend against the usual sorted-set script, on a server that this starts.
//!
//! `cargo bench --features config,http,redis --bench redis [SECTION]...`, where a section is `allowed`, `hot`,
//! `windows`, `flood`, `threads`, `cluster`, `memory`, `lone`, `flat`, `settle` or `outage`.
//!
//! All callers run on one thread, but for `threads`. The engines take turns, and each figure is a median.

mod engines;
mod figures;
mod growth;
#[path = "../../tests/redis/server.rs"]
mod server;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use self::engines::{Engine, limiter};
use self::figures::{ROUNDS, log, median, row};
use self::server::Server;

const CALLERS: usize = 256;
const KEYS: usize = 10_000;
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let names: Vec<_> = (std::env::args().skip(1))
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|given| given == name);
    let server = Server::start();
    println!("server {}", server.info("redis_version"));
    println!(
        "{:<44}{:>12}{:>12}{:>8}  target",
        "", "sorted set", "ringlimit", "ratio"
    );
    if wanted("allowed") {
        allowed(&server).await;
    }
    if wanted("hot") {
        hot(&server).await;
    }
    if wanted("windows") {
        windows(&server).await;
    }
    if wanted("flood") {
        flood(&server).await;
    }
    if wanted("threads") {
        threads(&server).await;
    }
    if wanted("cluster") {
        cluster(&server).await;
    }
    if wanted("memory") {
        memory(&server).await;
    }
    if wanted("lone") {
        lone(&server).await;
    }
    if wanted("flat") {
        growth::flat(&server).await;
    }
    if wanted("settle") {
        growth::settle(&server).await;
    }
    if wanted("outage") {
        growth::outage(server).await;
    }
}

/// Each key gets 25 requests, a quarter of its limit.
async fn allowed(server: &Server) {
    let engines = Engine::both(server, &log(100, 60_000)).await;
    let rates = allowed_rates(&engines, &[server], KEYS).await;
    row("allowed, 10,000 keys, decisions/s", "≥ 2.2", rates);
}

async fn hot(server: &Server) {
    let engines = Engine::both(server, &log(1_000_000, 60_000)).await;
    row(
        "allowed, one key, decisions/s",
        "≥ 6.6",
        allowed_rates(&engines, &[server], 1).await,
    );
}

async fn windows(server: &Server) {
    let engines = Engine::with_two_windows(server, ["100/1m", "1000/1h"]).await;
    let rates = allowed_rates(&engines, &[server], KEYS).await;
    row("two windows through a gate, decisions/s", "≥ 3.5", rates);
}

/// The sorted set stays on one server, as its client knows no Cluster.
async fn cluster(server: &Server) {
    let (nodes, policy) = (Server::start_cluster(0), log(100, 60_000));
    let [sorted_set, _] = Engine::both(server, &policy).await;
    let engines = [
        sorted_set,
        Engine::Ringlimit(limiter(&nodes[0], &policy).await),
    ];
    let servers: Vec<_> = nodes.iter().chain([server]).collect();
    row(
        "allowed, Cluster of three, decisions/s",
        "none",
        allowed_rates(&engines, &servers, KEYS).await,
    );
}

async fn allowed_rates(engines: &[Engine; 2], servers: &[&Server], keys: usize) -> [f64; 2] {
    let mut rates = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        for (engine, rates) in engines.iter().zip(&mut rates) {
            servers.iter().for_each(|server| server.run(&["FLUSHALL"]));
            rates.push(drive(engine, keys, 0..25 * KEYS, true).await);
        }
    }
    rates.map(median)
}

/// Remembered denials of one spent key, on one thread and on two.
async fn threads(server: &Server) {
    const REQUESTS: usize = 4_000_000;
    server.run(&["FLUSHALL"]);
    let engine = Engine::Ringlimit(limiter(server, &log(10, 3_600_000)).await);
    drive(&engine, 1, 0..10, true).await;
    let mut rates = [const { Vec::new() }; 2];
    for _ in 0..3 * ROUNDS {
        for (threads, rates) in (1..).zip(&mut rates) {
            let (mut callers, started) = (JoinSet::new(), Instant::now());
            for _ in 0..threads {
                let (engine, key) = (engine.clone(), keys(1)[0].clone());
                let flood = async move {
                    for serial in 0..REQUESTS {
                        assert!(!engine.allows(&key, serial).await);
                    }
                };
                callers.spawn_blocking(|| tokio::runtime::Handle::current().block_on(flood));
            }
            callers.join_all().await;
            rates.push((threads * REQUESTS) as f64 / started.elapsed().as_secs_f64());
        }
    }
    row(
        "remembered denials/s, 1 thread and 2",
        "≥ 1.8",
        rates.map(median),
    );
}

/// 1,000 spent keys. A round lasts long enough for remembered denials to be asked again.
async fn flood(server: &Server) {
    let (keys, mut rates) = (1_000, [const { Vec::new() }; 2]);
    server.run(&["FLUSHALL"]);
    let engines = Engine::both(server, &log(10, 3_600_000)).await;
    for engine in &engines {
        drive(engine, keys, 0..10 * keys, true).await;
    }
    for _ in 0..ROUNDS {
        for ((engine, rates), requests) in engines.iter().zip(&mut rates).zip([200_000, 10_000_000])
        {
            rates.push(drive(engine, keys, 0..requests, false).await);
        }
    }
    row(
        "flood from denied keys, decisions/s",
        "≥ 20",
        rates.map(median),
    );
}

async fn memory(server: &Server) {
    let engines = Engine::both(server, &log(100, 60_000)).await;
    let used = || server.info("used_memory").parse::<f64>().unwrap();
    for requests in [1, 10, 25, 100] {
        let mut bytes = [0.0; 2];
        for (engine, bytes) in engines.iter().zip(&mut bytes) {
            drive(engine, KEYS, 0..requests * KEYS, true).await;
            let full = used();
            server.run(&["FLUSHALL"]);
            *bytes = (full - used()) / KEYS as f64;
        }
        row(
            &format!("server bytes per key of {requests} requests"),
            if requests == 1 { "≤ 1.2" } else { "none" },
            bytes,
        );
    }
}

async fn lone(server: &Server) {
    server.run(&["FLUSHALL"]);
    let engines = Engine::both(server, &log(100, 60_000)).await;
    let (keys, mut micros) = (keys(1_000), [const { Vec::new() }; 2]);
    for round in 0..25 {
        for (engine, micros) in engines.iter().zip(&mut micros) {
            let (engine, keys) = (engine.clone(), Arc::clone(&keys));
            let caller = tokio::spawn(async move {
                let mut micros = Vec::new();
                for key in keys.iter() {
                    let started = Instant::now();
                    assert!(engine.allows(key, round).await);
                    micros.push(started.elapsed().as_secs_f64() * 1e6);
                }
                micros
            });
            micros.extend(caller.await.unwrap());
        }
    }
    row("lone call, microseconds", "≤ 1.2", micros.map(median));
}

/// Sends the requests to the keys in turn, and gives decisions per second.
async fn drive(engine: &Engine, key_count: usize, requests: Range<usize>, expected: bool) -> f64 {
    let (keys, mut callers) = (keys(key_count), JoinSet::new());
    let started = Instant::now();
    for caller in 0..CALLERS {
        let (engine, keys, requests) = (engine.clone(), Arc::clone(&keys), requests.clone());
        callers.spawn(async move {
            for serial in requests.skip(caller).step_by(CALLERS) {
                let key = &keys[serial % keys.len()];
                assert_eq!(engine.allows(key, serial).await, expected);
            }
        });
    }
    callers.join_all().await;
    requests.len() as f64 / started.elapsed().as_secs_f64()
}

fn keys(count: usize) -> Arc<[String]> {
    (0..count).map(|key| format!("user-{key:08}")).collect()
}
