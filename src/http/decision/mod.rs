//! Charging a request to all its limits or to none, holding it, and settling it.

pub(crate) mod attempt;
pub(crate) mod delay;
pub(crate) mod outcome;
#[cfg(feature = "redis")]
pub(crate) mod remote;
pub(crate) mod settlement;
mod waiting;
