//! A segment: one flat array of slots, searched by linear probing, with its rules in its header.
//!
//! A pointer to a segment says in its low bits how many slots it has and whether they are bare, so
//! that a lookup can go to the slot without waiting for the header.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64 as PlainU64};

use super::block::{Block, Pages};
use super::key::{HashedKey, NARROW, Width};
use super::slot::{BARE_WORDS, Slot, Tag, tagged_words};
use crate::clock;
use crate::store::state::rules::Rules;
use crate::sync::{AtomicPtr, AtomicU64, DENSE_DEPTH, Guard, prefetch};

type SegmentBlock = Block<Header, AtomicU64>;

/// The low bits of a pointer: the shift that turns a hash into an index.
const LOW_BITS: usize = align_of::<Header>() - 1;

/// Every shift has this bit, so a pointer uses it to say that the slots have tags.
const HAS_TAGS: usize = 32;

#[repr(C, align(64))]
pub(crate) struct Header {
    /// The rules of the plain states.
    rules: Arc<Rules>,
    /// The tag that bare slots share.
    bare_tag: Tag,
    /// Where the keys go in a rebuild. The `Release` swap that forwards a key publishes them.
    successors: [AtomicPtr<Header>; 2],
    /// When it was made, on the steady clock.
    made_at: u64,
    width: Width,
    /// The words that a slot takes.
    slot_words: u8,
    /// How many leading bits of their position the keys here share.
    depth: u32,
    counts: SegmentCounts,
}

/// These counts have a cache line of their own, because inserts write to them. They publish no other
/// memory, and all but `temporary_uses` are written under the shard's lock.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct SegmentCounts {
    pub(crate) keys: AtomicU32,
    /// Slots that are not empty, those of removed keys included.
    pub(crate) filled: AtomicU32,
    /// How many requests have used a temporary node, which they would not need after a rebuild.
    pub(crate) temporary_uses: AtomicU32,
    /// The slot at which the next search for expired keys starts.
    pub(crate) cursor: AtomicU32,
    /// No key expires before this, unless the rules are outdated.
    pub(crate) earliest_expiry: PlainU64,
}

/// How many slots may be filled. A small table fits the cache anyway, and at a third full it is up
/// to 25% faster, since each extra probe is a mispredicted branch.
pub(crate) fn max_filled(slots: usize, depth: u32) -> usize {
    let is_small = (0..DENSE_DEPTH).contains(&depth);
    if is_small { slots / 3 } else { slots * 3 / 4 }
}

/// A segment that lives for `'g`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segment<'g>(*mut Header, PhantomData<&'g ()>);

impl<'g> Segment<'g> {
    /// An empty segment, which the caller must put in a table. `slots` is a power of two. Narrow
    /// keys get bare slots if there is a `base` for them to share.
    pub(crate) fn new(
        rules: &Arc<Rules>,
        width: Width,
        base: Option<u64>,
        slots: usize,
        depth: u32,
    ) -> Self {
        let base = base.filter(|_| width == Width::Narrow);
        let slot_words = base.map_or(tagged_words(width), |_| BARE_WORDS);
        let header = Header {
            rules: Arc::clone(rules),
            bare_tag: Tag::new(NARROW, base.unwrap_or(0)),
            successors: [(); 2].map(|()| AtomicPtr::new(ptr::null_mut())),
            made_at: clock::now().steady.millis,
            width,
            slot_words: slot_words as u8,
            depth,
            counts: SegmentCounts {
                earliest_expiry: u64::MAX.into(),
                ..SegmentCounts::default()
            },
        };
        let header = SegmentBlock::allocate(header, slots * slot_words, |_| AtomicU64::new(0));
        let shift = (u64::BITS - slots.ilog2()) as usize;
        let low_bits = base.map_or(shift, |_| shift - HAS_TAGS);
        Self(header.map_addr(|address| address | low_bits), PhantomData)
    }

    /// # Safety
    ///
    /// `pointer` came from [`pointer`](Self::pointer), and that segment lives for `'g`.
    #[inline(always)]
    pub(crate) unsafe fn from_pointer(pointer: *mut Header) -> Self {
        Self(pointer, PhantomData)
    }

    pub(crate) fn pointer(self) -> *mut Header {
        self.0
    }

