//! Charging a request to all its limits or to none, and whether to hold it.

pub(crate) mod attempt;
pub(crate) mod delay;
pub(crate) mod outcome;
#[cfg(feature = "redis")]
pub(crate) mod remote;
pub(crate) mod told;
