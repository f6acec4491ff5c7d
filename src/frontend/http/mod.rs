//! Rate limiting for HTTP and gRPC servers: a tower layer and a Pingora helper.
//!
//! A [`Gate`] finds each request's key, asks one or more limiters, and answers the requests that
//! they refuse. With feature `tower` it is a `Layer` for axum, hyper and tonic. With feature
//! `pingora` it has a `request_filter`.
//!
//! ```
//! use ringlimit::RateLimiter;
//! use ringlimit::http::{Gate, Limit};
//!
//! let by_address = Gate::new(RateLimiter::new(100, 60)?);
//!
//! let by_api_key = Gate::builder()
//!     .limit(Limit::new(RateLimiter::new(1_000, 3_600)?).by_header("x-api-key"))
//!     .limit(RateLimiter::new(50, 1)?)
//!     .trust_proxy("10.0.0.0/8")
//!     .build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod builder;
mod engine;
mod error;
mod forwarded;
mod gate;
mod limit;
mod outcome;
mod part;
#[cfg(feature = "pingora")]
mod pingora;
mod quota;
#[cfg(feature = "redis")]
mod remote;
mod reply;
mod text;
#[cfg(feature = "tower")]
mod tower;

pub use self::address::AddressStats;
pub use self::builder::GateBuilder;
pub use self::engine::Engine;
pub use self::error::BuildError;
pub use self::gate::Gate;
pub use self::limit::Limit;
pub use self::outcome::Outcome;
pub use self::quota::Headers;
#[cfg(feature = "pingora")]
pub use self::quota::Quota;
pub use self::reply::Refusal;
#[cfg(feature = "tower")]
pub use self::tower::{GateFuture, GateService};
