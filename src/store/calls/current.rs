//! The rules in force, as the fast path reads them.
//!
//! A segment names its rules too, but the segment is known only after hashing the key and two
//! loads. With the rules known from the start, the fast path can be compiled separately for each
//! algorithm. A check of a busy key takes about 16 ns on the fast path and 35 ns on the general
//! path.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::store::path;
use crate::store::state::rules::{Algorithm, Rules};
use crate::sync::{ArcSwap, AtomicPtr, Guard, pinned};

pub(crate) struct Current {
    /// Keeps the newest rules alive. During an update it may briefly lag behind them.
    owner: ArcSwap<Rules>,
    /// The same rules, with their [`path`] in the low bits. Null while they are being superseded,
    /// so that rules which are found here had no successor at that moment.
    fast: AtomicPtr<Rules>,
}

impl Current {
    pub(crate) fn new(rules: Arc<Rules>, is_live: bool) -> Self {
        Self {
            fast: AtomicPtr::new(with_path(&rules, is_live)),
            owner: ArcSwap::new(rules),
        }
    }

    pub(crate) fn get(&self) -> Arc<Rules> {
        pinned(|guard| Arc::clone(self.owner.load().latest(guard)))
    }

    /// The path of the newest rules. It may be out of date, which [`for_path`](Self::for_path)
    /// detects.
    #[inline(always)]
    pub(crate) fn path(&self) -> usize {
        self.fast.load(Relaxed).addr() & path::MASK
    }

    /// The rules, if they have this fast path.
    #[inline(always)]
    pub(crate) fn for_path<'g, const PATH: usize>(&'g self, _: &'g Guard) -> Option<&'g Rules> {
        let pointer = self.fast.load(Acquire).wrapping_byte_sub(PATH);
        if PATH == path::GENERAL || pointer.addr() & path::MASK != 0 {
            return None;
        }
        // SAFETY: a count on rules that were stored here is retired, so the guard keeps them alive.
        Some(unsafe { &*pointer })
    }

    /// Runs `link`, which may give the rules a successor. Only one thread may call this at a time.
    pub(crate) fn change<T>(
        &self,
        is_live: bool,
        guard: &Guard,
        link: impl FnOnce(&Rules) -> T,
    ) -> T {
        let old = self.get();
        self.fast.store(ptr::null_mut(), Relaxed);
        let result = link(&old);
        let new = old.latest(guard);
        self.fast.store(with_path(new, is_live), Release);
        self.owner.store(Arc::clone(new));
        guard.drop_later(old);
        result
    }
}

/// A pointer to the rules with their path in its low bits. The fast path reads the live clock, so a
/// store on a manual clock always takes the general path.
fn with_path(rules: &Arc<Rules>, is_live: bool) -> *mut Rules {
    let path = match rules.algorithm {
        _ if !is_live || !rules.allows_plain => path::GENERAL,
        Algorithm::FixedWindow(_) => path::FIXED_WINDOW,
        Algorithm::TokenBucket(_) => path::TOKEN_BUCKET,
        Algorithm::SlidingLog(_) => path::SLIDING_LOG,
        Algorithm::Calendar(_) => path::CALENDAR,
        _ => path::GENERAL,
    };
    Arc::as_ptr(rules).cast_mut().wrapping_byte_add(path)
}
