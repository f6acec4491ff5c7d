//! Everything that the store shares between threads goes through this module, so that
//! `loom-tests` can compile the store's own files against a model of it.

mod retired;
mod table;

pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{Mutex, MutexGuard};

pub(crate) use arc_swap::ArcSwap;
pub(crate) use crossbeam_utils::Backoff;

pub(crate) use table::{Held, Pinned, Reclaim, Table};

/// A power of two, at most 256.
pub(crate) const SHARDS: usize = 16;
