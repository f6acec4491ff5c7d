//! From code's settings and a file to the rules that requests meet.

pub(crate) mod builder;
pub(crate) mod closures;
pub(crate) mod compile;
pub(crate) mod error;
#[cfg(feature = "config")]
pub(crate) mod file;
#[cfg(feature = "config")]
mod file_api;
mod in_code;
pub(crate) mod limit;
#[cfg(feature = "config")]
mod listing;
