//! The `ringlimit` command, run as a user runs it.

#![cfg(feature = "cli")]

mod access_logs;
mod check;
mod clients;
mod files;
mod formats;
mod hosted;
mod json;
mod model;
mod output;
mod rules;
#[cfg(feature = "axum")]
mod same_as_gate;
mod samples;
mod support;
mod tables;
mod times;
