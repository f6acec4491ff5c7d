//! A segment: one flat array of slots, searched by linear probing, with its rules in its header.
//!
//! A pointer to a segment carries its size in the low bits, so that a lookup can go
//! to the slot without waiting for the header.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64 as PlainU64};

use super::block::{Block, Pages};
use super::key::{HashedKey, Width};
use super::rules::Rules;
use super::slot::{Slot, Tag, slot_words};
use crate::clock;
use crate::sync::{AtomicPtr, AtomicU64, DENSE_DEPTH, Guard, prefetch};

type SegmentBlock = Block<Header, AtomicU64>;

/// The low bits of a pointer: the shift that turns a hash into an index.
const LOW_BITS: usize = align_of::<Header>() - 1;

#[repr(C, align(64))]
pub(super) struct Header {
    /// The rules of the plain states.
    rules: Arc<Rules>,
    /// Where the keys go in a rebuild. The `Release` swap that forwards a key publishes them.
    successors: [AtomicPtr<Header>; 2],
    /// When it was made, on the steady clock.
    made_at: u64,
    width: Width,
    /// The words that a slot of that width takes.
    slot_words: u8,
    /// How many leading bits of their position the keys here share.
    depth: u32,
    counts: SegmentCounts,
}

/// They have a cache line of their own, because inserts write to them. They publish no other
/// memory, and all but `temporary_uses` are written under the shard's lock.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct SegmentCounts {
    pub(super) keys: AtomicU32,
    /// Slots that are not empty, tombstones included.
    pub(super) filled: AtomicU32,
    /// How many requests have used a temporary node, which they would not need after a rebuild.
    pub(super) temporary_uses: AtomicU32,
    /// The slot at which the next search for expired keys starts.
    pub(super) cursor: AtomicU32,
    /// No key expires before this, unless the rules are outdated.
    pub(super) earliest_expiry: PlainU64,
}

/// How many slots may be filled. A small table fits the cache anyway, and at a third full it is up
/// to 25% faster, since each extra probe is a mispredicted branch.
pub(super) fn max_filled(slots: usize, depth: u32) -> usize {
    let is_small = (0..DENSE_DEPTH).contains(&depth);
    if is_small { slots / 3 } else { slots * 3 / 4 }
}

/// A segment that lives for `'g`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Segment<'g>(*mut Header, PhantomData<&'g ()>);

impl<'g> Segment<'g> {
    /// An empty segment, which the caller must put in a table. `slots` is a power of two.
    pub(super) fn new(rules: &Arc<Rules>, width: Width, slots: usize, depth: u32) -> Self {
        let header = Header {
            rules: Arc::clone(rules),
            successors: [(); 2].map(|()| AtomicPtr::new(ptr::null_mut())),
            made_at: clock::now().steady.millis,
            width,
            slot_words: slot_words(width) as u8,
            depth,
            counts: SegmentCounts {
                earliest_expiry: u64::MAX.into(),
                ..SegmentCounts::default()
            },
        };
        let words = slots * slot_words(width);
        let header = SegmentBlock::allocate(header, words, |_| AtomicU64::new(0));
        let low_bits = (u64::BITS - slots.ilog2()) as usize;
        Self(header.map_addr(|address| address | low_bits), PhantomData)
    }

    /// # Safety
    ///
    /// `pointer` came from [`pointer`](Self::pointer), and that segment lives for `'g`.
    #[inline(always)]
    pub(super) unsafe fn from_pointer(pointer: *mut Header) -> Self {
        Self(pointer, PhantomData)
    }

    pub(super) fn pointer(self) -> *mut Header {
        self.0
    }

