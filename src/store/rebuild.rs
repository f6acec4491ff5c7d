//! Replacing segments: to grow, split, shrink or merge, and to convert keys to a new policy.
//!
//! The holder of the shard's lock makes empty successors, and moves the keys over one at a time:
//!
//! 1. It loads the key's state word and fills a slot in a successor, which nobody can reach yet.
//! 2. It swaps the old state word for a forward to that slot. The key moves at this swap. If a
//!    request changed the word first, it starts again with that key.
//!
//! Then it puts the successors in the directory. A request never waits for this or helps with it:
//! it decides in the old slot until the swap, and follows the forward afterwards. A node whose
//! rules stay the same moves as it is, so requests in it are not even disturbed.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::block::Pages;
use super::deadline;
use super::encode::{Destination, Encoded};
use super::entry::{Entry, View};
use super::eviction::Cutoff;
use super::key::Width;
use super::rules::Rules;
use super::segment::{Segment, max_filled};
use super::shard::Locked;
use super::slot::{Forward, Tag};
use super::table::Position;
use crate::clock;
use crate::sync::{MAX_SLOTS, MIN_SLOTS};

impl<'g> Locked<'g> {
    /// Replaces a full segment, which holds `position`, after evicting its idle keys.
    pub(super) fn make_room(&mut self, segment: Segment<'g>, position: Position) {
        let cutoff = Cutoff::idle(clock::now());
        let earliest_expiry = segment.counts().earliest_expiry.load(Relaxed);
        if cutoff.reaches(earliest_expiry) || segment.rules().is_outdated() {
            self.evict_all(segment, cutoff);
        }
        let (slots, depth) = (segment.slots(), segment.depth());
        if 4 * segment.keys() <= 3 * max_filled(slots, depth) {
            self.rebuild(&[segment], position, fitting_slots(segment), depth);
        } else if slots < MAX_SLOTS {
            self.rebuild(&[segment], position, 2 * slots, depth);
        } else {
            self.rebuild(&[segment], position, slots, depth + 1);
        }
    }

    /// Merges, shrinks or rebuilds the segment at `position`, if that saves memory or speeds its
    /// keys up. False if it did nothing.
    pub(super) fn compact(&mut self, width: Width, position: Position) -> bool {
        let mut has_merged = false;
        while let Some(segment) = self.segment(width, position) {
            let depth = segment.depth();
            if let Some(buddy) = self.mergeable_sibling(segment, position) {
                self.rebuild(&[segment, buddy], position, MAX_SLOTS, depth - 1);
                has_merged = true;
                continue;
            }
            let slots = fitting_slots(segment);
            let has_temporary_nodes = segment.counts().temporary_uses.load(Relaxed) != 0;
            let is_stale = segment.rules().is_outdated() || deadline::needs_renewal(segment);
            if depth == 0 && segment.keys() == 0 {
                self.table(width).clear(self.pinned.guard);
                // SAFETY: it was the table's only segment.
                unsafe { segment.retire(self.pinned.guard, Pages::Keep) };
            } else if slots < segment.slots() || has_temporary_nodes || is_stale {
                self.rebuild(&[segment], position, slots, depth);
            } else {
                break;
            }
            return true;
        }
        has_merged
    }

    /// The segment that this one was split from or with, if the keys of both would fill at most
    /// half of one segment.
    fn mergeable_sibling(&self, segment: Segment<'g>, position: Position) -> Option<Segment<'g>> {
        let depth = segment.depth();
        let room = max_filled(MAX_SLOTS, depth.checked_sub(1)?) / 2;
        let buddy = self.segment(segment.width(), position.buddy(depth))?;
        (buddy.depth() == depth && segment.keys() + buddy.keys() <= room).then_some(buddy)
    }

    /// Moves the keys of `old` to one segment of this size and depth or, if that is deeper, two.
    fn rebuild(&mut self, old: &[Segment<'g>], position: Position, slots: usize, depth: u32) {
        let (rules, width) = (old[0].rules().latest(), old[0].width());
        let new = || Segment::new(rules, width, slots, depth);
        let first = new();
        let is_split = depth > old[0].depth();
        let halves = [first, if is_split { new() } else { first }];
        for &segment in old {
            let is_current = Arc::ptr_eq(segment.rules(), rules);
            let earliest_expiry = segment.counts().earliest_expiry.load(Relaxed);
            for (half, &successor) in halves.iter().enumerate() {
                segment.set_successor(half, successor);
                successor.expect_expiry(if is_current { earliest_expiry } else { 0 });
            }
            self.move_keys(segment, halves, width);
        }

        let guard = self.pinned.guard;
        (self.table(width)).install(position, &halves[..=usize::from(is_split)], guard);
        let is_merge = old.len() > 1;
        let pages = if is_merge {
            Pages::Release
        } else {
            Pages::Keep
        };
        for segment in old {
            // SAFETY: its successors have taken its place, and its nodes.
            unsafe { segment.retire(guard, pages) };
        }
    }

    fn move_keys(&mut self, from: Segment<'g>, halves: [Segment<'g>; 2], width: Width) {
        let (rules, depth) = (halves[0].rules(), halves[0].depth());
        let store = self.pinned.store;
        let (mut freed, mut added) = (0, 0);
        for (_, entry) in Entry::all(from, 0) {
            let key = entry.slot.key(entry.tag, width, &store.hasher);
            let half = Position::of(key.hash).prefix(depth) & 1;
            let index = halves[half].first_empty_slot(key.hash);
            let (slot, forward) = (halves[half].slot(index), Forward { half, index }.state());
            loop {
                // Under the lock a key is neither moved nor removed by anyone else.
                let view = entry.load();
                let Some((tag, state)) = view.converted(rules) else {
                    slot.fill(&key, entry.slot.tag().without_deadline(), view.state());
                    if view.swap(forward) {
                        break;
                    }
                    continue;
                };
                slot.fill(&key, tag, state.word());
                if let Some(bytes) = view.swap_and_retire(forward, self.pinned.guard) {
                    (freed, added) = (freed + bytes, added + state.bytes());
                    state.leak();
                    break;
                }
            }
            halves[half].count_key();
        }
        store.budget.resize(freed, added);
    }
}

/// The smallest size that leaves a segment room for as many keys again, but no more than its
/// present size. Only a table's sole segment can be smaller than `MAX_SLOTS`.
fn fitting_slots(segment: Segment<'_>) -> usize {
    let mut slots = segment.slots();
    while segment.depth() == 0
        && slots > MIN_SLOTS
        && 2 * segment.keys() <= max_filled(slots / 2, 0)
    {
        slots /= 2;
    }
    slots
}

impl View<'_> {
    /// The tag and state for a new slot under `rules`. `None` if the state can move as it is.
    #[inline(always)]
    fn converted(self, rules: &Arc<Rules>) -> Option<(Tag, Encoded)> {
        match self.own() {
            None if Arc::ptr_eq(self.entry.segment.rules(), rules) => None,
            None => Some(self.convert(rules)),
            Some(own) if !own.is_temporary && !own.rules.is_outdated() => None,
            // If a custom strategy panics, its key moves as it is and fails at its own request.
            Some(_) => catch_unwind(AssertUnwindSafe(|| self.convert(rules))).ok(),
        }
    }

    #[inline(never)]
    fn convert(self, rules: &Arc<Rules>) -> (Tag, Encoded) {
        self.seal();
        let mut usage = self.read();
        usage.catch_up(rules);
        let destination = Destination::new_slot(rules, &usage);
        let tag = Tag::new(self.entry.tag.shape(), usage.timeline, destination.base);
        (tag, Encoded::new(&usage, destination))
    }
}
