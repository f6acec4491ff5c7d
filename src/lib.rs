//! An exact, lock-free rate limiter with a state for each key.

mod limiter;
mod model;
mod registry;
mod store;
mod strategies;
mod sync;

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
