//! The TOML file.

mod reading;
mod reloading;
mod rules;
