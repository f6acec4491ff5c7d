//! Where keys and states lie.

pub(crate) mod block;
pub(crate) mod directory;
pub(crate) mod entry;
pub(crate) mod key;
pub(crate) mod node;
pub(crate) mod segment;
pub(crate) mod slot;
