//! The protocol of the sliding log: a ring of words that only grow.
//!
//! A word (see [`frame`](super::frame)) holds the time of a request and the running total of
//! cost. An empty word is 0. A new ring has [`START`] in its first place, and its entries after that.
//!
//! # Invariants
//!
//! - Each entry outranks all before it and goes in the place after its predecessor. So ranks rise
//!   around the ring up to the *head*, the one place that outranks its neighbour, and no word ever
//!   returns to a place.
//! - The newest expired word is the *tail*. It gives the total before the live entries, so it is
//!   never overwritten: only the words before it are.
//! - A busy key's entry is written `OPEN`, and later requests of its millisecond add to it in
//!   place and move its time on. It is closed before anything follows it.
//! - To seal, close the head and mark its neighbour, which is where the next entry would go.
//!
//! # Effect and progress
//!
//! An admitted request takes effect at the swap that writes its place. A denied one takes effect
//! when it finds the head, and writes nothing. Every retry follows another thread's successful
//! swap, and no step waits for another thread.
//!
//! # Orderings
//!
//! Words are written with `Release` and read with `Acquire`, so whoever sees an entry sees all
//! before it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::hint::cold_path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::frame::{
    Frame, HEAP_LOW_BITS, OPEN, RANK_BITS, RetryReason, SEALED, Split, rank, require,
};
use super::hints::Hints;
use super::swap::{Commit, Swap};
use crate::model::decision::Denial;
use crate::model::time::Now;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{
    Entries, MILLI, SlidingLog, decision_time, gallop, is_same_milli,
};
use crate::strategies::{Assessment, Demand};
use crate::sync::AtomicU64;

/// The running total before a ring's first entry. It is not 0, so that a ring with no entries still
/// has a head.
pub(crate) const FIRST_TOTAL: u64 = 1;

/// The tail of a new ring, which always counts as expired.
pub(crate) const START: u64 = FIRST_TOTAL << HEAP_LOW_BITS;

/// No entry's word is lower.
const LEAST_ENTRY: u64 = (FIRST_TOTAL + 1) << HEAP_LOW_BITS;

/// The entries that the smallest ring has room for, unless the limit is lower.
pub(crate) const MIN_ROOM: usize = 8;

/// A key is busy when its requests are this close.
const BUSY: u64 = MILLI;

/// The most expired entries that a quick admit steps over.
const MAX_STEPS: usize = 16;

/// A ring shrinks when less than one place in this many is live.
const SPARSE: usize = 8;

/// Divides a word between the running total and the time, so that both have equal room to grow. As
/// limit times window is at most 2^60, each can go at least 40% past what one window needs before
/// the ring must be rewritten.
pub(crate) fn split_for(limit: u64, window: u64) -> Split {
    let scaled = u128::from(limit.max(1)) << (RANK_BITS + 1);
    Split::above((scaled / u128::from(window)).ilog2() / 2 + HEAP_LOW_BITS)
}

/// The places of a ring for `entries`, which is one more than it has room for. The ring that it
/// replaces has `present` places, or 0. `most` is the highest limit that a request may have.
#[inline]
pub(crate) fn len_for(entries: usize, present: usize, most: u64) -> usize {
    let room = if entries < present && !is_sparse(entries, present) {
        present - 1
    } else {
        entries.next_power_of_two()
    };
    let room = room.max(MIN_ROOM);
    let most = usize::try_from(most.max(1)).unwrap_or(usize::MAX);
    1 + if entries <= most {
        room.min(most)
    } else {
        room
    }
}

#[inline(always)]
fn is_sparse(entries: usize, len: usize) -> bool {
    len > 2 * MIN_ROOM + 1 && entries < len / SPARSE
}

#[derive(Clone, Copy)]
pub(crate) struct Ring<'g> {
    places: Places<'g>,
    pub(crate) hints: Hints<'g>,
    pub(crate) frame: Frame,
    /// No request is decided before this time.
    pub(crate) floor: u64,
}

