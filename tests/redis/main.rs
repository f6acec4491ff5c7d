//! The Redis backend against real servers.

#![cfg(feature = "redis")]

mod cluster;
mod conformance;
mod denials;
mod faults;
mod fleet;
mod format;
mod outage;
mod server;
mod setup;
mod support;
