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
//!
//! Nothing may unwind out of a rebuild, as that would leave half the keys in segments that no
//! directory lists. So a custom strategy's code runs only where its panics are caught.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::eviction::Cutoff;
use super::shard::Locked;
use crate::clock;
use crate::store::known::encode::{Destination, Encoded, shared_base};
use crate::store::state::rules::Rules;
use crate::store::tables::block::Pages;
use crate::store::tables::directory::Position;
use crate::store::tables::entry::{Entry, View};
use crate::store::tables::key::Width;
use crate::store::tables::segment::{Segment, max_filled};
use crate::store::tables::slot::{Form, Forward, Tag};
use crate::sync::{Guard, MAX_SLOTS, MIN_SLOTS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compacted {
    Nothing,
    /// The result may be compacted further.
    Merged,
    Rebuilt,
}

impl<'g> Locked<'g> {
    /// Replaces a full segment, which holds `position`, after evicting its idle keys.
    pub(crate) fn make_room(&mut self, segment: Segment<'g>, position: Position) {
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

    /// Merges, shrinks or rebuilds the segment at `position`, as far as that saves memory or speeds
    /// its keys up.
    pub(crate) fn compact(&mut self, width: Width, position: Position) {
        while self.compact_once(width, position) == Compacted::Merged {}
    }

    /// One step of [`compact`](Self::compact).
    pub(crate) fn compact_once(&mut self, width: Width, position: Position) -> Compacted {
        let Some(segment) = self.segment(width, position) else {
            return Compacted::Nothing;
        };
        let depth = segment.depth();
        if let Some(buddy) = self.mergeable_sibling(segment, position) {
            self.rebuild(&[segment, buddy], position, MAX_SLOTS, depth - 1);
            return Compacted::Merged;
        }
        let (rules, slots) = (segment.rules(), fitting_slots(segment));
        let has_temporary_nodes = segment.counts().temporary_uses.load(Relaxed) != 0;
        let age = clock::last_read_millis().saturating_sub(segment.made_at());
        let is_stale = rules.is_outdated() || rules.deadlines.run_out_at(age);
        if depth == 0 && segment.keys() == 0 {
            self.table(width).clear(self.pinned.guard);
            // SAFETY: it was the table's only segment.
            unsafe { segment.retire(self.pinned.guard, Pages::Keep) };
        } else if slots < segment.slots() || has_temporary_nodes || is_stale {
            self.rebuild(&[segment], position, slots, depth);
        } else {
            return Compacted::Nothing;
        }
        Compacted::Rebuilt
    }

    /// The other half of the split that made this segment, if the keys of both would fill at most half
    /// of one segment.
    fn mergeable_sibling(&self, segment: Segment<'g>, position: Position) -> Option<Segment<'g>> {
        let depth = segment.depth();
        let room = max_filled(MAX_SLOTS, depth.checked_sub(1)?) / 2;
        let buddy = self.segment(segment.width(), position.buddy(depth))?;
        (buddy.depth() == depth && segment.keys() + buddy.keys() <= room).then_some(buddy)
    }

    /// Moves the keys of `old` to one new segment of this size and depth, or to two if `depth` is
    /// greater than the old depth.
    fn rebuild(&mut self, old: &[Segment<'g>], position: Position, slots: usize, depth: u32) {
        let (rules, width) = (old[0].rules().latest(self.pinned.guard), old[0].width());
        let base = self.base_for_bare_slots(old, rules);
        let new = || Segment::new(rules, width, base, slots, depth);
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
            self.move_keys(segment, halves);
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

    /// The base that the keys of `old` can share under `rules`, if they can have bare slots.
    fn base_for_bare_slots(&self, old: &[Segment<'g>], rules: &'g Arc<Rules>) -> Option<u64> {
        let present = old[0].base();
        let is_settled = |segment: &Segment<'_>| {
            Arc::ptr_eq(segment.rules(), rules)
                && segment.base() == present
                && segment.counts().temporary_uses.load(Relaxed) == 0
        };
        if present.is_some() && old.iter().all(is_settled) {
            return present;
        }
        shared_base(rules, 0, 0).filter(|_| old[0].width() == Width::Narrow)?;
        let entries = old.iter().flat_map(|&segment| Entry::all(segment, 0));
        let views = entries.map(|(_, entry)| entry.load());
        let times = (views.filter(|view| view.rules().epoch == rules.epoch)).map(|view| {
            let mut usage = view.read();
            usage.catch_up(rules, self.pinned.guard);
            (usage.floor_millis(), usage.floor_millis())
        });
        let (earliest, latest) = (times.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))))
            .or(present.zip(present))?;
        shared_base(rules, earliest, latest)
    }

    fn move_keys(&mut self, from: Segment<'g>, halves: [Segment<'g>; 2]) {
        let (store, guard, depth) = (self.pinned.store, self.pinned.guard, halves[0].depth());
        let (mut freed, mut added) = (0, 0);
        for (_, entry) in Entry::all(from, 0) {
            let key = entry.key(self.shard, &store.hasher);
            let half = Position::of(key.hash).prefix(depth) & 1;
            let index = halves[half].first_empty_slot(&key);
            let (slot, forward) = (halves[half].slot(index), Forward { half, index }.state());
            // A deadline counts from when its segment was made, so the new slot gets hints instead.
            let tag = Tag(from.rules().deadlines.hints_in(entry.tag.0));
            loop {
                // Under the lock a key is neither moved nor removed by anyone else.
                let view = entry.load();
                let Some(encoded) = view.converted(halves[half], guard) else {
                    slot.fill(&key, tag, view.state.bits());
                    if view.swap(forward) {
                        break;
                    }
                    continue;
                };
                let new = encoded.state.get();
                slot.fill(&key, encoded.tag(key.shape), new.bits());
                let bytes = new.bytes();
                if let Some(old_bytes) = view.swap_and_retire(forward, guard) {
                    (freed, added) = (freed + old_bytes, added + bytes);
                    encoded.state.leak();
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

impl<'g> View<'g> {
    /// The state for a new slot in `segment`. `None` if it can move as it is.
    #[inline(always)]
    fn converted(self, segment: Segment<'g>, guard: &'g Guard) -> Option<Encoded> {
        let keeps_its_base = || {
            segment
                .base()
                .is_none_or(|base| base == self.entry.tag.base())
        };
        let can_stay = match self.node() {
            Some(node) => !node.is_temporary && !node.rules.is_outdated(),
            None => {
                Arc::ptr_eq(self.entry.segment.rules(), segment.rules())
                    && (self.form() == Form::Ring || keeps_its_base())
            }
        };
        match (can_stay, self.form()) {
            (true, _) => None,
            // If a custom strategy panics, its key moves as it is and fails at its own request.
            (_, Form::Node) => catch_unwind(AssertUnwindSafe(|| self.convert(segment, guard))).ok(),
            _ => Some(self.convert(segment, guard)),
        }
    }

    #[inline(never)]
    fn convert(self, segment: Segment<'g>, guard: &'g Guard) -> Encoded {
        self.seal();
        let mut usage = self.read();
        usage.catch_up(segment.rules(), guard);
        let mut slot = Destination::new_slot(segment, &usage);
        slot.places = self.state.len();
        Encoded::new(&usage, slot)
    }
}
