//! The operators' features that need a dependency.

#![cfg(any(
    feature = "config",
    feature = "metrics",
    feature = "snapshot",
    feature = "tokio"
))]

#[cfg(feature = "config")]
mod config;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "tokio")]
mod wait;
