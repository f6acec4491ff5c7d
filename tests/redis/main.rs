//! The Redis backend against real servers.

#![cfg(feature = "redis")]

mod both_backends;
mod cluster;
mod conformance;
mod denials;
mod faults;
mod fleet;
mod fork;
mod format;
mod managed;
mod outage;
mod overload;
mod parity;
mod policies;
mod proxy;
mod recovery;
mod released;
mod reports;
mod sentinel;
mod server;
mod setup;
mod support;
mod tls;
