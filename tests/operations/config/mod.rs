//! The TOML file.

mod reading;
mod released;
mod reloading;
mod rules;
