//! Where a key's state lives. The store's only `unsafe` code is here.
//!
//! A cell has one pointer, its *home*, in one of two forms:
//!
//! - With the `INLINE` bit, it is an `Arc<Rules>`, and the state is in the cell's own words.
//!   A key starts like this, and stays so until its state is first rewritten.
//! - Without, it is a [`Node`] on the heap, followed by the state's words.
//!
//! It becomes null when the key is removed, and that is final.
//!
//! # Safety rules
//!
//! - The home owns its target. Whoever swaps it out retires the old one through the guard of the
//!   cell's table; dropping the cell frees one that is left.
//! - A home is read only through a [`Held`], which pairs the cell with that guard, so the target
//!   outlives any [`View`] of it and its address cannot be reused under a pending swap.
//! - A node is complete before the `Release` swap that publishes it, which pairs with the
//!   `Acquire` load in `Held::home`. After that only its atomics change.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{array, ptr, slice};

use super::frame::Frame;
use super::image::{Extra, Image};
use super::ring;
use super::rules::Rules;
use crate::sync::{AtomicPtr, AtomicU64, Held, Reclaim};

const INLINE: usize = 1;

const INLINE_WORDS: usize = 2;

/// A ring this large is freed at once, not with the shard's next batch.
const LARGE_RING: usize = 1_024;

pub(crate) struct Cell {
    home: AtomicPtr<()>,
    base: u64,
    words: [AtomicU64; INLINE_WORDS],
}

struct Node {
    rules: Arc<Rules>,
    extra: Option<Box<Extra>>,
    base: u64,
    floor: u64,
    hints: AtomicU64,
    value_bits: u32,
    len: u32,
}

// The home's raw pointer hides these from the compiler's own check.
const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Node>();
};

/// The address of the rules that a key probably has. It is aligned, but may dangle.
#[derive(Clone, Copy)]
pub(crate) struct RulesGuess(pub(super) usize);

/// A key's state, wherever it lives.
pub(super) struct View<'g> {
    home: *mut (),
    /// Not counted: the home's own count keeps them alive.
    rules: ManuallyDrop<Arc<Rules>>,
    pub(super) frame: Frame,
    pub(super) floor: u64,
    pub(super) words: &'g [AtomicU64],
    pub(super) hints: Option<&'g AtomicU64>,
    pub(super) extra: Option<&'g Extra>,
}

impl View<'_> {
    #[inline(always)]
    pub(super) fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }
}

impl Cell {
    #[inline]
    pub(super) fn new(image: Image) -> Self {
        let fits = image.extra.is_none()
            && image.words.len() < INLINE_WORDS
            && image.floor == image.frame.base
            && image.frame.value_bits == image.rules.value_bits;
        Self {
            base: image.frame.base,
            words: array::from_fn(|index| AtomicU64::new(image.word(index))),
            home: AtomicPtr::new(if fits {
                let rules = Arc::into_raw(image.rules).cast_mut().cast::<()>();
                rules.map_addr(|address| address | INLINE)
            } else {
                Node::allocate(image)
            }),
        }
    }
}

