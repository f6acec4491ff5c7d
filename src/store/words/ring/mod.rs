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

mod live;
mod places;
mod quick;
mod sizes;

use std::hint::cold_path;

pub(crate) use self::live::LiveEntries;
pub(crate) use self::places::Places;
use self::places::{FIRST, Place};
pub(crate) use self::sizes::{len_for, split_for};
use super::frame::{Frame, HEAP_LOW_BITS, OPEN, RetryReason, SEALED, rank, require};
use super::hints::Hints;
use super::swap::{Commit, Swap};
use crate::model::decision::Denial;
use crate::model::time::Now;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{Entries, MILLI, SlidingLog, decision_time, is_same_milli};
use crate::strategies::{Assessment, Demand};

/// The running total before a ring's first entry. It is not 0, so that a ring with no entries still
/// has a head.
pub(crate) const FIRST_TOTAL: u64 = 1;

/// The tail of a new ring, which always counts as expired.
pub(crate) const START: u64 = FIRST_TOTAL << HEAP_LOW_BITS;

/// No entry's word is lower.
const LEAST_ENTRY: u64 = (FIRST_TOTAL + 1) << HEAP_LOW_BITS;

/// A key is busy when its requests are this close.
const BUSY: u64 = MILLI;

#[derive(Clone, Copy)]
pub(crate) struct Ring<'g> {
    pub(crate) places: Places<'g>,
    pub(crate) hints: Hints<'g>,
    pub(crate) frame: Frame,
    /// No request is decided before this time.
    pub(crate) floor: u64,
}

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
    /// The head's place if all entries have expired.
    place: Place,
    /// The running total before the live entries.
    baseline: u64,
    first_live: u64,
}

impl<'g> Ring<'g> {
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
            // Skip the write if the hints are already right, as it would take their cache line from
            // other cores.
            let right = hints.moved_to(head.place.index(), tail.index());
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
            hints: Some((
                hints.atomic,
                hints.moved_to(head.next.index(), tail.index()),
            )),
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
            on_full(
                window.head.place.index(),
                window.frees(1),
                window.newest_at(),
            );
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
        let tail = self.tail(head, log, at).ok_or(RetryReason::LostRace)?;
        Ok((LiveEntries::new(self, head, tail), at))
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
