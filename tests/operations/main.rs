//! The operators' features that need a dependency.

#![cfg(any(feature = "config", feature = "metrics", feature = "tokio"))]

#[cfg(feature = "config")]
mod config;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "tokio")]
mod wait;
