//! What a call costs as a log, or an outage, grows.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ringlimit::redis::RedisStore;

use crate::engines::limiter;
use crate::figures::{ROUNDS, log, median, row};
use crate::server::Server;

/// Full logs on the caller's time, so that each request expires one entry and adds one.
pub async fn flat(server: &Server) {
    const FULL_KEYS: usize = 64;
    const STEPS: u64 = 1_000;
    server.run(&["FLUSHALL"]);
    let mut logs = Vec::new();
    for limit in [10, 100, 1_000, 10_000] {
        let pace = 60_000 / u64::from(limit);
        let limiter = limiter(server, &log(limit, 60_000)).await;
        let keys: Vec<_> = (0..FULL_KEYS).map(|key| format!("{limit}-{key}")).collect();
        let advance = async move |steps: Range<u64>| {
            for step in steps {
                let limiter = limiter.at(Duration::from_millis(step * pace)).unwrap();
                let checks = keys.iter().map(|key| limiter.check(key));
                for decision in join_all(checks).await {
                    assert!(decision.is_allowed() && !decision.is_degraded());
                }
            }
        };
        advance(0..limit.into()).await;
        logs.push((u64::from(limit), advance, Vec::new()));
    }
    for round in 0..ROUNDS as u64 {
        for (limit, advance, micros) in &mut logs {
            server.run(&["CONFIG", "RESETSTAT"]);
            advance(*limit + round * STEPS..*limit + (round + 1) * STEPS).await;
            micros.push(script_micros(server) / (STEPS as f64 * FULL_KEYS as f64));
        }
    }
    for (limit, _, micros) in logs {
        let label = format!("full log of {limit}, server microseconds");
        println!("{label:<56}{:>12.2}", median(micros));
    }
}

/// Each reservation lies in the middle of its log, and is settled below its cost.
pub async fn settle(server: &Server) {
    const SETTLEMENTS: u64 = 50;
    server.run(&["FLUSHALL"]);
    let limiter = limiter(server, &log(100_000_000, 86_400_000)).await;
    let at = |millis| limiter.at(Duration::from_millis(millis)).unwrap();
    let mut logs = Vec::new();
    for entries in [100, 1_000_000] {
        let mut reservations = Vec::new();
        for first in (0..entries).step_by(50) {
            let reserve = async |millis| at(millis).reserve(entries, 20).await.unwrap();
            let made = join_all((first..first + 50).map(reserve)).await;
            if first == entries / 2 {
                reservations = made;
            }
        }
        logs.push((entries, reservations, Vec::new()));
    }
    for _ in 0..SETTLEMENTS {
        for (entries, reservations, micros) in &mut logs {
            server.run(&["CONFIG", "RESETSTAT"]);
            at(*entries)
                .settle(reservations.pop().unwrap(), 5)
                .await
                .unwrap();
            micros.push(script_micros(server));
        }
    }
    let [short, long] = [0, 1].map(|index| median(logs[index].2.clone()));
    row(
        "settle on 100 entries and on 1M, server µs",
        "≤ 2",
        [short, long],
    );
}

/// New keys come while the server is gone.
pub async fn outage(mut server: Server) {
    const KEYS: u64 = 2_000_000;
    let store = RedisStore::connect(&server.url()).await.unwrap();
    let limiter = store.limiter("api", log(100, 3_600_000)).unwrap();
    server.kill();
    let (before, mut slowest) = (resident_bytes(), Duration::ZERO);
    for key in 0..KEYS {
        let (key, started) = (format!("user-{key:08}"), Instant::now());
        let decision = limiter.check(&key).await;
        slowest = slowest.max(started.elapsed());
        assert!(decision.is_allowed() && decision.is_degraded());
    }
    let (millis, bytes) = (
        slowest.as_secs_f64() * 1e3,
        (resident_bytes() - before) / KEYS,
    );
    println!(
        "{:<56}{millis:>12.1}{:>8}  ≤ 50",
        "slowest call in an outage of 2M keys, ms", ""
    );
    println!(
        "{:<56}{bytes:>12}{:>8}  ≤ 200",
        "resident bytes a key then", ""
    );
}

/// The server's time in scripts since its statistics were reset.
fn script_micros(server: &Server) -> f64 {
    let stats = server.info("cmdstat_evalsha");
    stats.split([',', '=']).nth(3).unwrap().parse().unwrap()
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmRSS:");
    words.nth(1).unwrap().parse::<u64>().unwrap() * 1_024
}
