//! A key's state on the heap, in one of two forms.
//!
//! A *plain ring* has only its words and their base. Its length is in the state word and its hints
//! are in the tag, so a request can load both its ends as soon as it has the slot.
//!
//! A *node* holds any other state that does not fit in its slot, with rules of its own.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::catch_unwind;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::block::{Block, Pages};
use super::slot::{Form, LOW_MASK};
use crate::model::policy::custom::AnyState;
use crate::store::state::lineage::Lineage;
use crate::store::state::lockout::Lockout;
use crate::store::state::rules::Rules;
use crate::store::state::timeline::Timeline;
use crate::store::words::frame::{Frame, Split};
use crate::store::words::hints::Hints;
use crate::store::words::refunds::Refunds;
use crate::store::words::ring::{Places, Ring};
use crate::store::words::word::Word;
use crate::sync::{AtomicU64, Guard, prefetch};

/// What an allocator adds to an allocation.
const MALLOC_BYTES: usize = 16;

/// The bits of a state word that a plain ring's address may take.
const ADDRESS_BITS: u32 = 48;

/// A plain ring's length is a mantissa times a power of two, with the exponent in the lower bits.
const EXPONENT_BITS: u32 = 5;
const MANTISSA_BITS: u32 = u64::BITS - ADDRESS_BITS - EXPONENT_BITS;

type RingBlock = Block<RingHeader, AtomicU64>;
type NodeBlock = Block<NodeHeader, AtomicU64>;

/// Its alignment frees the low bits of a state word.
#[repr(align(16))]
pub(crate) struct RingHeader {
    pub(crate) base: u64,
    /// No request is decided before this time.
    pub(crate) floor: u64,
}

/// Once a node is shared, only its `hints` change.
#[repr(C, align(16))]
pub(crate) struct NodeHeader {
    pub(crate) rules: Arc<Rules>,
    pub(crate) lineage: Option<Lineage>,
    pub(crate) lockout: Lockout,
    pub(crate) custom: Option<AnyState>,
    /// For a log that has had a refund.
    pub(crate) refunds: Option<Box<Refunds>>,
    /// For a state that is too wide to be plain, the millisecond from which it may fit a plain form again.
    pub(crate) may_fit_at: u64,
    pub(crate) base: u64,
    /// No request is decided before this time.
    pub(crate) floor: u64,
    pub(crate) hints: AtomicU64,
    /// A log has at most 2^30 distinct milliseconds, so its ring is under 2^32.
    pub(crate) len: u32,
    pub(crate) split_bits: u8,
    pub(crate) dropped_bits: u8,
    /// See [`Log::is_rounded`](crate::strategies::log::Log).
    pub(crate) is_rounded: bool,
    /// Whether the key needs this node only until its segment is rebuilt.
    pub(crate) is_temporary: bool,
}

// Nodes are shared as plain addresses, so the compiler cannot see that they cross threads. This
// makes it check that they may.
const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<NodeHeader>();
};

/// A state word that no other thread has seen. Dropping it frees what it points to.
pub(crate) struct NewState(u64);

impl NewState {
    /// `word` has its low bits clear.
    #[inline(always)]
    pub(crate) fn inline(word: u64, timeline: Timeline) -> Self {
        Self(word & !LOW_MASK | Form::Inline.on(timeline))
    }

    /// A ring of at least `len` places, which begins with `words`. `None` if the allocator gives an
    /// address that leaves no room for the length.
    #[inline]
    pub(crate) fn plain_ring(
        header: RingHeader,
        len: usize,
        words: impl Iterator<Item = u64>,
        timeline: Timeline,
    ) -> Option<Self> {
        let exponent = (usize::BITS - len.leading_zeros()).saturating_sub(MANTISSA_BITS - 1);
        let mantissa = len.max(1).div_ceil(1 << exponent);
        let len = mantissa << exponent;
        let ring = RingBlock::allocate(header, len, padded(words));
        let address = ring.expose_provenance() as u64;
        if address >> ADDRESS_BITS != 0 {
            // SAFETY: it has just been allocated with this length.
            unsafe { RingBlock::free(ring, len, Pages::Keep) };
            return None;
        }
        let length = (mantissa as u64) << EXPONENT_BITS | u64::from(exponent);
        Some(Self(
            length << ADDRESS_BITS | address | Form::Ring.on(timeline),
        ))
    }

