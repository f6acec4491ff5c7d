//! The `ringlimit` command, run as a user runs it.

#![cfg(feature = "cli")]

mod access_logs;
mod check;
mod files;
mod json;
mod model;
mod output;
mod support;
mod tables;
mod times;
