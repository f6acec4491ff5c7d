//! Adding, evicting and moving keys, under a shard's lock.

pub(crate) mod admission;
pub(crate) mod budget;
pub(crate) mod eviction;
pub(crate) mod rebuild;
pub(crate) mod shard;
