//! Statistics through the `metrics` crate.
