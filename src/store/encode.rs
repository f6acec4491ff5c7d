//! Lays a [`Usage`] out as a state word, with a node if it needs one.

use std::iter;
use std::sync::Arc;

use super::frame::{Frame, RANK_BITS};
use super::lockout::Lockout;
use super::node::{NewNode, NodeLayout, Own};
use super::refunds::Refunds;
use super::ring;
use super::rules::{Algorithm, Rules};
use super::slot::Form;
use super::usage::{State, Usage};
use super::word::tally_value;
use crate::strategies::bit_width;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{MILLI, SlidingLog, TICK_BITS};

/// The slot that a state is made for.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    /// The rules of the slot's segment.
    pub(super) rules: &'a Arc<Rules>,
    pub(super) base: u64,
    /// The slot's present form. A slot never goes back to an earlier one.
    pub(super) form: Form,
}

impl<'a> Destination<'a> {
    /// An empty slot in a segment with these rules.
    #[inline(always)]
    pub(super) fn new_slot(rules: &'a Arc<Rules>, usage: &Usage<'_>) -> Self {
        let oldest = match &usage.state {
            State::Log(log) => log.entries().next().map(|entry| entry.at >> TICK_BITS),
            _ => None,
        };
        Self {
            rules,
            base: oldest.unwrap_or(usage.floor_millis()),
            form: Form::Inline,
        }
    }
}

/// A state that no other thread has seen.
pub(super) enum Encoded {
    Inline(u64),
    Node(NewNode),
}

impl Encoded {
    #[inline(always)]
    pub(super) fn new(usage: &Usage<'_>, slot: Destination<'_>) -> Self {
        let may_be_plain =
            usage.rules.allows_plain && usage.lineage.is_none() && usage.lockout == Lockout::NONE;
        let is_plain =
            may_be_plain && Arc::ptr_eq(usage.rules, slot.rules) && slot.form < Form::Own;
        if is_plain
            && slot.form == Form::Inline
            && let Some(word) = inline(usage, slot.base)
        {
            return Self::Inline(word);
        }
        Self::Node(node(usage, may_be_plain, is_plain))
    }

    /// The state word.
    #[inline(always)]
    pub(super) fn word(&self) -> u64 {
        match self {
            Self::Inline(word) => *word,
            Self::Node(node) => {
                let node = node.get();
                node.address() | node.own().map_or(Form::Ring, |_| Form::Own) as u64
            }
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Inline(_) => 0,
            Self::Node(node) => node.get().bytes(),
        }
    }

    /// Gives the node, if there is one, to the slot that now holds the [`word`](Self::word).
    #[inline(always)]
    pub(super) fn leak(self) {
        if let Self::Node(node) = self {
            node.leak();
        }
    }
}

#[inline(always)]
fn inline(usage: &Usage<'_>, base: u64) -> Option<u64> {
    let Rules {
        algorithm,
        value_bits,
        ..
    } = &**usage.rules;
    match &usage.state {
        State::Tally(tally) => {
            let value = tally_value(*tally, algorithm.counter()?.fraction_bits());
            Frame::new(base, *value_bits).pack(tally.at.millis, value)
        }
        State::Log(log) if log.entries().len() <= 1 && !log.is_rounded => {
            // An inline word has only one time, so the entry's time must also be the log's floor.
            let cost = match log.entries().next() {
                Some(entry) => (entry.at == log.floor()).then_some(entry.total)?,
                None => 0,
            };
            Frame::new(base << TICK_BITS, *value_bits).pack(log.floor(), cost)
        }
        _ => None,
    }
}

fn node(usage: &Usage<'_>, may_be_plain: bool, is_plain: bool) -> NewNode {
    let own = |is_temporary, custom| {
        Some(Box::new(Own {
            rules: Arc::clone(usage.rules),
            lineage: usage.lineage,
            lockout: usage.lockout,
            custom,
            refunds: None,
            is_temporary,
        }))
    };
    let mut plan = NodeLayout {
        frame: Frame::new(usage.floor_millis(), usage.rules.value_bits),
        floor: usage.floor_millis(),
        is_rounded: false,
        len: 0,
        own: None,
    };
    match (&usage.state, &usage.rules.algorithm) {
        (State::Tally(tally), algorithm) => {
            let value = tally_value(*tally, algorithm.counter().map_or(0, |c| c.fraction_bits()));
            // Debt from an earlier policy may need a wider value than any slot has.
            let fits_a_slot = bit_width(value) <= plan.frame.value_bits;
            plan.frame.value_bits = plan.frame.value_bits.max(bit_width(value));
            (plan.len, plan.own) = (1, own(may_be_plain && fits_a_slot, None));
            let word = plan.frame.pack(tally.at.millis, value);
            NewNode::new(plan, word.into_iter())
        }
        (State::Log(log), Algorithm::SlidingLog(rule)) => {
            let mut plan = ring_plan(log, rule, usage.rules);
            let keeps_ticks = plan.frame.dropped_bits == 0 && !plan.is_rounded;
            if !(is_plain && keeps_ticks) {
                plan.own = own(may_be_plain && keeps_ticks, None);
            }
            if let Some(own) = &mut plan.own
                && own.lineage.is_some_and(|lineage| lineage.has_refunds)
            {
                own.refunds = Some(Box::new(Refunds::for_ring_of(plan.len)));
            }
            let frame = plan.frame;
            let words = log.entries().map(|entry| frame.pack(entry.at, entry.total));
            NewNode::new(plan, words.map(|word| word.unwrap_or_default()))
        }
        (state, _) => {
            plan.own = match state {
                State::Custom(custom) => own(false, custom.state.as_deref().cloned()),
                _ => own(false, None),
            };
            NewNode::new(plan, iter::empty())
        }
    }
}

/// Chooses a ring's size, and a frame in which the times and totals of all the entries fit.
fn ring_plan(log: &Log, rule: &SlidingLog, rules: &Rules) -> NodeLayout {
    let mut frame = Frame {
        base: log.floor(),
        value_bits: rules.total_bits,
        dropped_bits: rules.dropped_bits,
    };
    let mut used = 0;
    if let Some((oldest, newest)) = log.entries().next().zip(log.entries().next_back()) {
        // Entries from an earlier policy may need another split between time bits and total bits.
        // With times in whole milliseconds some split always fits, because the entries all counted
        // at once under a valid policy.
        (used, frame.base) = (newest.total, oldest.at);
        if bit_width(newest.at - oldest.at) + bit_width(used) > RANK_BITS {
            frame.dropped_bits = TICK_BITS;
        }
        let span = (newest.at >> frame.dropped_bits) - (oldest.at >> frame.dropped_bits);
        frame.value_bits = (frame.value_bits.min(RANK_BITS - bit_width(span))).max(bit_width(used));
    }
    let (mut floor, mut is_rounded) = (log.floor(), log.is_rounded);
    if frame.dropped_bits != 0 {
        is_rounded |= log.entries().any(|entry| entry.at % MILLI != 0);
        (frame.base, floor) = (frame.base - frame.base % MILLI, floor - floor % MILLI);
    }
    NodeLayout {
        frame,
        floor,
        is_rounded,
        len: ring::len_for(rule, log.entries().len(), used),
        own: None,
    }
}
