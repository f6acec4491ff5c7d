//! Giving a plain log that is out of room a ring of twice the size.
//!
//! It takes the steps of any [rewrite](super::rewrite), but copies the words as they are and decides
//! nothing. Logs that are filling grow often, and this takes far fewer instructions for each entry.

use crate::store::Pinned;
use crate::store::state::rules::Algorithm;
use crate::store::tables::entry::View;
use crate::store::tables::node::{NewState, RingHeader};
use crate::store::tables::slot::Form;
use crate::store::words::frame::Frame;
use crate::store::words::hints;
use crate::store::words::ring::{self, FIRST_TOTAL};
use crate::strategies::sliding_log::TICK_BITS;

impl<'g> Pinned<'g> {
    /// True if the state has been replaced, by this thread or another. False if only a rewrite can
    /// make room.
    #[inline(never)]
    pub(crate) fn grow(self, view: View<'g>) -> bool {
        let (rules, present) = (view.entry.segment.rules(), view.state.len());
        let len = ring::len_for(present.max(2), present, rules.envelope.capacity);
        let Algorithm::SlidingLog(log) = &rules.algorithm else {
            return false;
        };
        if !self.store.budget.lets_a_ring_grow(present, len) {
            return false;
        }
        let (entries, state) = if let Some(ring) = view.plain_ring(rules) {
            ring.seal();
            let (base, floor, words) = (ring.frame.base, ring.floor, ring.sealed_words(log));
            let header = RingHeader { base, floor };
            (
                words.len() - 1,
                NewState::plain_ring(header, len, words, view.timeline()),
            )
        } else if view.form() == Form::Inline {
            let word = view.inline_word(view.entry.tag.base() << TICK_BITS, rules);
            let (at, cost) = (word.frame.time(word.seen), word.frame.value(word.seen));
            let entry = Frame::on_heap(at, rules.ring_split, 0).pack(at, FIRST_TOTAL + cost);
            let Some(entry) = entry.filter(|_| cost != 0) else {
                return false;
            };
            let (header, words) = (
                RingHeader {
                    base: at,
                    floor: at,
                },
                [ring::START, entry],
            );
            (
                1,
                NewState::plain_ring(header, len, words.into_iter(), view.timeline()),
            )
        } else {
            return false;
        };
        state.is_some_and(|state| {
            self.replace(view, state, Some(hints::pack(entries, 0)));
            true
        })
    }
}
