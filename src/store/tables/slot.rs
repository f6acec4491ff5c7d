//! One key's place in a segment: the key, a state word and usually a tag.
//!
//! ```text
//! slot    | first word of the key | state | tag | rest of the key |
//!
//!          63                                       8   7   6     0
//! tag     | base of an inline state                   |  0  | shape |
//!         | `hints` or `deadline` of a plain ring           | shape |
//!
//!          63       48 47                  4 3        2 1  0
//! state   | a time and a value, as in `frame` | timeline | 00 |   inline
//!         | length    | address of a ring     | timeline | 01 |   plain ring
//!         | address of a node                 | timeline | 10 |   node
//!         | index in the next segment            | half  | 11 |   moved; all ones if removed
//! ```
//!
//! An inline state and a plain ring are *plain*: they are under their segment's rules. A *bare*
//! slot has no tag, and takes the base from its segment. Only a narrow key under a counter has one.
//!
//! # Invariants
//!
//! - A slot is filled once, under its shard's lock, and never holds another key. The `Release`
//!   store of its tag, or of a narrow key, publishes it to lookups. That word is 0 until then.
//! - The state only moves down the list above, and the last line is final. Its timeline only rises.
//! - The tag keeps its base while the state is inline. Tags are written with `Release`, and read
//!   with `Acquire` before the state. So whoever finds an inline state has read its base.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::key::{HashedKey, Shape, WHOLE, Width};
use crate::store::state::timeline::Timeline;
use crate::store::words::frame::SLOT_LOW_BITS;
use crate::store::words::hints::KEPT_BITS;
use crate::sync::AtomicU64;

const STATE: usize = 1;
const TAG: usize = 2;

/// The words of a bare slot.
pub(crate) const BARE_WORDS: usize = 2;

const SHAPE_MASK: u64 = 0x7f;
const FORM_BITS: u32 = 2;
const FORM_MASK: u64 = (1 << FORM_BITS) - 1;
pub(crate) const LOW_MASK: u64 = (1 << SLOT_LOW_BITS) - 1;
pub(crate) const REMOVED: u64 = u64::MAX;

/// What a state word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Inline = 0b00,
    Ring = 0b01,
    Node = 0b10,
    Gone = 0b11,
}

impl Form {
    #[inline(always)]
    pub(crate) fn of(state: u64) -> Self {
        match state & FORM_MASK {
            0b00 => Self::Inline,
            0b01 => Self::Ring,
            0b10 => Self::Node,
            _ => Self::Gone,
        }
    }

    /// The low bits of a state word of this form.
    #[inline(always)]
    pub(crate) fn on(self, timeline: Timeline) -> u64 {
        (timeline as u64) << FORM_BITS | self as u64
    }
}

/// The timeline of a state that is not gone.
#[inline(always)]
pub(crate) fn timeline(state: u64) -> Timeline {
    Timeline::from_bits(state >> FORM_BITS)
}

/// Where a key has moved to: which of its segment's successors, and which slot there.
#[derive(Clone, Copy)]
pub(crate) struct Forward {
    pub(crate) half: usize,
    pub(crate) index: usize,
}

impl Forward {
    /// Reads a state word of the form `Gone`. `None` if the key was removed and not moved.
    pub(crate) fn of(state: u64) -> Option<Self> {
        (state != REMOVED).then_some(Self {
            half: (state >> 2) as usize & 1,
            index: (state >> 3) as usize,
        })
    }

    #[inline]
    pub(crate) fn state(self) -> u64 {
        (self.index as u64) << 3 | (self.half as u64) << 2 | Form::Gone as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag(pub(crate) u64);

impl Tag {
    /// The tag of an inline state.
    #[inline(always)]
    pub(crate) fn new(shape: Shape, base: u64) -> Self {
        Self(base << KEPT_BITS | u64::from(shape))
    }

    /// The tag of a plain ring.
    #[inline(always)]
    pub(crate) fn with_hints(self, hints: u64) -> Self {
        Self(hints | self.0 & SHAPE_MASK)
    }

    #[inline(always)]
    pub(crate) fn shape(self) -> Shape {
        (self.0 & SHAPE_MASK) as Shape
    }

    #[inline(always)]
    pub(crate) fn is_whole(self) -> bool {
        self.shape() == WHOLE
    }

    /// The millisecond from which an inline state counts its time.
    #[inline(always)]
    pub(crate) fn base(self) -> u64 {
        self.0 >> KEPT_BITS
    }
}

/// The words that a slot with a tag takes. Those of short and medium keys are half a cache line and
/// a whole one.
#[inline(always)]
pub(crate) const fn tagged_words(width: Width) -> usize {
    match width {
        Width::Medium => 8,
        _ => 2 + width.words(),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Slot<'g> {
    head: &'g [AtomicU64; BARE_WORDS],
    /// The tag and the rest of the key.
    rest: &'g [AtomicU64],
}

impl<'g> Slot<'g> {
    #[inline(always)]
    pub(super) fn new(head: &'g [AtomicU64; BARE_WORDS], rest: &'g [AtomicU64]) -> Self {
        Self { head, rest }
    }

    #[inline(always)]
    pub(crate) fn state(self) -> &'g AtomicU64 {
        &self.head[STATE]
    }

    /// `None` if the slot is bare.
    #[inline(always)]
    pub(crate) fn tag_word(self) -> Option<&'g AtomicU64> {
        self.rest.first()
    }

    #[inline(always)]
    pub(super) fn tag(self) -> Option<Tag> {
        Some(Tag(self.tag_word()?.load(Acquire)))
    }

    #[inline(always)]
    pub(crate) fn key_word(self, index: usize) -> u64 {
        self.key_atomic(index).load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_empty(self, width: Width) -> bool {
        self.published(width) == 0
    }

    #[inline(always)]
    pub(super) fn is_removed(self) -> bool {
        self.state().load(Relaxed) == REMOVED
    }

    /// Whether the slot has this key, given the word that publishes it. A key that was removed does
    /// not count, as it may have come back in a later slot.
    #[inline(always)]
    pub(super) fn holds(self, published: u64, key: &HashedKey) -> bool {
        let is_equal = if key.width == Width::Narrow {
            published == key.words()[0]
        } else {
            Tag(published).shape() == key.shape && key.difference(|at| self.key_word(at)) == 0
        };
        is_equal && !self.is_removed()
    }

    #[inline(always)]
    pub(crate) fn fill(self, key: &HashedKey, tag: Tag, state: u64) {
        self.state().store(state, Relaxed);
        if key.width == Width::Narrow {
            self.set_tag(tag);
            return self.head[0].store(key.words()[0], Release);
        }
        for (index, &word) in key.words().iter().enumerate() {
            self.key_atomic(index).store(word, Relaxed);
        }
        self.set_tag(tag);
    }

    #[inline(always)]
    pub(super) fn set_tag(self, tag: Tag) {
        if let Some(word) = self.tag_word() {
            word.store(tag.0, Release);
        }
    }

    /// Loads the word that publishes the slot, which is 0 if it is empty.
    #[inline(always)]
    pub(super) fn published(self, width: Width) -> u64 {
        match width {
            Width::Narrow => self.head[0].load(Acquire),
            _ => self.rest[TAG - BARE_WORDS].load(Acquire),
        }
    }

    #[inline(always)]
    fn key_atomic(self, index: usize) -> &'g AtomicU64 {
        match index {
            0 => &self.head[0],
            _ => &self.rest[index],
        }
    }
}
