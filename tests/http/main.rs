//! The gate: in memory, in real servers, and in the example gateways.
#![cfg(any(feature = "tower", feature = "pingora"))]

#[cfg(any(feature = "tower", feature = "config"))]
mod answer;
#[cfg(feature = "config")]
mod gateways;
#[cfg(feature = "tower")]
mod middleware;
#[cfg(all(
    feature = "axum",
    feature = "calendar",
    feature = "config",
    feature = "redis",
    feature = "snapshot"
))]
mod plans;
#[cfg(all(feature = "redis", any(feature = "tower", feature = "config")))]
#[path = "../redis/server.rs"]
mod redis_server;
#[cfg(all(feature = "serve", feature = "tower"))]
mod serve;
mod setup;
#[cfg(any(feature = "actix-web", feature = "config"))]
mod waiting;
#[cfg(any(feature = "tower", feature = "config"))]
mod wire;

use ringlimit::{Policy, RateLimiter};

fn policy(limits: &str) -> Policy {
    Policy::parse("sliding-window-log", limits).unwrap()
}

fn limiter(name: &str, limits: &str) -> RateLimiter {
    RateLimiter::builder(policy(limits))
        .name(name)
        .build()
        .unwrap()
}

fn shadow(name: &str, limits: &str) -> RateLimiter {
    let limiter = limiter(name, limits);
    limiter.update(policy(limits).with_shadow(true));
    limiter
}
