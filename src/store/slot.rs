//! One key's place in a segment: a tag, a state word and the key.
//!
//! ```text
//!          63                  10       9      8      7 6     0
//! tag     | base, or a deadline  | is deadline | timeline | shape |
//!
//!          63                                      2  1    0
//! state   | a time and a value, as in `frame`       |  00   |   inline
//!         | the address of a ring                   |  01   |   plain ring
//!         | the address of a node with `Own` parts  |  10   |   own node
//!         | index in the next segment         | half |  11   |   moved; all ones if removed
//! ```
//!
//! An inline state and a plain ring are *plain*: they are under their segment's rules.
//!
//! # Invariants
//!
//! - A slot is filled once, under its shard's lock, and never holds another key. The `Release`
//!   store of the tag publishes it to lookups.
//! - After that, the tag's timeline may rise, and a removal leaves a tombstone in its shape. The
//!   base stays while the state is inline. A ring has its own, so its [deadline](super::deadline)
//!   may take that place.
//! - The state only moves down the list above, and the last line is final.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::key::{HashedKey, KeyHasher, Shape, WHOLE, Width};
use super::timeline::Timeline;
use crate::sync::AtomicU64;

const EMPTY: u64 = 0;
const SHAPE_MASK: u64 = 0x7f;
/// A shape that no key has.
const TOMBSTONE: u64 = SHAPE_MASK;
const TIMELINE_SHIFT: u32 = 7;
const IS_DEADLINE: u64 = 1 << 9;
const BASE_SHIFT: u32 = 10;

/// The bits that a tag has for a deadline.
pub(super) const DEADLINE_BITS: u32 = u64::BITS - BASE_SHIFT;

/// The words before the key.
const HEAD_WORDS: usize = 2;

const FORM_MASK: u64 = 0b11;
pub(super) const REMOVED: u64 = u64::MAX;

/// What a state word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    Inline = 0b00,
    Ring = 0b01,
    Own = 0b10,
    Gone = 0b11,
}

impl Form {
    #[inline(always)]
    pub(super) fn of(state: u64) -> Self {
        match state & FORM_MASK {
            0b00 => Self::Inline,
            0b01 => Self::Ring,
            0b10 => Self::Own,
            _ => Self::Gone,
        }
    }
}

/// The address in a state word that has one.
#[inline(always)]
pub(super) fn address(state: u64) -> u64 {
    state & !FORM_MASK
}

/// Where a key has moved to: which of its segment's successors, and which slot there.
#[derive(Clone, Copy)]
pub(super) struct Forward {
    pub(super) half: usize,
    pub(super) index: usize,
}

impl Forward {
    /// Reads a state word of the form `Gone`. `None` if the key was removed and not moved.
    pub(super) fn of(state: u64) -> Option<Self> {
        (state != REMOVED).then_some(Self {
            half: (state >> 2) as usize & 1,
            index: (state >> 3) as usize,
        })
    }

    #[inline]
    pub(super) fn state(self) -> u64 {
        (self.index as u64) << 3 | (self.half as u64) << 2 | Form::Gone as u64
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tag(u64);

impl Tag {
    #[inline(always)]
    pub(super) fn new(shape: Shape, timeline: Timeline, base: u64) -> Self {
        Self(base << BASE_SHIFT | (timeline as u64) << TIMELINE_SHIFT | u64::from(shape))
    }

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.0 == EMPTY
    }

    #[inline(always)]
    pub(super) fn has_key(self) -> bool {
        (1..TOMBSTONE).contains(&(self.0 & SHAPE_MASK))
    }

    #[inline(always)]
    pub(super) fn shape(self) -> Shape {
        (self.0 & SHAPE_MASK) as Shape
    }

    #[inline(always)]
    pub(super) fn is_whole(self) -> bool {
        self.shape() == WHOLE
    }

    #[inline(always)]
    pub(super) fn timeline(self) -> Timeline {
        Timeline::from_bits(self.0 >> TIMELINE_SHIFT)
    }

    /// The millisecond from which an inline state counts its time.
    #[inline(always)]
    pub(super) fn base(self) -> u64 {
        self.0 >> BASE_SHIFT
    }

    #[inline(always)]
    pub(super) fn deadline(self) -> Option<u64> {
        (self.0 & IS_DEADLINE != 0).then_some(self.0 >> BASE_SHIFT)
    }

    /// The tag for a slot in another segment. A deadline counts from its segment's making, so it is
    /// dropped.
    #[inline(always)]
    pub(super) fn without_deadline(self) -> Self {
        Self(self.0 & !IS_DEADLINE)
    }
}

/// The words that a slot takes: half a cache line, a whole one, or as many as it needs.
#[inline(always)]
pub(super) const fn slot_words(width: Width) -> usize {
    match width {
        Width::Short => 4,
        Width::Medium => 8,
        Width::Long => HEAD_WORDS + width.words(),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Slot<'g> {
    pub(super) head: &'g [AtomicU64; HEAD_WORDS],
    pub(super) key: &'g [AtomicU64],
}

impl<'g> Slot<'g> {
    #[inline(always)]
    pub(super) fn tag(self) -> Tag {
        Tag(self.head[0].load(Acquire))
    }

    #[inline(always)]
    pub(super) fn state(self) -> &'g AtomicU64 {
        &self.head[1]
    }

    /// Whether this slot, whose tag is `tag`, has `key`.
    #[inline(always)]
    pub(super) fn holds(self, tag: Tag, key: &HashedKey) -> bool {
        tag.shape() == key.shape && key.difference(|index| self.key[index].load(Relaxed)) == 0
    }

    #[inline(always)]
    pub(super) fn key(self, tag: Tag, width: Width, hasher: &KeyHasher) -> HashedKey {
        hasher.of_words(tag.shape(), width, |index| self.key[index].load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn fill(self, key: &HashedKey, tag: Tag, state: u64) {
        for (word, &value) in self.key.iter().zip(key.words()) {
            word.store(value, Relaxed);
        }
        self.state().store(state, Relaxed);
        self.head[0].store(tag.0, Release);
    }

    /// Does nothing if the tag is no longer `seen`.
    pub(super) fn set_deadline(self, seen: Tag, deadline: u64) {
        let tag = deadline << BASE_SHIFT | IS_DEADLINE | seen.0 & (IS_DEADLINE - 1);
        let _ = self.head[0].compare_exchange(seen.0, tag, Release, Relaxed);
    }

    /// Marks the slot of a removed key, so that lookups probe past it.
    pub(super) fn mark_tombstone(self) {
        self.head[0].fetch_or(TOMBSTONE, Relaxed);
    }

    pub(super) fn raise_timeline(self, timeline: Timeline) {
        self.head[0].fetch_or((timeline as u64) << TIMELINE_SHIFT, Relaxed);
    }
}
