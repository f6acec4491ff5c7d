//! Ways into the registry and the limiter, each behind its own feature.

#[cfg(feature = "config")]
pub mod config;
#[cfg(any(feature = "tower", feature = "pingora"))]
pub mod http;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "snapshot")]
pub mod snapshot;