impl<'g> Held<'g, Cell> {
    /// The present state, or `None` if the key has been removed.
    #[inline(always)]
    pub(super) fn view(self) -> Option<View<'g>> {
        self.view_of(self.home())
    }

    /// As [`view`](Self::view). If the guess is right, the processor can work on the rules
    /// while it still waits for the cell.
    #[inline(always)]
    pub(super) fn view_guessing(self, guess: RulesGuess) -> Option<View<'g>> {
        // Opaque, or the compiler would go back to the cell's own copy of the address.
        let address = black_box(guess.0);
        let home = self.home();
        if home.expose_provenance() != guess.0 | INLINE {
            return self.view_of(home);
        }
        // SAFETY: this is the address in an inline home, whose provenance was just exposed.
        Some(unsafe { self.inline_view(home, ptr::with_exposed_provenance(address)) })
    }

    /// Starts loading the state, which may lie a cache line past the key that a lookup read.
    #[inline(always)]
    pub(crate) fn warm(self) {
        black_box(self.value().base);
    }

    #[inline(always)]
    fn home(self) -> *mut () {
        self.protect(&self.value().home, Acquire)
    }

    /// # Safety
    ///
    /// `home` is this cell's, in the inline form, and `rules` is its target.
    #[inline(always)]
    unsafe fn inline_view(self, home: *mut (), rules: *const Rules) -> View<'g> {
        let cell = self.value();
        // SAFETY: this form came from `Arc::into_raw`, and the copy is never dropped.
        let rules = ManuallyDrop::new(unsafe { Arc::from_raw(rules) });
        View {
            home,
            frame: Frame {
                base: cell.base,
                value_bits: rules.value_bits,
            },
            rules,
            floor: cell.base,
            words: &cell.words,
            hints: None,
            extra: None,
        }
    }

    /// `home` was loaded from this cell, under this guard.
    #[inline(always)]
    fn view_of(self, home: *mut ()) -> Option<View<'g>> {
        match home.addr() & INLINE {
            // SAFETY: the home is in the inline form, and this is its target.
            INLINE => Some(unsafe { self.inline_view(home, home.byte_sub(INLINE).cast()) }),
            _ if home.is_null() => None,
            _ => {
                // SAFETY: this form came from `Node::allocate`, and the guard keeps it alive.
                let (node, words) = unsafe { Node::parts(home.cast()) };
                Some(View {
                    home,
                    // SAFETY: the copy is never dropped.
                    rules: ManuallyDrop::new(unsafe { ptr::read(&node.rules) }),
                    frame: Frame {
                        base: node.base,
                        value_bits: node.value_bits,
                    },
                    floor: node.floor,
                    words,
                    hints: Some(&node.hints),
                    extra: node.extra.as_deref(),
                })
            }
        }
    }

    /// Replaces the state that `old` shows. False if something else replaced it first.
    pub(super) fn publish(self, old: &View<'g>, image: Image) -> bool {
        let node = Node::allocate(image);
        let is_published = self.swap_home(old, node);
        if !is_published {
            // SAFETY: the node was never shared.
            unsafe { Cell::reclaim(node) };
        }
        is_published
    }

    /// Ends the cell's life with the state that `old` shows. False if that has been replaced.
    pub(super) fn mark_gone(self, old: &View<'g>) -> bool {
        self.swap_home(old, ptr::null_mut())
    }

    fn swap_home(self, old: &View<'g>, new: *mut ()) -> bool {
        if !self.replace(&self.value().home, old.home, new, Release) {
            return false;
        }
        // SAFETY: this thread's swap made the old home unreachable.
        unsafe { self.retire(old.home) };
        if old.words.len() >= LARGE_RING {
            self.flush();
        }
        true
    }
}

impl Reclaim for Cell {
    unsafe fn reclaim(home: *mut ()) {
        let target = home.map_addr(|address| address & !INLINE);
        if home.addr() & INLINE != 0 {
            // SAFETY: this form came from `Arc::into_raw`, and the caller gives up its count.
            drop(unsafe { Arc::from_raw(target.cast::<Rules>()) });
            return;
        }
        let node = target.cast::<Node>();
        // SAFETY: this form came from `Node::allocate`, with this layout, and nothing uses it.
        unsafe {
            let len = (*node).len as usize;
            ptr::slice_from_raw_parts_mut(Node::first_word(node), len).drop_in_place();
            node.drop_in_place();
            alloc::dealloc(node.cast(), Node::layout(len));
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        let home = self.home.load(Relaxed);
        if !home.is_null() {
            // SAFETY: the cell owns its home, and no view outlives the cell's guard.
            unsafe { Self::reclaim(home) }
        }
    }
}

impl Node {
    /// One allocation for the node and its words, so that reaching them is one cache miss.
    fn allocate(image: Image) -> *mut () {
        let layout = Self::layout(image.len);
        // SAFETY: the layout is not empty.
        let node = unsafe { alloc::alloc(layout) }.cast::<Self>();
        if node.is_null() {
            alloc::handle_alloc_error(layout);
        }
        let (head, tail) = (
            image.words.len().saturating_sub(1),
            image.len.saturating_sub(1),
        );
        // SAFETY: the allocation has room for a node and `len` words after it.
        unsafe {
            for index in 0..image.len {
                (Self::first_word(node).add(index)).write(AtomicU64::new(image.word(index)));
            }
            node.write(Self {
                rules: image.rules,
                extra: image.extra,
                base: image.frame.base,
                floor: image.floor,
                hints: AtomicU64::new(ring::hints(head, tail)),
                value_bits: image.frame.value_bits,
                // A log has at most 2^30 distinct milliseconds, so its ring is under 2^32.
                len: image.len as u32,
            });
        }
        node.cast()
    }

    /// # Safety
    ///
    /// `node` came from [`Node::allocate`] and lives for `'g`.
    #[inline(always)]
    unsafe fn parts<'g>(node: *mut Self) -> (&'g Self, &'g [AtomicU64]) {
        // SAFETY: `allocate` wrote the node and `len` words after it.
        unsafe {
            let words = slice::from_raw_parts(Self::first_word(node), (*node).len as usize);
            (&*node, words)
        }
    }

    /// A node contains such a word, so what follows it is aligned for one.
    #[inline(always)]
    fn first_word(node: *mut Self) -> *mut AtomicU64 {
        node.wrapping_add(1).cast()
    }

    fn layout(len: usize) -> Layout {
        let words = Layout::array::<AtomicU64>(len);
        match words.and_then(|words| Layout::new::<Self>().extend(words)) {
            Ok((layout, _)) => layout,
            Err(_) => alloc::handle_alloc_error(Layout::new::<Self>()),
        }
    }
}
