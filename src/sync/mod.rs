//! Everything that the store shares between threads goes through this module, so that
//! `loom-tests` can compile the store's own files against a model of it, with tiny sizes.

mod collector;
mod guard;
mod map;
mod os;
mod published;

pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{Mutex, MutexGuard};

pub(crate) use arc_swap::ArcSwap;
pub(crate) use crossbeam_utils::Backoff;

pub(crate) use self::guard::{Guard, Pin, pinned, reclaim, try_reclaim};
pub(crate) use self::map::Map;
pub(crate) use self::os::{prefetch, release_pages};
pub(crate) use self::published::Published;

pub(crate) const SHARDS: usize = 16;

/// The fewest and the most slots in a segment, both powers of two. The maximum bounds a rebuild's pause.
pub(crate) const MIN_SLOTS: usize = 4;
pub(crate) const MAX_SLOTS: usize = 2_048;

/// The fewest updates that are worth summing up in a leap.
pub(crate) const MIN_LEAP: u64 = 4;

/// Segments of less than this depth are kept a third full, and others three quarters.
pub(crate) const DENSE_DEPTH: u32 = 2;
