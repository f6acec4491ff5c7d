//! A key that a lookup has found, and its state as of one load of its state word.
//!
//! # Safety rules
//!
//! - A state word owns the node that it points to. Whoever swaps the word retires that node, unless
//!   it moves on to the key's next slot. Dropping the table frees those that are left.
//! - An entry lives no longer than the guard under which it was found, so a node outlives any view
//!   of it, and its address cannot be reused under a pending swap.
//! - A node is complete before the `Release` write that publishes it, which pairs with the
//!   `Acquire` load of the state word here.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::budget::Budget;
use super::encode::{Destination, Encoded};
use super::frame::Frame;
use super::lockout::Lockout;
use super::node::{Node, Own};
use super::rules::{Algorithm, Rules};
use super::segment::Segment;
use super::slot::{self, Form, Forward, Slot, Tag};
use super::usage::{State, Usage};
use super::word::Word;
use crate::strategies::custom::CustomState;
use crate::strategies::sliding_log::TICK_BITS;
use crate::sync::Guard;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'g> {
    pub(super) segment: Segment<'g>,
    pub(super) slot: Slot<'g>,
    /// The slot's tag when the lookup found it.
    pub(super) tag: Tag,
}

#[derive(Clone, Copy)]
pub(super) struct View<'g> {
    pub(super) entry: Entry<'g>,
    /// The slot's state word when this view was taken.
    state: u64,
}

impl<'g> Entry<'g> {
    /// Each key of a segment with the index of its slot, going once around from `start`. The caller
    /// must hold the shard's lock.
    #[inline(always)]
    pub(super) fn all(segment: Segment<'g>, start: usize) -> impl Iterator<Item = (usize, Self)> {
        (start..start + segment.slots()).filter_map(move |index| {
            let slot = segment.slot(index);
            let tag = slot.tag();
            tag.has_key()
                .then_some((index, Self { segment, slot, tag }))
        })
    }

    /// Starts loading the key's node, if it has one.
    #[inline(always)]
    pub(crate) fn prefetch_node(&self) {
        if let Some(node) = self.load().node() {
            node.prefetch();
        }
    }

    /// The state in this very slot. The key may have been moved or removed since the lookup.
    #[inline(always)]
    pub(super) fn load(self) -> View<'g> {
        let state = self.slot.state().load(Acquire);
        View { entry: self, state }
    }

    /// The key's present state, wherever it has moved. `None` if it has been removed.
    #[inline(always)]
    pub(super) fn view(self) -> Option<View<'g>> {
        let mut view = self.load();
        while view.form() == Form::Gone {
            let Forward { half, index } = Forward::of(view.state)?;
            // SAFETY: the load has just found the key forwarded to that half.
            let segment = unsafe { view.entry.segment.successor(half) };
            let slot = segment.slot(index);
            let tag = slot.tag();
            view = Self { segment, slot, tag }.load();
        }
        Some(view)
    }
}

impl<'g> View<'g> {
    #[inline(always)]
    pub(super) fn form(self) -> Form {
        Form::of(self.state)
    }

    pub(super) fn state(self) -> u64 {
        self.state
    }