/// A ring's words, of which there is at least one.
#[derive(Clone, Copy)]
struct Places<'g>(&'g [AtomicU64]);

/// An index that is in range. Only [`Places`] makes one, for use on the same ring.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place(usize);

const FIRST: Place = Place(0);

/// The ring at one instant. A word that now outranks `newest` has been overwritten since.
#[derive(Clone, Copy)]
struct Head {
    place: Place,
    newest: u64,
    /// Where the next entry goes, and the word that is there.
    next: Place,
    oldest: u64,
}

#[derive(Clone, Copy)]
struct Tail {
    /// It is the head's if all entries have expired.
    place: Place,
    /// The running total before the live entries.
    baseline: u64,
    first_live: u64,
}

/// The live entries at one instant.
pub(crate) struct LiveEntries<'g> {
    ring: Ring<'g>,
    head: Head,
    tail: Tail,
    /// Set if a word that was needed had been overwritten.
    is_torn: Cell<bool>,
}

impl<'g> Ring<'g> {
    /// # Safety
    ///
    /// `words` is not empty.
    #[inline(always)]
    pub(crate) unsafe fn new(
        words: &'g [AtomicU64],
        hints: Hints<'g>,
        frame: Frame,
        floor: u64,
    ) -> Self {
        Self {
            places: Places(words),
            hints,
            frame,
            floor,
        }
    }

    /// Admits a request in the commonest case: the hints are right or nearly so, the request is not
    /// late, and it fits. Gives the units that were in use and the time of the oldest live entry. The
    /// frame drops no bits, and has room for a whole window.
    ///
    /// It does not check that the words it reads are of one instant, because its swap fails if they
    /// are not. It also works on whole words. So little of it waits for the ring to load, and the
    /// processor can meanwhile start on the next request, which nearly halves the time on many keys.
    #[inline(always)]
    pub(crate) fn admit_quickly(
        self,
        log: &SlidingLog,
        at: u64,
        cost: u64,
    ) -> Result<(u64, u64), RetryReason> {
        const OTHER_CASE: RetryReason = RetryReason::NeedsEffort;
        let (places, step) = (self.places, self.frame.split.step());
        let mut tail = places.checked(self.hints.tail()).ok_or(OTHER_CASE)?;
        let head = places.checked(self.hints.head()).ok_or(OTHER_CASE)?;
        let head = self.head_at(head).or(Err(OTHER_CASE))?;
        let (mut last, mut first_live) = (places.load(tail), places.load(places.next(tail)));

        let time = self.frame.pack_time(at, 0).ok_or(OTHER_CASE)?;
        let end_of_time = time | (step - 1);
        require(at >= self.floor && head.newest <= end_of_time, OTHER_CASE)?;
        let last_expired = end_of_time.saturating_sub(log.window * step) | (LEAST_ENTRY - 1);
        if first_live <= last_expired {
            // At a steady rate, about one entry expires between two requests.
            let mut steps = 0;
            while first_live <= last_expired && tail != head.place {
                require(steps < MAX_STEPS, OTHER_CASE)?;
                (tail, steps) = (places.next(tail), steps + 1);
                (last, first_live) = (first_live, places.load(places.next(tail)));
            }
            require(!places.is_sparse(tail, head.place), OTHER_CASE)?;
            if tail == head.place {
                first_live = time;
            }
        }
        let used = self.frame.value(head.newest.wrapping_sub(last));
        require(last <= last_expired && used + cost <= log.limit, OTHER_CASE)?;

        let total = (rank(head.newest) & (step - 1)) + (cost << HEAP_LOW_BITS);
        require(total < step, OTHER_CASE)?;
        let is_busy = end_of_time - head.newest < (BUSY + 1).saturating_mul(step);
        self.write(head, tail, at, time | total, is_busy, Swap::make)?;
        Ok((used, self.frame.time(first_live)))
    }