    #[inline(always)]
    pub(super) fn rules(self) -> &'g Arc<Rules> {
        &self.header().rules
    }

    #[inline(always)]
    pub(super) fn made_at(self) -> u64 {
        self.header().made_at
    }

    #[inline]
    pub(super) fn width(self) -> Width {
        self.header().width
    }

    #[inline]
    pub(super) fn depth(self) -> u32 {
        self.header().depth
    }

    #[inline]
    pub(super) fn counts(self) -> &'g SegmentCounts {
        &self.header().counts
    }

    #[inline]
    pub(super) fn keys(self) -> usize {
        self.counts().keys.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(super) fn slots(self) -> usize {
        self.wrap(usize::MAX) + 1
    }

    #[inline]
    pub(super) fn is_full(self) -> bool {
        self.counts().filled.load(Relaxed) as usize >= max_filled(self.slots(), self.depth())
    }

    /// The index wraps around.
    #[inline(always)]
    pub(super) fn slot(self, index: usize) -> Slot<'g> {
        // SAFETY: this is the size of its slots, and the index is in range.
        unsafe { self.slot_unchecked(self.header().slot_words.into(), self.wrap(index)) }
    }

    /// The slot that holds a key, and its tag. Some slot is always empty.
    ///
    /// # Safety
    ///
    /// The key has this segment's width.
    #[inline(always)]
    pub(super) unsafe fn find(self, key: &HashedKey) -> Option<(Slot<'g>, Tag)> {
        let mut index = self.home(key.hash);
        loop {
            // SAFETY: as the caller promises, and the index is in range.
            let slot = unsafe { self.slot_unchecked(slot_words(key.width), index) };
            let tag = slot.tag();
            if slot.holds(tag, key) {
                return Some((slot, tag));
            }

            if tag.is_empty() {
                return None;
            }
            index = self.wrap(index + 1);
        }
    }

    /// Starts loading the slot at which the search for a key of this segment's width begins.
    #[inline(always)]
    pub(super) fn prefetch(self, key: &HashedKey) {
        let start = self.home(key.hash) * slot_words(key.width);
        prefetch(self.block());
        prefetch(self.block().wrapping_byte_add(SegmentBlock::bytes(start)));
    }

    /// The index of the slot that a new key with this hash takes.
    #[inline(always)]
    pub(super) fn first_empty_slot(self, hash: u64) -> usize {
        let mut index = self.home(hash);
        while !self.slot(index).tag().is_empty() {
            index = self.wrap(index + 1);
        }
        index
    }

    /// Counts a slot that has been filled.
    #[inline(always)]
    pub(super) fn count_key(self) {
        for count in [&self.counts().keys, &self.counts().filled] {
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    /// Notes that a key may expire as early as `at`.
    #[inline]
    pub(super) fn expect_expiry(self, at: u64) {
        let earliest = &self.counts().earliest_expiry;
        earliest.store(earliest.load(Relaxed).min(at), Relaxed);
    }

    pub(super) fn set_successor(self, half: usize, successor: Self) {
        self.header().successors[half].store(successor.0, Relaxed);
    }

    /// # Safety
    ///
    /// An `Acquire` load has found a key of this segment forwarded to that half.
    pub(super) unsafe fn successor(self, half: usize) -> Self {
        // It is retired no sooner than this segment, so it lives as long.
        Self(self.header().successors[half].load(Relaxed), PhantomData)
    }

    /// The nodes of its keys are not freed with it.
    ///
    /// # Safety
    ///
    /// This thread has unlinked the segment from its table.
    pub(super) unsafe fn retire(self, guard: &Guard, pages: Pages) {
        // SAFETY: only threads that are pinned now can have found it, and they will have left.
        unsafe {
            let free: unsafe fn(*mut ()) = match pages {
                Pages::Keep => |pointer| Segment::from_pointer(pointer.cast()).free(Pages::Keep),
                Pages::Release => {
                    |pointer| Segment::from_pointer(pointer.cast()).free(Pages::Release)
                }
            };
            guard.retire(self.0.cast(), free, SegmentBlock::bytes(self.words()));
        }
    }

    /// # Safety
    ///
    /// Nothing uses the segment any more.
    pub(super) unsafe fn free(self, pages: Pages) {
        // SAFETY: it was allocated with this many words.
        unsafe { SegmentBlock::free(self.block(), self.words(), pages) }
    }

    fn words(self) -> usize {
        self.slots() * slot_words(self.width())
    }

    /// The index at which the search for a hash begins.
    #[inline(always)]
    fn home(self, hash: u64) -> usize {
        (hash >> (self.0.addr() & LOW_BITS)) as usize
    }

    #[inline(always)]
    fn wrap(self, index: usize) -> usize {
        index & (u64::MAX >> (self.0.addr() & LOW_BITS)) as usize
    }

    /// # Safety
    ///
    /// `size` is that of this segment's slots, and the index is in range.
    #[inline(always)]
    unsafe fn slot_unchecked(self, size: usize, index: usize) -> Slot<'g> {
        // SAFETY: the array has this many words for each slot, which is more than its head.
        let words = unsafe { SegmentBlock::items(self.block(), index * size, size) };
        // SAFETY: as above.
        let (head, key) = unsafe { words.split_first_chunk().unwrap_unchecked() };
        Slot { head, key }
    }

    #[inline(always)]
    fn block(self) -> *mut Header {
        self.0.map_addr(|address| address & !LOW_BITS)
    }

    #[inline(always)]
    fn header(self) -> &'g Header {
        // SAFETY: the segment lives for `'g`.
        unsafe { &*self.block() }
    }
}
