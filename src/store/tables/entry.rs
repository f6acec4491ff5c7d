//! A key that a lookup has found, and its state as of one load of its state word.
//!
//! # Safety rules
//!
//! - A state word owns the ring or node that it points to. Whoever swaps the word retires that,
//!   unless it moves on to the key's next slot. Dropping the table frees those that are left.
//! - An entry lives no longer than the guard under which it was found, so a node outlives any view
//!   of it, and its address cannot be reused under a pending swap.
//! - A node is complete before the `Release` write that publishes it, which pairs with the
//!   `Acquire` load of the state word here.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::key::{HashedKey, KeyHasher};
use super::node::{Node, StateWord};
use super::segment::Segment;
use super::slot::{self, Form, Forward, LOW_MASK, Slot, Tag};
use crate::store::state::judge::{Judge, with_counter};
use crate::store::state::lineage::Lineage;
use crate::store::state::lockout::Lockout;
use crate::store::state::rules::{Algorithm, Rules};
use crate::store::state::timeline::Timeline;
use crate::store::state::usage::{State, Usage};
use crate::store::words::frame::Frame;
use crate::store::words::hints::Hints;
use crate::store::words::ring::Ring;
use crate::store::words::word::Word;
use crate::strategies::custom::CustomState;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{SlidingLog, TICK_BITS};
use crate::sync::Guard;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'g> {
    pub(crate) segment: Segment<'g>,
    pub(crate) slot: Slot<'g>,
    /// The slot's tag when the lookup found it. A bare slot has its segment's.
    pub(crate) tag: Tag,
}

#[derive(Clone, Copy)]
pub(crate) struct View<'g> {
    pub(crate) entry: Entry<'g>,
    /// The slot's state word when this view was taken.
    pub(crate) state: StateWord<'g>,
}

impl<'g> Entry<'g> {
    /// `tag` is the slot's, if it has one.
    #[inline(always)]
    pub(super) fn new(segment: Segment<'g>, slot: Slot<'g>, tag: Option<Tag>) -> Self {
        let tag = tag.unwrap_or_else(|| segment.bare_tag());
        Self { segment, slot, tag }
    }

    /// Each key of a segment with the index of its slot, going once around from `start`. The caller
    /// must hold the shard's lock.
    #[inline(always)]
    pub(crate) fn all(segment: Segment<'g>, start: usize) -> impl Iterator<Item = (usize, Self)> {
        let width = segment.width();
        (start..start + segment.slots()).filter_map(move |index| {
            let slot = segment.slot(index);
            let has_key = !slot.is_empty(width) && !slot.is_removed();
            has_key.then(|| (index, Self::new(segment, slot, slot.tag())))
        })
    }

    /// The same entry, with the slot's tag as it is now.
    #[inline(always)]
    pub(crate) fn with_fresh_tag(self) -> Self {
        Self::new(self.segment, self.slot, self.slot.tag())
    }

    /// `shard` is the one that holds the entry.
    #[inline(always)]
    pub(crate) fn key(self, shard: usize, hasher: &KeyHasher) -> HashedKey {
        let word = |index| self.slot.key_word(index);
        hasher.of_stored(self.tag.shape(), self.segment.width(), shard, word)
    }

    /// Starts loading the key's plain ring, if it has one.
    #[inline(always)]
    pub(crate) fn prefetch_ring(&self) {
        if let Some(atomic) = self.slot.tag_word() {
            let seen = self.tag.0;
            self.load().state.prefetch_ring(Hints { atomic, seen });
        }
    }

    /// The state in this very slot. The key may have been moved or removed since the lookup.
    #[inline(always)]
    pub(crate) fn load(self) -> View<'g> {
        // SAFETY: the entry's guard keeps alive whatever the slot points to.
        let state = unsafe { StateWord::new(self.slot.state().load(Acquire)) };
        View { entry: self, state }
    }

    /// The key's present state, wherever it has moved. `None` if it has been removed.
    #[inline(always)]
    pub(crate) fn view(self) -> Option<View<'g>> {
        let mut view = self.load();
        while view.form() == Form::Gone {
            let Forward { half, index } = Forward::of(view.state.bits())?;
            // SAFETY: the load has just found the key forwarded to that half.
            let segment = unsafe { view.entry.segment.successor(half) };
            let slot = segment.slot(index);
            view = Self::new(segment, slot, slot.tag()).load();
        }
        Some(view)
    }
}

impl<'g> View<'g> {
    #[inline(always)]
    pub(crate) fn form(self) -> Form {
        self.state.form()
    }

    #[inline(always)]
    pub(crate) fn timeline(self) -> Timeline {
        slot::timeline(self.state.bits())
    }