    /// Commits the word of a request at the time `at`. `is_busy` says that this is close to the time
    /// of the newest entry.
    #[inline(always)]
    fn write(
        self,
        head: Head,
        tail: Place,
        at: u64,
        word: u64,
        is_busy: bool,
        commit: impl Commit<'g>,
    ) -> Result<(), RetryReason> {
        let (places, hints) = (self.places, self.hints);
        if head.newest & OPEN != 0 && is_same_milli(self.frame.time(head.newest), at) {
            // Writing hints that are right would take their cache line from other cores.
            let right = hints.moved_to(head.place.0, tail.0);
            let swap = Swap {
                atomic: places.get(head.place),
                old: head.newest,
                new: word | OPEN,
                hints: (right != hints.seen).then_some((hints.atomic, right)),
            };
            return require(commit(swap), RetryReason::LostRace);
        }
        require(head.next != tail, RetryReason::NeedsRoom)?;
        require(head.oldest & SEALED == 0, RetryReason::NeedsRewrite)?;
        require(self.close(head), RetryReason::LostRace)?;
        let swap = Swap {
            atomic: places.get(head.next),
            old: head.oldest,
            new: word | if is_busy { OPEN } else { 0 },
            hints: Some((hints.atomic, hints.moved_to(head.next.0, tail.0))),
        };
        require(commit(swap), RetryReason::LostRace)
    }

    /// If the request is denied because the log is just full, `on_full` gets the head's place and
    /// the times of the oldest and the newest entry.
    #[inline(always)]
    pub(crate) fn attempt(
        self,
        log: &SlidingLog,
        now: Now,
        demand: Demand,
        commit: impl Commit<'g>,
        on_full: impl FnOnce(usize, u64, u64),
    ) -> Result<Assessment, RetryReason> {
        let (window, at) = self.window(log, now)?;
        let assessment = log.assess(&window, at, now, demand);
        window.check_intact()?;
        if assessment.charged_at.is_some() {
            window.record(at, demand.cost.into(), commit)?;
        } else if assessment.denial == Some(Denial::OverLimit) && window.used() == log.limit {
            on_full(window.head.place.0, window.frees(1), window.newest_at());
        }
        Ok(assessment)
    }

    /// The entries that count for a request of `now`, and the time at which it is decided.
    #[inline(always)]
    pub(crate) fn window(
        self,
        log: &SlidingLog,
        now: Now,
    ) -> Result<(LiveEntries<'g>, u64), RetryReason> {
        let head = self.head();
        let at = decision_time(now, self.floor_at(head));
        let window = LiveEntries {
            ring: self,
            head,
            tail: self.tail(head, log, at).ok_or(RetryReason::LostRace)?,
            is_torn: Cell::new(false),
        };
        Ok((window, at))
    }

    /// A copy of the entries that count at the time of the newest.
    pub(crate) fn read(self, log: &SlidingLog) -> Log {
        let try_read = || {
            let head = self.head();
            let floor = self.floor_at(head);
            let tail = self.tail(head, log, floor)?;
            let entries = self.places.distance(tail.place, head.place);
            let (mut copy, mut total) = (Log::starting_at(floor, entries + 1), tail.baseline);
            for steps in 1..=entries {
                let word = (self.places).load_as_of(head, self.places.after(tail.place, steps))?;
                copy.record(self.frame.time(word), self.frame.value(word) - total);
                total = self.frame.value(word);
            }
            Some(copy)
        };
        loop {
            if let Some(copy) = try_read() {
                return copy;
            }
        }
    }

    /// The words of a sealed ring from its tail to its head, as of the newest entry.
    #[inline]
    pub(crate) fn sealed_words(self, log: &SlidingLog) -> impl ExactSizeIterator<Item = u64> {
        let (head, places) = (self.head(), self.places);
        // Nothing overwrites a sealed ring, so the tail is found.
        let tail = self.tail(head, log, self.floor_at(head));
        let tail = tail.map_or(head.next, |tail| tail.place);
        (0..places.distance(tail, head.place) + 1)
            .map(move |steps| rank(places.load(places.after(tail, steps))))
    }

