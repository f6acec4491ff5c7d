//! Deciding on a known key, and changing its state, with no lock.

pub(crate) mod encode;
mod growth;
pub(crate) mod in_place;
pub(crate) mod path;
pub(crate) mod rewrite;
