//! Rate limiting for HTTP and gRPC servers: a tower layer and a Pingora helper.
//!
//! A [`Gate`] finds each request's key, asks one or more limiters, and answers the requests that
//! they refuse. With feature `axum` or `tonic` it is a `Layer` for that server and for hyper.
//! With feature `pingora` it has a `request_filter`. Its rules come from code, or with feature
//! `config` from a file: see `Gate::from_file`.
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
mod attempt;
#[cfg(feature = "tower-service")]
mod body;
mod builder;
mod client;
mod delay;
mod engine;
mod error;
#[cfg(feature = "config")]
mod file;
#[cfg(feature = "config")]
mod file_api;
#[cfg(feature = "config")]
mod file_settings;
mod forwarded;
mod gate;
mod head;
mod key;
mod labels;
mod limit;
#[cfg(feature = "tower-service")]
mod outbound;
mod outcome;
#[cfg(feature = "pingora")]
mod pingora;
mod published;
mod quota;
mod quota_headers;
#[cfg(feature = "redis")]
mod remote;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod replay;
mod reply;
mod rule;
mod rules;
mod settlement;
mod text;
mod tiers;
#[cfg(feature = "tower-service")]
mod tower;

pub use self::address::AddressStats;
pub use self::builder::GateBuilder;
pub use self::client::Client;
pub use self::engine::Engine;
pub use self::error::BuildError;
pub use self::gate::Gate;
pub use self::limit::Limit;
#[cfg(feature = "tower-service")]
pub use self::outbound::{Outbound, OutboundLayer, Refused};
pub use self::outcome::Outcome;
pub use self::quota::Quota;
pub use self::reply::Refusal;
#[cfg(feature = "tower-service")]
pub use self::tower::{GateFuture, GateService};
pub use super::routing::Headers;