    /// Freezes the ring.
    pub(crate) fn seal(self) {
        loop {
            let head = self.head();
            let mark = || (self.places).swap(head.next, head.oldest, head.oldest | SEALED);
            if head.oldest & SEALED != 0 || (self.close(head) && mark()) {
                return;
            }
        }
    }

    /// In milliseconds.
    pub(crate) fn expires_at(self, log: &SlidingLog) -> u64 {
        let newest = self.head().newest;
        let newest_at = (newest >= LEAST_ENTRY).then(|| self.frame.time(newest));
        log.expires_at(newest_at, self.floor)
    }

    #[inline(always)]
    fn head(self) -> Head {
        let mut place = self.places.checked(self.hints.head()).unwrap_or(FIRST);
        loop {
            match self.head_at(place) {
                Ok(head) => return head,
                Err(word) => place = self.places.towards_head(place, word),
            }
        }
    }

    /// If the head is elsewhere, the error is the word in this place.
    #[inline(always)]
    fn head_at(self, place: Place) -> Result<Head, u64> {
        let next = self.places.next(place);
        let (newest, oldest) = (self.places.load(place), self.places.load(next));
        if oldest | SEALED | OPEN >= newest {
            cold_path();
            return Err(newest);
        }
        Ok(Head {
            place,
            newest,
            next,
            oldest,
        })
    }

    /// `None` if a word that it needed has been overwritten.
    #[inline(always)]
    fn tail(self, head: Head, log: &SlidingLog, at: u64) -> Option<Tail> {
        let places = self.places;
        let least_live = (self.frame.first_word_within(log.window, at)).max(LEAST_ENTRY);
        if head.newest < least_live {
            return Some(Tail {
                place: head.place,
                baseline: self.frame.value(head.newest),
                first_live: head.newest,
            });
        }
        let mut place = places.checked(self.hints.tail()).unwrap_or(head.next);
        let (mut last, mut first_live) = (places.load(place), places.load(places.next(place)));
        if last >= least_live || first_live < least_live {
            let start = if last < least_live { place } else { head.next };
            place = places.last_below(least_live, start, head.place);
            (last, first_live) = (places.load(place), places.load(places.next(place)));
        }
        if places.next(place) == head.place {
            // The first live entry is the head, which may be open and have grown since it was
            // found.
            first_live = head.newest;
        }
        let is_intact = last < least_live && (least_live..=head.newest).contains(&first_live);
        is_intact.then(|| Tail {
            place,
            baseline: self.frame.value(last),
            first_live,
        })
    }

    #[inline(always)]
    fn floor_at(self, head: Head) -> u64 {
        self.floor.max(self.frame.time(head.newest))
    }

    /// Makes the newest entry final. False if it changed first.
    #[inline(always)]
    fn close(self, head: Head) -> bool {
        head.newest & OPEN == 0 || (self.places).swap(head.place, head.newest, head.newest & !OPEN)
    }
}

impl<'g> Places<'g> {
    #[inline(always)]
    fn checked(self, index: usize) -> Option<Place> {
        (index < self.0.len()).then_some(Place(index))
    }

    #[inline(always)]
    fn next(self, Place(index): Place) -> Place {
        Place(if index + 1 < self.0.len() {
            index + 1
        } else {
            0
        })
    }

    /// Goes at most once around.
    #[inline(always)]
    fn after(self, Place(index): Place, steps: usize) -> Place {
        let index = index + steps.min(self.0.len());
        Place(index.min(index.wrapping_sub(self.0.len())))
    }

    #[inline(always)]
    fn distance(self, from: Place, to: Place) -> usize {
        self.after(to, self.0.len() - from.0).0
    }

    /// Whether the ring would be sparse with one more entry.
    #[inline(always)]
    fn is_sparse(self, tail: Place, head: Place) -> bool {
        is_sparse(self.distance(tail, head) + 1, self.0.len())
    }

