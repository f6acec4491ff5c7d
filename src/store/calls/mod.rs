//! Requests, and what operators do.

pub(crate) mod changes;
pub(crate) mod current;
pub(crate) mod group;
pub(crate) mod request;
#[cfg(feature = "snapshot")]
pub(crate) mod saved;
pub(crate) mod upkeep;