    #[inline(always)]
    pub(crate) fn node(self) -> Option<Node<'g>> {
        self.state.node()
    }

    /// The rules that the state was written under.
    #[inline(always)]
    pub(crate) fn rules(self) -> &'g Arc<Rules> {
        (self.node()).map_or_else(|| self.entry.segment.rules(), |node| &node.header().rules)
    }

    #[inline(always)]
    pub(crate) fn lockout(self) -> Lockout {
        self.node().map_or(Lockout::NONE, |node| node.lockout)
    }

    #[inline(always)]
    pub(crate) fn lineage(self) -> Option<&'g Lineage> {
        self.node()?.header().lineage.as_ref()
    }

    /// An inline state, whose times count from `base`.
    #[inline(always)]
    pub(crate) fn inline_word(self, base: u64, rules: &Rules) -> Word<'g> {
        Word {
            atomic: self.entry.slot.state(),
            seen: self.state.bits(),
            frame: Frame::in_slot(base, rules.slot_split),
            low_bits: self.state.bits() & LOW_MASK,
            is_sealed: false,
        }
    }

    /// The plain ring, if the state is one, in a segment with these rules.
    #[inline(always)]
    pub(crate) fn plain_ring(self, rules: &Rules) -> Option<Ring<'g>> {
        let hints = Hints {
            atomic: self.entry.slot.tag_word()?,
            seen: rules.deadlines.hints_in(self.entry.tag.0),
        };
        self.state.plain_ring(hints, rules.ring_split)
    }

    /// The ring of a log, plain or in a node. `None` if the log is inline.
    #[inline(always)]
    pub(crate) fn ring(self) -> Option<Ring<'g>> {
        match self.node() {
            Some(node) => Some(node.ring()),
            None => self.plain_ring(self.entry.segment.rules()),
        }
    }

    /// A copy of the state, under the rules that it was written under.
    #[inline(always)]
    pub(crate) fn read(self) -> Usage<'g> {
        let (rules, node) = (self.rules(), self.node().map(Node::header));
        let state = with_counter!(
            Judge::new(rules, None),
            counter => {
                let inline = || self.inline_word(self.entry.tag.base(), rules);
                State::Tally(self.node().map_or_else(inline, Node::word).tally(counter))
            },
            _ => match &rules.algorithm {
                Algorithm::SlidingLog(log) => State::Log(self.read_log(log)),
                Algorithm::Custom(_) => State::Custom(CustomState {
                    floor: node.map_or(0, |node| node.floor),
                    state: node.and_then(|node| node.custom.as_ref().map(Cow::Borrowed)),
                }),
                _ => State::Exempt,
            }
        );
        Usage {
            rules,
            state,
            lineage: self.lineage().cloned(),
            lockout: self.lockout(),
            timeline: self.timeline(),
        }
    }

    #[inline(always)]
    fn read_log(self, log: &SlidingLog) -> Log {
        let Some(ring) = self.ring() else {
            return (self.inline_word(self.entry.tag.base() << TICK_BITS, self.rules())).log();
        };
        let Some(node) = self.node() else {
            return ring.read(log);
        };
        let log = log.padded_if(node.is_rounded);
        let mut copy = match &node.refunds {
            Some(refunds) => refunds.read(ring, &log),
            None => ring.read(&log),
        };
        copy.is_rounded = node.is_rounded;
        copy
    }

    /// Makes sure that the state cannot change unless the state word does.
    #[inline(always)]
    pub(crate) fn seal(self) {
        match (&self.rules().algorithm, self.node()) {
            (Algorithm::SlidingLog(_), node) => {
                self.ring().inspect(|ring| ring.seal());
                let refunds = node.and_then(|node| node.header().refunds.as_ref());
                refunds.inspect(|refunds| refunds.seal());
            }
            (algorithm, Some(node)) if algorithm.counter().is_some() => node.word().seal(),
            _ => {}
        }
    }

    /// Puts the key on a later timeline. False if the state word changed first.
    pub(crate) fn raise_timeline(self, timeline: Timeline) -> bool {
        self.swap(self.state.bits() | self.form().on(timeline))
    }

    /// Points the slot's hints at a plain ring that this thread has just put in it.
    #[inline(always)]
    pub(crate) fn set_hints(self, hints: u64) {
        self.entry.slot.set_tag(self.entry.tag.with_hints(hints));
    }

    /// Swaps a sealed state for `word`, and retires the ring or node of the old state. `word` must not
    /// point to that same ring or node. Returns the bytes retired, or `None` if another thread replaced
    /// the state first.
    #[inline(always)]
    pub(crate) fn swap_and_retire(self, word: u64, guard: &Guard) -> Option<usize> {
        // SAFETY: this thread's swap has unlinked it.
        self.swap(word).then(|| unsafe { self.state.retire(guard) })
    }

    /// Swaps the state word, if it has not changed, and leaves what it points to alone.
    #[inline(always)]
    pub(crate) fn swap(self, word: u64) -> bool {
        let state = self.entry.slot.state();
        (state.compare_exchange(self.state.bits(), word, AcqRel, Relaxed)).is_ok()
    }
}
