//! How code sets a gate up.

pub(crate) mod builder;
#[cfg(feature = "config")]
mod file_api;
mod in_code;
pub(crate) mod limit;
