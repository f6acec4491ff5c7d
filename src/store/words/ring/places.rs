//! A ring's words, and going around them with no checks of bounds.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Head;
use super::sizes::is_sparse;
use crate::store::words::frame::rank;
use crate::strategies::sliding_log::gallop;
use crate::sync::AtomicU64;

/// A ring's words, of which there is at least one.
#[derive(Clone, Copy)]
pub(crate) struct Places<'g>(&'g [AtomicU64]);

/// An index that is in range. Only [`Places`] makes one, for use on the same ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(usize);

pub(super) const FIRST: Place = Place(0);

impl Place {
    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0
    }
}

impl<'g> Places<'g> {
    /// # Safety
    ///
    /// `words` is not empty.
    #[inline(always)]
    pub(crate) unsafe fn new(words: &'g [AtomicU64]) -> Self {
        Self(words)
    }

    #[inline(always)]
    pub(super) fn checked(self, index: usize) -> Option<Place> {
        (index < self.0.len()).then_some(Place(index))
    }

    #[inline(always)]
    pub(super) fn next(self, Place(index): Place) -> Place {
        Place(if index + 1 < self.0.len() {
            index + 1
        } else {
            0
        })
    }

    /// Goes at most once around.
    #[inline(always)]
    pub(super) fn after(self, Place(index): Place, steps: usize) -> Place {
        let index = index + steps.min(self.0.len());
        Place(index.min(index.wrapping_sub(self.0.len())))
    }

    #[inline(always)]
    pub(super) fn distance(self, from: Place, to: Place) -> usize {
        self.after(to, self.0.len() - from.0).0
    }

    /// Whether the ring would be sparse with one more entry.
    #[inline(always)]
    pub(super) fn is_sparse(self, tail: Place, head: Place) -> bool {
        is_sparse(self.distance(tail, head) + 1, self.0.len())
    }

    #[inline(always)]
    pub(super) fn get(self, Place(index): Place) -> &'g AtomicU64 {
        debug_assert!(index < self.0.len());
        // SAFETY: a place is in range.
        unsafe { self.0.get_unchecked(index) }
    }

    #[inline(always)]
    pub(super) fn load(self, place: Place) -> u64 {
        self.get(place).load(Acquire)
    }

    /// `None` if the word has been overwritten since `head`.
    #[inline(always)]
    pub(super) fn load_as_of(self, head: Head, place: Place) -> Option<u64> {
        if place == head.place {
            return Some(head.newest);
        }
        Some(self.load(place)).filter(|&word| rank(word) <= head.newest)
    }

    #[inline(always)]
    pub(super) fn swap(self, place: Place, old: u64, new: u64) -> bool {
        (self.get(place).compare_exchange(old, new, AcqRel, Relaxed)).is_ok()
    }

    /// The next place to try for the head, given that `place` is not it and held `word`.
    #[cold]
    #[inline(never)]
    pub(super) fn towards_head(self, place: Place, word: u64) -> Place {
        if rank(word) == 0 {
            // Only the first place is never empty.
            return FIRST;
        }
        let is_newer = |steps| rank(self.load(self.after(place, steps))) > word;
        self.after(place, gallop(1, self.0.len() - 1, is_newer))
    }

    /// The last place from `start` and before `head` whose word is below `bound`. The word at `start`
    /// is assumed to be below it.
    #[inline(always)]
    pub(super) fn last_below(self, bound: u64, start: Place, head: Place) -> Place {
        let is_below = |steps| self.load(self.after(start, steps)) < bound;
        let most = self.distance(start, head).saturating_sub(1);
        self.after(start, gallop(0, most, is_below))
    }
}