    #[inline(always)]
    pub(crate) fn rules(self) -> &'g Arc<Rules> {
        &self.header().rules
    }

    /// The base of all its inline states, if its slots are bare.
    #[inline(always)]
    pub(crate) fn base(self) -> Option<u64> {
        self.is_bare().then(|| self.bare_tag().base())
    }

    #[inline(always)]
    pub(super) fn bare_tag(self) -> Tag {
        self.header().bare_tag
    }

    #[inline(always)]
    pub(crate) fn made_at(self) -> u64 {
        self.header().made_at
    }

    #[inline]
    pub(crate) fn width(self) -> Width {
        self.header().width
    }

    #[inline]
    pub(crate) fn depth(self) -> u32 {
        self.header().depth
    }

    #[inline]
    pub(crate) fn counts(self) -> &'g SegmentCounts {
        &self.header().counts
    }

    #[inline]
    pub(crate) fn keys(self) -> usize {
        self.counts().keys.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(crate) fn slots(self) -> usize {
        self.wrap(usize::MAX) + 1
    }

    #[inline]
    pub(crate) fn is_full(self) -> bool {
        self.counts().filled.load(Relaxed) as usize >= max_filled(self.slots(), self.depth())
    }

    /// The index wraps around.
    #[inline(always)]
    pub(crate) fn slot(self, index: usize) -> Slot<'g> {
        // SAFETY: this is the size of its slots, and the index is in range.
        unsafe { self.slot_unchecked(self.header().slot_words.into(), self.wrap(index)) }
    }

    /// The key's slot, and its tag if it has one.
    ///
    /// # Safety
    ///
    /// The key has this segment's width.
    #[inline(always)]
    pub(crate) unsafe fn find(self, key: &HashedKey) -> Option<(Slot<'g>, Option<Tag>)> {
        // SAFETY: as the caller promises, these are the sizes of its slots.
        unsafe {
            if key.width == Width::Narrow && self.is_bare() {
                return self.find_in(BARE_WORDS, key);
            }
            self.find_in(tagged_words(key.width), key)
        }
    }

    /// # Safety
    ///
    /// `size` is that of this segment's slots.
    #[inline(always)]
    unsafe fn find_in(self, size: usize, key: &HashedKey) -> Option<(Slot<'g>, Option<Tag>)> {
        let mut index = self.home(key.hash);
        // Some slot is always empty.
        loop {
            // SAFETY: as the caller promises, and the index is in range.
            let slot = unsafe { self.slot_unchecked(size, index) };
            let published = slot.published(key.width);
            if slot.holds(published, key) {
                let tag = match key.width {
                    Width::Narrow => slot.tag(),
                    _ => Some(Tag(published)),
                };
                return Some((slot, tag));
            }
            if published == 0 {
                return None;
            }
            index = self.wrap(index + 1);
        }
    }

    /// Starts loading the slot at which the search for a key of this segment's width begins.
    #[inline(always)]
    pub(crate) fn prefetch(self, key: &HashedKey) {
        let size = match key.width == Width::Narrow && self.is_bare() {
            true => BARE_WORDS,
            false => tagged_words(key.width),
        };
        let start = SegmentBlock::bytes(self.home(key.hash) * size);
        prefetch(self.block());
        prefetch(self.block().wrapping_byte_add(start));
    }

    /// The index of the slot that a new key takes.
    #[inline(always)]
    pub(crate) fn first_empty_slot(self, key: &HashedKey) -> usize {
        let mut index = self.home(key.hash);
        while !self.slot(index).is_empty(key.width) {
            index = self.wrap(index + 1);
        }
        index
    }

    /// Counts a slot that has been filled.
    #[inline(always)]
    pub(crate) fn count_key(self) {
        for count in [&self.counts().keys, &self.counts().filled] {
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    /// Notes that a key may expire as early as `at`.
    #[inline]
    pub(crate) fn expect_expiry(self, at: u64) {
        let earliest = &self.counts().earliest_expiry;
        earliest.store(earliest.load(Relaxed).min(at), Relaxed);
    }

    pub(crate) fn set_successor(self, half: usize, successor: Self) {
        self.header().successors[half].store(successor.0, Relaxed);
    }

    /// # Safety
    ///
    /// An `Acquire` load has found a key of this segment forwarded to that half.
    pub(crate) unsafe fn successor(self, half: usize) -> Self {
        // It is retired no sooner than this segment, so it lives as long.
        Self(self.header().successors[half].load(Relaxed), PhantomData)
    }

    /// The nodes of its keys are not freed with it.
    ///
    /// # Safety
    ///
    /// This thread has unlinked the segment from its table.
    pub(crate) unsafe fn retire(self, guard: &Guard, pages: Pages) {
        // SAFETY: only threads that are pinned now can have found it, and they will have left.
        unsafe {
            let free: unsafe fn(*mut (), usize) = match pages {
                Pages::Keep => |pointer, _| Segment::from_pointer(pointer.cast()).free(Pages::Keep),
                Pages::Release => {
                    |pointer, _| Segment::from_pointer(pointer.cast()).free(Pages::Release)
                }
            };
            guard.retire(self.0.cast(), free, SegmentBlock::bytes(self.words()));
        }
    }

    /// # Safety
    ///
    /// Nothing uses the segment any more.
    pub(crate) unsafe fn free(self, pages: Pages) {
        // SAFETY: it was allocated with this many words.
        unsafe { SegmentBlock::free(self.block(), self.words(), pages) }
    }

    fn words(self) -> usize {
        self.slots() * usize::from(self.header().slot_words)
    }

    #[inline(always)]
    fn is_bare(self) -> bool {
        self.0.addr() & HAS_TAGS == 0
    }

    #[inline(always)]
    fn shift(self) -> usize {
        self.0.addr() & LOW_BITS | HAS_TAGS
    }

    /// The index at which the search for a hash begins.
    #[inline(always)]
    fn home(self, hash: u64) -> usize {
        (hash >> self.shift()) as usize
    }

    #[inline(always)]
    fn wrap(self, index: usize) -> usize {
        index & (u64::MAX >> self.shift()) as usize
    }

    /// # Safety
    ///
    /// `size` is that of this segment's slots, and the index is in range.
    #[inline(always)]
    unsafe fn slot_unchecked(self, size: usize, index: usize) -> Slot<'g> {
        // SAFETY: the array has this many words for each slot, which is at least its head.
        let words = unsafe { SegmentBlock::items(self.block(), index * size, size) };
        // SAFETY: as above.
        let (head, rest) = unsafe { words.split_first_chunk().unwrap_unchecked() };
        Slot::new(head, rest)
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