    #[inline(always)]
    pub(super) fn node(self) -> Option<Node<'g>> {
        let has_node = matches!(self.form(), Form::Ring | Form::Own);
        // SAFETY: these forms hold a node's address, and the entry's guard keeps the node alive.
        has_node.then(|| unsafe { Node::from_address(slot::address(self.state)) })
    }

    #[inline(always)]
    pub(super) fn own(self) -> Option<&'g Own> {
        self.node().filter(|_| self.form() == Form::Own)?.own()
    }

    /// The rules that the state was written under.
    #[inline(always)]
    pub(super) fn rules(self) -> &'g Arc<Rules> {
        (self.own()).map_or(self.entry.segment.rules(), |own| &own.rules)
    }

    #[inline(always)]
    pub(super) fn lockout(self) -> Lockout {
        self.own().map_or(Lockout::NONE, |own| own.lockout)
    }

    /// An inline state, whose times count from `base`.
    #[inline(always)]
    pub(super) fn inline_word(self, base: u64, rules: &Rules) -> Word<'g> {
        Word {
            atomic: self.entry.slot.state(),
            seen: self.state,
            frame: Frame::new(base, rules.value_bits),
        }
    }

    /// The word of a counter.
    #[inline(always)]
    pub(super) fn counter_word(self) -> Word<'g> {
        match self.node() {
            Some(node) => Word {
                atomic: &node.words()[0],
                seen: node.words()[0].load(Relaxed),
                frame: node.frame(),
            },
            None => self.inline_word(self.entry.tag.base(), self.rules()),
        }
    }

    /// A copy of the state, under the rules that it was written under.
    #[inline(always)]
    pub(super) fn read(self) -> Usage<'g> {
        let rules = self.rules();
        let state = match (&rules.algorithm, self.node()) {
            (Algorithm::FixedWindow(counter), _) => {
                State::Tally(self.counter_word().tally(counter))
            }
            (Algorithm::TokenBucket(counter), _) => {
                State::Tally(self.counter_word().tally(counter))
            }
            (Algorithm::Calendar(counter), _) => {
                State::Tally(self.counter_word().tally(&**counter))
            }
            (Algorithm::SlidingLog(_), None) => {
                State::Log((self.inline_word(self.entry.tag.base() << TICK_BITS, rules)).log())
            }
            (Algorithm::SlidingLog(log), Some(node)) => {
                let log = log.padded_if(node.is_rounded());
                let mut copy = match node.refunds() {
                    Some(refunds) => refunds.read(node.ring(), &log),
                    None => node.ring().read(&log),
                };
                copy.is_rounded = node.is_rounded();
                State::Log(copy)
            }
            (Algorithm::Custom(_), node) => State::Custom(CustomState {
                floor: node.map_or(0, Node::floor),
                state: (self.own()).and_then(|own| own.custom.as_ref().map(Cow::Borrowed)),
            }),
            (Algorithm::Exempt, _) => State::Exempt,
        };
        Usage {
            rules,
            state,
            lineage: self.own().and_then(|own| own.lineage),
            lockout: self.lockout(),
            timeline: self.entry.tag.timeline(),
        }
    }

    /// Makes sure that the state cannot change unless the state word does.
    #[inline(always)]
    pub(super) fn seal(self) {
        match (self.node(), &self.rules().algorithm) {
            (Some(node), Algorithm::SlidingLog(_)) => {
                node.ring().seal();
                node.refunds().inspect(|refunds| refunds.seal());
            }
            (Some(_), algorithm) if algorithm.counter().is_some() => {
                self.counter_word().seal();
            }
            _ => {}
        }
    }

    /// Describes this slot, so that a replacement for the state in view can be encoded for it.
    pub(super) fn destination(self) -> Destination<'g> {
        Destination {
            rules: self.entry.segment.rules(),
            base: self.entry.tag.base(),
            form: self.form(),
        }
    }

    /// Replaces a sealed state. False if something else replaced it first.
    pub(super) fn replace(self, new: Encoded, budget: &Budget, guard: &Guard) -> bool {
        let (word, bytes) = (new.word(), new.bytes());
        let Some(freed) = self.swap_and_retire(word, guard) else {
            return false;
        };
        new.leak();
        budget.resize(freed, bytes);
        true
    }

    /// Swaps a sealed state for `word` and retires the old state's node, which `word` must not
    /// point to. Returns that node's size in bytes, or `None` if another thread replaced the state
    /// first.
    #[inline(always)]
    pub(super) fn swap_and_retire(self, word: u64, guard: &Guard) -> Option<usize> {
        self.swap(word).then(|| {
            self.node().map_or(0, |node| {
                // SAFETY: this thread's swap unlinked the node.
                unsafe { node.retire(guard) };
                node.bytes()
            })
        })
    }

    /// Swaps the state word, if it has not changed, and leaves its node alone.
    #[inline(always)]
    pub(super) fn swap(self, word: u64) -> bool {
        let state = self.entry.slot.state();
        (state.compare_exchange(self.state, word, AcqRel, Relaxed)).is_ok()
    }
}
