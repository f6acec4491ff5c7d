//! A *node* is a key's state on the heap: a log's ring, or any other state that does not fit in its
//! slot.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::block::{Block, Pages};
use super::frame::Frame;
use super::lockout::Lockout;
use super::receipt::Lineage;
use super::refunds::Refunds;
use super::ring::{self, Ring};
use super::rules::Rules;
use crate::model::custom::AnyState;
use crate::sync::{AtomicU64, Guard, prefetch};

/// What an allocator adds to an allocation.
const MALLOC_BYTES: usize = 16;

type NodeBlock = Block<Header, AtomicU64>;

/// The extra data of a key that does not simply follow its segment's rules.
pub(super) struct Own {
    pub(super) rules: Arc<Rules>,
    pub(super) lineage: Option<Lineage>,
    pub(super) lockout: Lockout,
    pub(super) custom: Option<AnyState>,
    /// For a log that has had a refund.
    pub(super) refunds: Option<Box<Refunds>>,
    /// Whether the key needs this node only until its segment is rebuilt under the same rules.
    pub(super) is_temporary: bool,
}

/// Once a node is shared, only the `hints` of its header change.
pub(super) struct Header {
    base: u64,
    floor: u64,
    hints: AtomicU64,
    len: u32,
    value_bits: u8,
    dropped_bits: u8,
    is_rounded: bool,
    own: Option<Box<Own>>,
}

// Nodes are shared as plain addresses, so the compiler cannot see that they cross threads. This
// makes it check that they may.
const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Header>();
};

/// Everything that is needed to make a node, apart from the contents of its words.
pub(super) struct NodeLayout {
    pub(super) frame: Frame,
    /// No request is decided before this time.
    pub(super) floor: u64,
    /// See [`Log::is_rounded`](crate::strategies::log::Log).
    pub(super) is_rounded: bool,
    pub(super) len: usize,
    pub(super) own: Option<Box<Own>>,
}

/// A node that no other thread has seen. Dropping it frees it.
pub(super) struct NewNode(*mut Header);

impl NewNode {
    /// The words that `first_words` leaves out are 0.
    #[inline]
    pub(super) fn new(
        plan: NodeLayout,
        mut first_words: impl ExactSizeIterator<Item = u64>,
    ) -> Self {
        let (head, tail) = (first_words.len(), plan.len);
        let header = Header {
            base: plan.frame.base,
            floor: plan.floor,
            hints: AtomicU64::new(ring::hints(head.saturating_sub(1), tail.saturating_sub(1))),
            // A log has at most 2^30 distinct milliseconds, so its ring is under 2^32.
            len: plan.len as u32,
            value_bits: plan.frame.value_bits as u8,
            dropped_bits: plan.frame.dropped_bits as u8,
            is_rounded: plan.is_rounded,
            own: plan.own,
        };
        let word = |_| AtomicU64::new(first_words.next().unwrap_or(0));
        Self(NodeBlock::allocate(header, plan.len, word))
    }

    #[inline]
    pub(super) fn get(&self) -> Node<'_> {
        Node(self.0, PhantomData)
    }

    /// Gives the node up to the slot that now points to it.
    #[inline]
    pub(super) fn leak(self) {
        let _ = ManuallyDrop::new(self);
    }
}

impl Drop for NewNode {
    fn drop(&mut self) {
        // SAFETY: the node was never shared.
        unsafe { Node::free(self.0.cast()) }
    }
}

/// A node that lives for `'g`.
#[derive(Clone, Copy)]
pub(super) struct Node<'g>(*mut Header, PhantomData<&'g Header>);

impl<'g> Node<'g> {
    /// # Safety
    ///
    /// `address` came from [`address`](Self::address), and that node lives for `'g`.
    #[inline(always)]
    pub(super) unsafe fn from_address(address: u64) -> Self {
        let header = std::ptr::with_exposed_provenance_mut(address as usize);
        Self(header, PhantomData)
    }

    /// A multiple of 8.
    #[inline]
    pub(super) fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    #[inline(always)]
    pub(super) fn own(self) -> Option<&'g Own> {
        self.header().own.as_deref()
    }

    #[inline(always)]
    pub(super) fn words(self) -> &'g [AtomicU64] {
        // SAFETY: the node was allocated with this many words.
        unsafe { NodeBlock::items(self.0, 0, self.header().len as usize) }
    }

    #[inline(always)]
    pub(super) fn frame(self) -> Frame {
        let header = self.header();
        Frame {
            base: header.base,
            value_bits: header.value_bits.into(),
            dropped_bits: header.dropped_bits.into(),
        }
    }

    #[inline(always)]
    pub(super) fn floor(self) -> u64 {
        self.header().floor
    }

    #[inline(always)]
    pub(super) fn is_rounded(self) -> bool {
        self.header().is_rounded
    }

    /// For a node that holds a log.
    #[inline(always)]
    pub(super) fn ring(self) -> Ring<'g> {
        Ring {
            words: self.words(),
            hints: &self.header().hints,
            frame: self.frame(),
            floor: self.floor(),
        }
    }

    #[inline(always)]
    pub(super) fn refunds(self) -> Option<&'g Refunds> {
        self.own()?.refunds.as_deref()
    }

    /// Starts loading the header and the first words.
    #[inline(always)]
    pub(super) fn prefetch(self) {
        prefetch(self.0);
        prefetch(self.0.wrapping_byte_add(64));
        prefetch(self.0.wrapping_byte_add(128));
    }

    /// The memory that it takes, apart from what a custom state points to.
    #[inline]
    pub(super) fn bytes(self) -> usize {
        let own = self.own().map_or(0, |own| {
            let custom = own.custom.as_deref();
            let custom_bytes = custom.map_or(0, |state| size_of_val(state) + 2 * MALLOC_BYTES);
            let refunds = (own.refunds.as_ref()).map_or(0, |list| list.bytes() + 2 * MALLOC_BYTES);
            size_of::<Own>() + MALLOC_BYTES + custom_bytes + refunds
        });
        NodeBlock::bytes(self.words().len()) + MALLOC_BYTES + own
    }

    /// # Safety
    ///
    /// This thread has unlinked the node from its slot.
    pub(super) unsafe fn retire(self, guard: &Guard) {
        // SAFETY: only threads that are pinned now can have found it.
        unsafe { guard.retire(self.0.cast(), Self::free, self.bytes()) }
    }

    /// # Safety
    ///
    /// Nothing uses the node any more.
    pub(super) unsafe fn destroy(self) {
        // SAFETY: as the caller promises.
        unsafe { Self::free(self.0.cast()) }
    }

    unsafe fn free(header: *mut ()) {
        let header = header.cast::<Header>();
        // SAFETY: callers pass a node that nothing uses, and it was allocated with this length.
        unsafe { NodeBlock::free(header, (*header).len as usize, Pages::Keep) }
    }

    #[inline(always)]
    fn header(self) -> &'g Header {
        // SAFETY: the node lives for `'g`.
        unsafe { &*self.0 }
    }
}