    /// A node that begins with `words`.
    #[inline]
    pub(crate) fn node(
        header: NodeHeader,
        words: impl Iterator<Item = u64>,
        timeline: Timeline,
    ) -> Self {
        let len = header.len as usize;
        let node = NodeBlock::allocate(header, len, padded(words));
        Self(node.expose_provenance() as u64 | Form::Node.on(timeline))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> StateWord<'_> {
        StateWord(self.0, PhantomData)
    }

    /// Passes ownership of the ring or node to the slot that holds this word.
    #[inline(always)]
    pub(crate) fn leak(self) {
        let _ = ManuallyDrop::new(self);
    }
}

impl Drop for NewState {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was never shared.
        unsafe { self.get().destroy() }
    }
}

/// `words`, followed by empty words.
#[inline(always)]
fn padded(words: impl Iterator<Item = u64>) -> impl FnMut(usize) -> AtomicU64 {
    let mut words = words.fuse();
    move |_| AtomicU64::new(words.next().unwrap_or(0))
}

/// A state word whose ring or node, if it has one, lives for `'g`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StateWord<'g>(u64, PhantomData<&'g NodeHeader>);

/// An allocation, how to free it, and the memory that it counts for.
type Allocation = (*mut (), unsafe fn(*mut (), usize), usize);

impl<'g> StateWord<'g> {
    /// # Safety
    ///
    /// If `word` is a ring or a node, it came from a [`NewState`], and that lives for `'g`.
    #[inline(always)]
    pub(super) unsafe fn new(word: u64) -> Self {
        Self(word, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn form(self) -> Form {
        Form::of(self.0)
    }

    #[inline(always)]
    pub(crate) fn node(self) -> Option<Node<'g>> {
        let address = (self.0 & !LOW_MASK) as usize;
        (self.form() == Form::Node).then(|| Node(with_exposed_provenance_mut(address), PhantomData))
    }

    /// The plain ring, whose words its rules divide by `split`.
    #[inline(always)]
    pub(super) fn plain_ring(self, hints: Hints<'g>, split: Split) -> Option<Ring<'g>> {
        let (ring, len) = self.ring_parts()?;
        // SAFETY: the ring lives for `'g`, and has this many words, which is at least one.
        unsafe {
            let (RingHeader { base, floor }, words) = (&*ring, RingBlock::items(ring, 0, len));
            Some(Ring {
                places: Places::new(words),
                hints,
                frame: Frame::on_heap(*base, split, 0),
                floor: *floor,
            })
        }
    }

    /// The number of its words on the heap.
    #[inline]
    pub(crate) fn len(self) -> usize {
        let of_node = || self.node().map_or(0, |node| node.len as usize);
        self.ring_parts().map_or_else(of_node, |(_, len)| len)
    }

    /// Starts loading a plain ring's header and the places that the hints name.
    #[inline(always)]
    pub(super) fn prefetch_ring(self, hints: Hints<'_>) {
        if let Some((ring, _)) = self.ring_parts() {
            prefetch(ring);
            prefetch(ring.wrapping_byte_add(RingBlock::bytes(hints.head() + 1)));
            prefetch(ring.wrapping_byte_add(RingBlock::bytes(hints.tail())));
        }
    }

    /// The memory that it takes on the heap, apart from what a custom state points to.
    #[inline(always)]
    pub(crate) fn bytes(self) -> usize {
        self.allocation().map_or(0, |(_, _, bytes)| bytes)
    }

    /// Returns its [`bytes`](Self::bytes).
    ///
    /// # Safety
    ///
    /// This thread has unlinked the word from its slot.
    #[inline(always)]
    pub(super) unsafe fn retire(self, guard: &Guard) -> usize {
        self.allocation().map_or(0, |(pointer, free, bytes)| {
            // SAFETY: only threads that are pinned now can have found it.
            unsafe { guard.retire(pointer, free, bytes) };
            bytes
        })
    }

    /// # Safety
    ///
    /// Nothing uses the word any more.
    #[inline(always)]
    pub(super) unsafe fn destroy(self) {
        if let Some((pointer, free, bytes)) = self.allocation() {
            // SAFETY: as the caller promises.
            unsafe { free(pointer, bytes) }
        }
    }

    #[inline(always)]
    fn ring_parts(self) -> Option<(*mut RingHeader, usize)> {
        let (address, length) = (
            (self.0 % (1 << ADDRESS_BITS)) & !LOW_MASK,
            self.0 >> ADDRESS_BITS,
        );
        let len = ((length >> EXPONENT_BITS) as u32) << (length % (1 << EXPONENT_BITS));
        let ring = with_exposed_provenance_mut(address as usize);
        (self.form() == Form::Ring).then_some((ring, len as usize))
    }

    #[inline(always)]
    fn allocation(self) -> Option<Allocation> {
        if let Some((ring, len)) = self.ring_parts() {
            return Some((ring.cast(), free_ring, ring_bytes(len)));
        }
        let node = self.node()?;
        Some((node.0.cast(), free_node, node.bytes()))
    }
}

/// What a plain ring of `len` places counts for.
#[inline(always)]
fn ring_bytes(len: usize) -> usize {
    RingBlock::bytes(len) + MALLOC_BYTES
}

/// # Safety
///
/// Nothing uses the ring, and `bytes` are its [`ring_bytes`].
unsafe fn free_ring(ring: *mut (), bytes: usize) {
    let len = (bytes - ring_bytes(0)) / size_of::<AtomicU64>();
    // SAFETY: as the caller promises.
    unsafe { RingBlock::free(ring.cast(), len, Pages::Keep) }
}

/// # Safety
///
/// Nothing uses the node.
unsafe fn free_node(node: *mut (), _: usize) {
    // Any call may free any key's node, even in the middle of a rebuild. So a custom state that
    // panics when it is dropped must not unwind into the caller.
    let _ = catch_unwind(|| {
        let node = node.cast::<NodeHeader>();
        // SAFETY: as the caller promises, and it was allocated with this length.
        unsafe { NodeBlock::free(node, (*node).len as usize, Pages::Keep) }
    });
}

/// A node that lives for `'g`.
#[derive(Clone, Copy)]
pub(crate) struct Node<'g>(*mut NodeHeader, PhantomData<&'g NodeHeader>);

impl<'g> Node<'g> {
    #[inline(always)]
    pub(crate) fn header(self) -> &'g NodeHeader {
        // SAFETY: the node lives for `'g`.
        unsafe { &*self.0 }
    }

