//! An exact, lock-free rate limiter with a state for each key.

mod frontend;
mod limiter;
mod model;
#[cfg(feature = "redis")]
pub mod redis;
mod registry;
mod store;
mod strategies;
mod sync;

#[cfg(feature = "config")]
pub use frontend::config;
#[cfg(any(feature = "tower", feature = "pingora"))]
pub use frontend::http;
#[cfg(feature = "metrics")]
pub use frontend::metrics;
pub use limiter::{
    At, Builder, Charge, GroupDecision, RateLimiter, Reservation, Stats, Violation, check_all,
    solution,
};
pub use model::custom::{CustomStrategy, Strategy, Verdict};
pub use model::decision::{Decision, Denial};
pub use model::error::Error;
pub use model::key::{Key, KeyRef};
pub use model::policy::{Policy, StrategyKind};
pub use model::rate::Rate;
pub use registry::Registry;
pub use store::WhenFull;
