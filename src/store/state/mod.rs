//! A state as a plain value, the rules that it is under, and what changes it.

mod catch_up;
pub(crate) mod judge;
pub(crate) mod lineage;
pub(crate) mod lockout;
pub(crate) mod plan;
pub(crate) mod receipt;
pub(crate) mod rules;
pub(crate) mod timeline;
pub(crate) mod usage;
