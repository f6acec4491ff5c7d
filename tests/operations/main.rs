//! The operators' features that need a dependency.

#![cfg(any(
    feature = "calendar",
    feature = "config",
    feature = "metrics",
    feature = "snapshot",
    feature = "tokio"
))]

#[cfg(feature = "calendar")]
mod calendar;
#[cfg(feature = "config")]
mod config;
#[cfg(feature = "tokio")]
mod manual_clock;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "tokio")]
mod wait;
