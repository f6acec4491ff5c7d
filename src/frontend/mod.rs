//! Ways into the registry and the limiter, each behind its own feature.

#[cfg(feature = "config")]
pub mod config;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(any(feature = "config", feature = "http"))]
mod routing;
#[cfg(feature = "snapshot")]
pub mod snapshot;
