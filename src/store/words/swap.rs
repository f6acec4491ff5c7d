//! The one compare-and-swap at which an admitted request takes effect.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::sync::AtomicU64;

/// A compare-and-swap that is prepared but not yet made. A group prepares the swaps of all its
/// limits before it makes any.
#[derive(Clone, Copy)]
pub(crate) struct Swap<'g> {
    pub(crate) atomic: &'g AtomicU64,
    pub(crate) old: u64,
    pub(crate) new: u64,
    /// A ring's hints, and what they are to say afterwards.
    pub(crate) hints: Option<(&'g AtomicU64, u64)>,
}

impl Swap<'_> {
    /// False if another thread changed the word first.
    #[inline(always)]
    pub(crate) fn make(self) -> bool {
        let swap = (self.atomic).compare_exchange(self.old, self.new, Release, Relaxed);
        if let (Ok(_), Some((hints, value))) = (swap, self.hints) {
            hints.store(value, Release);
        }
        swap.is_ok()
    }
}

/// What to do with a prepared swap: either [`Swap::make`], or a closure that keeps it for later and
/// returns true.
pub(crate) trait Commit<'g>: FnOnce(Swap<'g>) -> bool {}

impl<'g, F: FnOnce(Swap<'g>) -> bool> Commit<'g> for F {}
