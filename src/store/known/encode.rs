//! Lays a [`Usage`] out as a state word, with a ring or a node if it needs one.

use std::iter;
use std::sync::Arc;

use crate::store::state::lockout::Lockout;
use crate::store::state::rules::{Algorithm, Rules};
use crate::store::state::usage::{State, Usage};
use crate::store::tables::entry::View;
use crate::store::tables::node::{NewState, NodeHeader, RingHeader};
use crate::store::tables::segment::Segment;
use crate::store::tables::slot::{Form, Tag};
use crate::store::words::frame::{Frame, HEAP_LOW_BITS, RANK_BITS, Split};
use crate::store::words::hints;
use crate::store::words::refunds::Refunds;
use crate::store::words::ring::{self, FIRST_TOTAL};
use crate::store::words::word::tally_value;
use crate::strategies::bit_width;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{MILLI, TICK_BITS};
use crate::sync::AtomicU64;

/// The slot that a state is made for.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    /// The rules of the slot's segment.
    rules: &'a Arc<Rules>,
    base: u64,
    /// The slot's present form. A slot never goes back to an earlier one.
    pub(crate) form: Form,
    /// The places of the ring that the key has now, or 0.
    pub(crate) places: usize,
    /// Whether the byte budget has room. If not, a log gets no list of refunds.
    pub(crate) has_spare_bytes: bool,
}

impl<'a> Destination<'a> {
    /// An empty slot in a segment.
    #[inline(always)]
    pub(crate) fn new_slot(segment: Segment<'a>, usage: &Usage<'_>) -> Self {
        Self {
            rules: segment.rules(),
            base: segment.base().unwrap_or(usage.floor_millis()),
            form: Form::Inline,
            places: 0,
            has_spare_bytes: true,
        }
    }

    /// The slot of the state in view.
    #[inline(always)]
    pub(crate) fn replacing(view: View<'a>) -> Self {
        Self {
            rules: view.entry.segment.rules(),
            base: view.entry.tag.base(),
            form: view.form(),
            places: view.state.len(),
            has_spare_bytes: true,
        }
    }
}

/// A state that no other thread has seen.
pub(crate) struct Encoded {
    pub(crate) state: NewState,
    /// For a plain ring.
    pub(crate) hints: Option<u64>,
    base: u64,
}

impl Encoded {
    #[inline(always)]
    pub(crate) fn new(usage: &Usage<'_>, slot: Destination<'_>) -> Self {
        let is_plain =
            may_be_plain(usage) && Arc::ptr_eq(usage.rules, slot.rules) && slot.form < Form::Node;
        let inline = || inline(usage, slot.base).filter(|_| is_plain && slot.form == Form::Inline);
        let (state, hints) = match (inline(), &usage.state) {
            (Some(word), _) => (NewState::inline(word, usage.timeline), None),
            (None, State::Log(log)) => with_ring(usage, log, slot, is_plain),
            (None, _) => (without_ring(usage), None),
        };
        let base = slot.base;
        Self { state, hints, base }
    }

    /// The tag for a new slot.
    #[inline(always)]
    pub(crate) fn tag(&self, shape: u8) -> Tag {
        let tag = Tag::new(shape, self.base);
        self.hints.map_or(tag, |hints| tag.with_hints(hints))
    }
}

#[inline(always)]
fn may_be_plain(usage: &Usage<'_>) -> bool {
    usage.rules.allows_plain && usage.lineage.is_none() && usage.lockout == Lockout::NONE
}

#[inline(always)]
fn inline(usage: &Usage<'_>, base: u64) -> Option<u64> {
    let (algorithm, split) = (&usage.rules.algorithm, usage.rules.slot_split);
    match &usage.state {
        State::Tally(tally) => {
            let value = tally_value(*tally, algorithm.counter()?.fraction_bits());
            Frame::in_slot(base, split).pack(tally.at.millis, value)
        }
        State::Log(log) if log.entries().len() <= 1 && !log.is_rounded => {
            // An inline word has only one time, so the entry's time must also be the log's floor.
            let cost = match log.entries().next() {
                Some(entry) => (entry.at == log.floor()).then_some(entry.total)?,
                None => 0,
            };
            Frame::in_slot(base << TICK_BITS, split).pack(log.floor(), cost)
        }
        _ => None,
    }
}

/// A node's header, for a state with `len` words in this frame. `is_too_wide` says that the state
/// needs another frame than its rules have.
fn header(usage: &Usage<'_>, frame: Frame, len: usize, is_too_wide: bool) -> NodeHeader {
    let (rules, floor) = (usage.rules, usage.floor_millis());
    NodeHeader {
        rules: Arc::clone(rules),
        lineage: usage.lineage.clone(),
        lockout: usage.lockout,
        custom: None,
        refunds: None,
        may_fit_at: match is_too_wide && rules.allows_plain {
            true => floor + rules.window_millis() + 1,
            false => u64::MAX,
        },
        base: frame.base,
        floor,
        hints: AtomicU64::new(0),
        len: len as u32,
        split_bits: frame.split.bits() as u8,
        dropped_bits: frame.dropped_bits as u8,
        is_rounded: false,
        is_temporary: may_be_plain(usage) && !is_too_wide,
    }
}

