//! Words of state, and the protocols on them.

pub(crate) mod deadline;
pub(crate) mod frame;
pub(crate) mod hints;
pub(crate) mod refunds;
pub(crate) mod ring;
pub(crate) mod swap;
pub(crate) mod word;
