//! An exact, lock-free rate limiter for proxies, with a state for each key.
//!
//! ```
//! let limiter = ringlimit::RateLimiter::new(3, 10)?; // 3 requests in any 10 seconds
//! let decision = limiter.check("alice");
//! assert!(decision.is_allowed());
//! assert_eq!(decision.remaining(), 2);
//! # Ok::<(), ringlimit::Error>(())
//! ```
//!
//! - [`RateLimiter`] applies one [`Policy`] to many [keys](Key), and gives each request a
//!   [`Decision`]. [`check_all`] decides one request against several.
//! - A [`Plan`] is another limit on the same usage, which a request can bring.
//! - [`Registry`] holds a limiter for each named resource.
//! - [`Strategy`] is the trait for an algorithm of your own.
//! - [`solution`] decides a whole list of requests.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum`, `tonic`, `actix-web`, `pingora` | The module `http`: limits for those servers and hyper. `tower` means the first two. |
//! | `http` | That module alone, for any other server |
//! | `redis` | The module `redis`: one limit across many processes |
//! | `redis-tls` | `rediss://` URLs, on the rustls provider that the application has installed |
//! | `config` | The module `config`: resources from a TOML file |
//! | `metrics` | The module `metrics`: statistics for the `metrics` crate |
//! | `calendar` | Fixed windows of days, weeks and months in a time zone |
//! | `snapshot` | The module `snapshot`: usage that survives a restart |
//! | `tokio` | `RateLimiter::wait` |
//! | `cli` | The `ringlimit` command |
//! | `serve` | That command with `ringlimit serve` |
//!
//! The manual is in the `docs` folder of the repository.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "config", feature = "http"))]
mod backend;
mod clock;
#[cfg(feature = "config")]
pub mod config;
#[cfg(feature = "http")]
pub mod http;
mod limiter;
#[cfg(feature = "metrics")]
pub mod metrics;
mod model;
#[cfg(feature = "redis")]
pub mod redis;
mod registry;
#[cfg(any(feature = "config", feature = "http"))]
mod rules;
#[cfg(feature = "snapshot")]
pub mod snapshot;
mod store;
mod strategies;
mod sync;

pub use limiter::{
    At, Builder, Charge, GroupDecision, InFlight, Permit, Plan, RateLimiter, Reservation, Stats,
    Violation, check_all, solution,
};
pub use model::decision::{Decision, Denial};
pub use model::error::Error;
pub use model::key::compound::Compound;
pub use model::key::owned::OwnedKey;
pub use model::key::{Key, KeyRef};
pub use model::manual_clock::ManualClock;
pub use model::policy::custom::{CustomStrategy, Strategy, Verdict};
pub use model::policy::{Policy, StrategyKind};
pub use model::rate::Rate;
pub use registry::Registry;
pub use store::WhenFull;

/// Compiles and runs the examples in the README and the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($(#[$gate:meta])* $name:ident: $path:literal;)*) => {$(
            $(#[$gate])*
            #[doc = include_str!($path)]
            mod $name {}
        )*};
    }

    pages! {
        readme: "../README.md";
        strategies: "../docs/strategies.md";
        keys: "../docs/keys.md";
        login: "../docs/recipes/login.md";
        #[cfg(feature = "snapshot")]
        deploys: "../docs/recipes/deploys.md";
        #[cfg(feature = "axum")]
        llm_gateway: "../docs/recipes/llm-gateway.md";
        #[cfg(feature = "axum")]
        pacing: "../docs/recipes/pacing.md";
        #[cfg(all(feature = "axum", feature = "config"))]
        saas_api: "../docs/recipes/saas-api.md";
        #[cfg(all(feature = "axum", feature = "config"))]
        testing: "../docs/recipes/testing.md";
        #[cfg(all(feature = "http", feature = "config", feature = "redis"))]
        moving_to_redis: "../docs/recipes/moving-to-redis.md";
        #[cfg(all(feature = "config", feature = "http"))]
        throttled_customer: "../docs/recipes/throttled-customer.md";
        #[cfg(feature = "tokio")]
        tcp_server: "../docs/recipes/tcp-server.md";
        from_governor: "../docs/from-governor.md";
        #[cfg(all(feature = "metrics", feature = "tokio"))]
        operations: "../docs/operations.md";
        #[cfg(feature = "config")]
        config: "../docs/config.md";
        #[cfg(all(feature = "actix-web", feature = "config", feature = "redis", feature = "tower"))]
        proxies: "../docs/proxies.md";
        #[cfg(all(feature = "axum", feature = "config", feature = "redis"))]
        rules: "../docs/rules.md";
        #[cfg(feature = "redis")]
        redis: "../docs/redis.md";
        #[cfg(all(feature = "config", feature = "metrics", feature = "redis", feature = "tower"))]
        release_050ff00: "../tests/released/050ff00/manual.md";
        #[cfg(all(
            feature = "calendar",
            feature = "config",
            feature = "metrics",
            feature = "redis",
            feature = "snapshot",
            feature = "tower"
        ))]
        release_4b97ead: "../tests/released/4b97ead/manual.md";
    }
}
