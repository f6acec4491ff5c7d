//! The vocabulary that every layer shares. Nothing here imports from another layer.

pub(crate) mod calendar;
pub(crate) mod custom;
pub(crate) mod decision;
pub(crate) mod error;
pub(crate) mod key;
pub(crate) mod manual_clock;
pub(crate) mod policy;
pub(crate) mod rate;
pub(crate) mod time;