    #[inline(always)]
    fn get(self, Place(index): Place) -> &'g AtomicU64 {
        debug_assert!(index < self.0.len());
        // SAFETY: a place is in range.
        unsafe { self.0.get_unchecked(index) }
    }

    #[inline(always)]
    fn load(self, place: Place) -> u64 {
        self.get(place).load(Acquire)
    }

    /// `None` if the word has been overwritten since `head`.
    #[inline(always)]
    fn load_as_of(self, head: Head, place: Place) -> Option<u64> {
        if place == head.place {
            return Some(head.newest);
        }
        Some(self.load(place)).filter(|&word| rank(word) <= head.newest)
    }

    #[inline(always)]
    fn swap(self, place: Place, old: u64, new: u64) -> bool {
        (self.get(place).compare_exchange(old, new, AcqRel, Relaxed)).is_ok()
    }

    /// The next place to try for the head, given that `place` is not it and held `word`.
    #[cold]
    #[inline(never)]
    fn towards_head(self, place: Place, word: u64) -> Place {
        if rank(word) == 0 {
            // Only the first place is never empty.
            return FIRST;
        }
        let is_newer = |steps| rank(self.load(self.after(place, steps))) > word;
        self.after(place, gallop(1, self.0.len() - 1, is_newer))
    }

    /// The last place from `start` and before `head` whose word is below `bound`, as that of `start`
    /// is taken to be.
    #[inline(always)]
    fn last_below(self, bound: u64, start: Place, head: Place) -> Place {
        let is_below = |steps| self.load(self.after(start, steps)) < bound;
        let most = self.distance(start, head).saturating_sub(1);
        self.after(start, gallop(0, most, is_below))
    }
}

impl<'g> LiveEntries<'g> {
    /// Fails if a word that an answer needed had been overwritten.
    #[inline(always)]
    pub(crate) fn check_intact(&self) -> Result<(), RetryReason> {
        require(!self.is_torn.get(), RetryReason::LostRace)
    }

    /// Commits a request.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        at: u64,
        cost: u64,
        commit: impl Commit<'g>,
    ) -> Result<(), RetryReason> {
        let Self {
            ring, head, tail, ..
        } = *self;
        let word = ring.frame.pack(at, ring.frame.value(head.newest) + cost);
        let word = word.filter(|_| !ring.places.is_sparse(tail.place, head.place));
        let is_busy = at - ring.frame.time(head.newest) <= BUSY;
        ring.write(
            head,
            tail.place,
            at,
            word.ok_or(RetryReason::NeedsRewrite)?,
            is_busy,
            commit,
        )
    }

    /// Finds the live entry that brings the running total to at least `total`. The caller has ruled
    /// out the first one. `None` if a word was overwritten during the search.
    #[cold]
    #[inline(never)]
    fn search(ring: Ring<'_>, head: Head, tail: Place, total: u64) -> Option<u64> {
        let (places, is_torn) = (ring.places, Cell::new(false));
        let word = |steps| {
            let word = places.load_as_of(head, places.after(tail, steps));
            is_torn.set(is_torn.get() || word.is_none());
            word.unwrap_or(head.newest)
        };
        let steps = gallop(1, places.distance(tail, head.place) - 1, |steps| {
            ring.frame.value(word(steps)) < total
        });
        Some(word(steps + 1)).filter(|_| !is_torn.get())
    }
}

impl Entries for LiveEntries<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.ring.frame.value(self.head.newest) - self.tail.baseline
    }

    #[inline(always)]
    fn newest_at(&self) -> u64 {
        self.ring.frame.time(self.head.newest)
    }

    #[inline(always)]
    fn frees(&self, units: u64) -> u64 {
        let Self {
            ring, head, tail, ..
        } = *self;
        let (first, total) = (tail.first_live, tail.baseline + units);
        if units == 1 || ring.frame.value(first) >= total {
            return ring.frame.time(first);
        }
        let word = Self::search(ring, head, tail.place, total);
        self.is_torn.set(word.is_none());
        ring.frame.time(word.unwrap_or(first))
    }
}
