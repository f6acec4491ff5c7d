//! The Redis backend against real servers.

#![cfg(feature = "redis")]

mod conformance;
mod server;
mod support;
