//! Rate limiting for HTTP and gRPC servers: a tower layer, actix-web middleware and a Pingora helper.
//!
//! A [`Gate`] finds each request's key, asks one or more limiters, and answers the requests that
//! they refuse. With feature `axum` or `tonic` it is a `Layer` for that server and for hyper.
//! With feature `actix-web` it is middleware, and with feature `pingora` it has a `request_filter`.
//! Its rules come from code, or with feature `config` from a file: see `Gate::from_file`.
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

mod build;
mod closures;
mod compile;
mod decision;
mod gate;
mod inspection;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod replay;
mod request;
mod resource;
mod response;
mod servers;
mod settlement;
#[cfg(feature = "serve")]
#[doc(hidden)]
pub mod standalone;

pub use self::build::builder::GateBuilder;
pub use self::build::limit::Limit;
pub use self::compile::error::BuildError;
pub use self::decision::outcome::Outcome;
pub use self::gate::Gate;
pub use self::inspection::{Inspection, Top, Window};
pub use self::request::address::AddressStats;
pub use self::request::rule::Reason;
pub use self::resource::{Resource, ResourceError};
pub use self::response::client::{Client, Permits};
pub use self::response::quota::Quota;
pub use self::response::reply::Refusal;
#[cfg(feature = "actix-web")]
pub use self::servers::actix::GateMiddleware;
#[cfg(feature = "tower-service")]
pub use self::servers::outbound::{Outbound, OutboundLayer, Refused};
#[cfg(feature = "tower-service")]
pub use self::servers::tower::{GateFuture, GateService};
pub use crate::backend::Engine;
pub use crate::rules::routing::Headers;