/// The node of a counter, a custom state or an exemption.
fn without_ring(usage: &Usage<'_>) -> NewState {
    let rules = usage.rules;
    let value = match (&usage.state, rules.algorithm.counter()) {
        (State::Tally(tally), Some(counter)) => Some(tally_value(*tally, counter.fraction_bits())),
        _ => None,
    };
    // An overdraft, or debt from an earlier policy, may need a wider value than any slot has.
    let bits = rules.value_bits.max(bit_width(value.unwrap_or(0)));
    let frame = Frame::on_heap(usage.floor_millis(), Split::above(bits + HEAP_LOW_BITS), 0);
    let word = value.and_then(|value| frame.pack(frame.base, value));
    let mut header = header(usage, frame, word.iter().len(), bits > rules.value_bits);
    if let State::Custom(custom) = &usage.state {
        header.custom = custom.state.as_deref().cloned();
    }
    NewState::node(header, word.into_iter(), usage.timeline)
}

/// A log as a plain ring with its hints, or as a node.
#[inline]
fn with_ring(
    usage: &Usage<'_>,
    log: &Log,
    slot: Destination<'_>,
    is_plain: bool,
) -> (NewState, Option<u64>) {
    let (rules, entries) = (usage.rules, log.entries().len());
    let (frame, floor, is_rounded) = ring_frame(log, rules);
    let len = ring::len_for(entries, slot.places, rules.envelope.capacity);
    let words = || {
        let words = (log.entries()).map(|entry| frame.pack(entry.at, FIRST_TOTAL + entry.total));
        iter::once(ring::START).chain(words.map(Option::unwrap_or_default))
    };
    let hints = hints::pack(entries, 0);
    let mut is_too_wide =
        is_rounded || frame.dropped_bits != 0 || frame.split.bits() != rules.ring_split.bits();
    if is_plain && !is_too_wide {
        let base = frame.base;
        match NewState::plain_ring(RingHeader { base, floor }, len, words(), usage.timeline) {
            Some(state) => return (state, Some(hints)),
            None => is_too_wide = true,
        }
    }
    let has_refunds = (usage.lineage.as_ref()).is_some_and(|lineage| lineage.has_refunds);
    let header = NodeHeader {
        floor,
        is_rounded,
        hints: AtomicU64::new(hints),
        refunds: (has_refunds && slot.has_spare_bytes).then(|| Box::new(Refunds::for_ring_of(len))),
        ..header(usage, frame, len, is_too_wide)
    };
    (NewState::node(header, words(), usage.timeline), None)
}

/// A frame in which the times and totals of all the entries fit. Also gives the floor in it, and
/// whether it rounds any time.
#[inline]
fn ring_frame(log: &Log, rules: &Rules) -> (Frame, u64, bool) {
    let mut frame = Frame::on_heap(log.floor(), rules.ring_split, rules.dropped_bits);
    if let Some((oldest, newest)) = log.entries().next().zip(log.entries().next_back()) {
        // Entries from an earlier policy may need another split between time bits and total bits.
        // With times in whole milliseconds some split always fits, because the entries all counted
        // at once under a valid policy.
        let total_bits = bit_width(FIRST_TOTAL + newest.total);
        if bit_width(newest.at - oldest.at) + total_bits > RANK_BITS {
            frame.dropped_bits = TICK_BITS;
        }
        let span = (newest.at >> frame.dropped_bits) - (oldest.at >> frame.dropped_bits);
        let bits = frame.split.bits().min(u64::BITS - bit_width(span));
        (frame.base, frame.split) = (
            oldest.at,
            Split::above(bits.max(total_bits + HEAP_LOW_BITS)),
        );
    }
    let (mut floor, mut is_rounded) = (log.floor(), log.is_rounded);
    if frame.dropped_bits != 0 {
        is_rounded |= log.entries().any(|entry| entry.at % MILLI != 0);
        (frame.base, floor) = (frame.base - frame.base % MILLI, floor - floor % MILLI);
    }
    (frame, floor, is_rounded)
}

/// A base with which counters at these times fit one frame and have time left to run, if there is such
/// a base. It is a round number, so that neighbouring segments mostly get the same base.
pub(crate) fn shared_base(rules: &Rules, earliest: u64, latest: u64) -> Option<u64> {
    let is_counter = !matches!(rules.algorithm, Algorithm::SlidingLog(_)) && rules.allows_plain;
    let eighth = 1 << (u64::BITS - rules.slot_split.bits() - 3);
    let base = earliest - earliest % eighth;
    (is_counter && latest - base < 7 * eighth).then_some(base)
}