    /// The word of a counter.
    #[inline(always)]
    pub(crate) fn word(self) -> Word<'g> {
        Word::on_heap(&self.words()[0], self.frame())
    }

    /// The ring of a log.
    #[inline(always)]
    pub(crate) fn ring(self) -> Ring<'g> {
        let (atomic, words) = (&self.header().hints, self.words());
        let seen = atomic.load(Relaxed);
        assert!(!words.is_empty(), "only a log's node is read as a ring");
        // SAFETY: as just checked.
        let places = unsafe { Places::new(words) };
        Ring {
            places,
            hints: Hints { atomic, seen },
            frame: self.frame(),
            floor: self.floor,
        }
    }

    #[inline(always)]
    fn words(self) -> &'g [AtomicU64] {
        // SAFETY: the node was allocated with this many words.
        unsafe { NodeBlock::items(self.0, 0, self.len as usize) }
    }

    #[inline(always)]
    fn frame(self) -> Frame {
        let split = Split::above(self.split_bits.into());
        Frame::on_heap(self.base, split, self.dropped_bits.into())
    }

    fn bytes(self) -> usize {
        let custom = self.custom.as_deref();
        let parts = [
            Some(NodeBlock::bytes(self.len as usize)),
            custom.map(|state| size_of_val(state) + MALLOC_BYTES),
            (self.refunds.as_ref()).map(|list| list.bytes() + MALLOC_BYTES),
            self.lineage.as_ref().map(|_| Lineage::BYTES),
        ];
        parts
            .into_iter()
            .flatten()
            .map(|bytes| bytes + MALLOC_BYTES)
            .sum()
    }
}

impl Deref for Node<'_> {
    type Target = NodeHeader;

    #[inline(always)]
    fn deref(&self) -> &NodeHeader {
        self.header()
    }
}
