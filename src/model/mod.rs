//! The vocabulary that every layer shares. Nothing here imports from another layer.

pub(crate) mod calendar;
pub(crate) mod decision;
pub(crate) mod error;
#[cfg(feature = "http")]
pub(crate) mod heaviest;
pub(crate) mod id;
pub(crate) mod key;
pub(crate) mod manual_clock;
#[cfg(any(feature = "config", feature = "http"))]
pub(crate) mod pairing;
pub(crate) mod policy;
pub(crate) mod rate;
pub(crate) mod time;
#[cfg(any(feature = "config", feature = "redis"))]
pub(crate) mod when_down;
