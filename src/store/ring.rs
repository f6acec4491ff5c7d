//! The protocol of the sliding log: a ring of words that only grow.
//!
//! A word (see [`frame`](super::frame)) holds the time of a request and the running total of
//! cost. An empty word is 0.
//!
//! # Invariants
//!
//! - Each entry outranks all before it and goes in the place after its predecessor. So ranks rise
//!   around the ring up to the *head*, the one place whose neighbour does not outrank it, and no
//!   word ever returns to a place.
//! - Only an expired entry is overwritten.
//! - The newest expired entry gives the total before the live ones. If every place is live, the
//!   units in use equal the number of places, which gives that total too.
//! - A busy key's entry is written `OPEN`, and later requests of its millisecond add to it in
//!   place and move its time on. It is closed before anything follows it.
//! - To seal, close the head and mark its neighbour, which is where the next entry would go.
//! - The hints only say where to start looking. Anyone may overwrite them with an older value.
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
//! before it. The hints are too, so that they never lead to a place that still looks empty.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::frame::{Frame, OPEN, RANK_BITS, RetryReason, SEALED, rank, require};
use super::swap::{Commit, Swap};
use crate::model::decision::Denial;
use crate::model::time::Now;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{
    Entries, MILLI, SlidingLog, decision_time, gallop, is_same_milli,
};
use crate::strategies::{Assessment, Demand};
use crate::sync::AtomicU64;

/// The smallest size of a ring, unless the limit is lower. A smaller ring would soon have to grow.
const MIN_LEN: usize = 8;

/// A key is busy when its requests are this close.
const BUSY: u64 = MILLI;

/// A ring shrinks when less than one place in this many is live.
const SPARSE: usize = 8;

/// How many of a word's bits hold the running total. The split leaves the total and the time equal
/// room to grow. As limit times window is at most 2^60, each can go at least 40% past what one
/// window needs before the ring must be rewritten.
pub(super) fn total_bits(limit: u64, window: u64) -> u32 {
    let scaled = u128::from(limit.max(1)) << (RANK_BITS + 1);
    (scaled / u128::from(window)).ilog2() / 2
}

/// The size of a new ring for `entries` that cost `used` in all.
pub(super) fn len_for(log: &SlidingLog, entries: usize, used: u64) -> usize {
    let roomy = (2 * entries).next_power_of_two().max(MIN_LEN);
    let len = (roomy as u64).min(log.limit).max(2) as usize;
    if holds(len, entries, used) {
        len
    } else {
        entries + 1
    }
}

/// Whether a ring can hold these live entries and still tell their cost.
#[inline(always)]
fn holds(len: usize, entries: usize, used: u64) -> bool {
    entries < len || (entries == len && used == len as u64)
}

/// Packs the places of the newest entry and of the newest expired entry into one word.
#[inline(always)]
pub(super) fn hints(head: usize, tail: usize) -> u64 {
    (tail as u64) << 32 | head as u64
}

#[derive(Clone, Copy)]
pub(super) struct Ring<'g> {
    /// There are at least two.
    pub(super) words: &'g [AtomicU64],
    pub(super) hints: &'g AtomicU64,
    pub(super) frame: Frame,
    /// No request is decided before this time.
    pub(super) floor: u64,
}

/// The ring at one instant. A word that now outranks `newest` has been overwritten since.
#[derive(Clone, Copy)]
struct Head {
    index: usize,
    newest: u64,
    /// The word in the following place.
    oldest: u64,
    hints: u64,
}

/// Where the live entries begin.
#[derive(Clone, Copy)]
struct Tail {
    /// The place of the newest expired entry. If all entries have expired, or none has, it is the
    /// head's place.
    index: usize,
    /// How many entries are live.
    entries: usize,
    /// The running total before them.
    baseline: u64,
    first_live: u64,
}

/// The live entries at one instant.
pub(super) struct LiveEntries<'g> {
    ring: Ring<'g>,
    head: Head,
    tail: Tail,
    /// Set if a word that was needed had been overwritten.
    is_torn: Cell<bool>,
}

impl<'g> Ring<'g> {
    /// If the request is denied because the log is just full, `on_full` gets the times of the
    /// oldest and the newest entry.
    #[inline(always)]
    pub(super) fn attempt(
        self,
        log: &SlidingLog,
        now: Now,
        demand: Demand,
        commit: impl Commit<'g>,
        on_full: impl FnOnce(u64, u64),
    ) -> Result<Assessment, RetryReason> {
        let (window, at) = self.window(log, now)?;
        let assessment = log.assess(&window, at, now, demand);
        window.check_intact()?;
        if assessment.charged_at.is_some() {
            window.record(at, demand.cost.into(), commit)?;
        } else if assessment.denial == Some(Denial::OverLimit) && window.used() == log.limit {
            on_full(window.frees(1), window.newest_at());
        }
        Ok(assessment)
    }

    /// The entries that count for a request of `now`, and the time at which it is decided.
    #[inline(always)]
    pub(super) fn window(
        self,
        log: &SlidingLog,
        now: Now,
    ) -> Result<(LiveEntries<'g>, u64), RetryReason> {
        let head = self.head();
        let at = decision_time(now, self.floor_at(head));
        let tail = self.tail(head, log.expired_through(at));
        let window = LiveEntries {
            ring: self,
            head,
            tail: tail.ok_or(RetryReason::LostRace)?,
            is_torn: Cell::new(false),
        };
        Ok((window, at))
    }

    /// A copy of the entries that count at the time of the newest.
    pub(super) fn read(self, log: &SlidingLog) -> Log {
        let try_read = || {
            let head = self.head();
            let floor = self.floor_at(head);
            let tail = self.tail(head, log.expired_through(floor))?;
            let (mut copy, mut total) = (Log::starting_at(floor, tail.entries + 1), tail.baseline);
            for steps in 1..=tail.entries {
                let word = self.load_as_of(head, self.after(tail.index, steps))?;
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

    /// Freezes the ring.
    pub(super) fn seal(self) {
        loop {
            let head = self.head();
            let mark = || self.swap(self.next(head.index), head.oldest, head.oldest | SEALED);
            if head.oldest & SEALED != 0 || (self.close(head) && mark()) {
                return;
            }
        }
    }

    /// In milliseconds.
    pub(super) fn expires_at(self, log: &SlidingLog) -> u64 {
        let newest = self.head().newest;
        let newest_at = (rank(newest) != 0).then(|| self.frame.time(newest));
        log.expires_at(newest_at, self.floor)
    }

    #[inline(always)]
    fn head(self) -> Head {
        let hints = self.hints.load(Acquire);
        let mut index = hints as u32 as usize;
        loop {
            let (newest, oldest) = (self.load(index), self.load(self.next(index)));
            if rank(oldest) <= newest {
                return Head {
                    index,
                    newest,
                    oldest,
                    hints,
                };
            }
            index = last_outranking(self.words, index, newest);
        }
    }

    /// `None` if a word that it needed has been overwritten.
    #[inline(always)]
    fn tail(self, head: Head, expired_through: Option<u64>) -> Option<Tail> {
        let cutoff = self.frame.last_word_through(expired_through);
        let (len, total) = (self.words.len(), self.frame.value(head.newest));
        let at_head = |entries: usize| Tail {
            index: head.index,
            entries,
            baseline: total.wrapping_sub(entries as u64),
            first_live: head.oldest,
        };
        if head.oldest > cutoff {
            return Some(at_head(len));
        }
        if head.newest <= cutoff {
            return Some(at_head(0));
        }
        let mut index = (head.hints >> 32) as usize;
        let (mut last, mut first_live) = (self.load(index), self.load(self.next(index)));
        if last > cutoff || first_live <= cutoff {
            let start = if last > cutoff { head.index } else { index };
            index = last_expired(self.words, self.next(start), head.index, cutoff);
            (last, first_live) = (self.load(index), self.load(self.next(index)));
        }
        if self.next(index) == head.index {
            // The first live entry is the head, which may be open and have grown since it was
            // found.
            first_live = head.newest;
        }
        let is_intact = last <= cutoff && cutoff < first_live && rank(first_live) <= head.newest;
        is_intact.then(|| Tail {
            index,
            entries: self.after(head.index, len - index),
            baseline: self.frame.value(last),
            first_live,
        })
    }

    /// `None` if the word has been overwritten since `head`.
    #[inline(always)]
    fn load_as_of(self, head: Head, index: usize) -> Option<u64> {
        if index == head.index {
            return Some(head.newest);
        }
        Some(self.load(index)).filter(|&word| rank(word) <= head.newest)
    }

    #[inline(always)]
    fn floor_at(self, head: Head) -> u64 {
        self.floor.max(self.frame.time(head.newest))
    }

    /// Makes the newest entry final. False if it changed first.
    #[inline(always)]
    fn close(self, head: Head) -> bool {
        head.newest & OPEN == 0 || self.swap(head.index, head.newest, head.newest & !OPEN)
    }

    #[inline(always)]
    fn next(self, index: usize) -> usize {
        if index + 1 < self.words.len() {
            index + 1
        } else {
            0
        }
    }

    #[inline(always)]
    fn after(self, index: usize, steps: usize) -> usize {
        after(self.words, index, steps)
    }

    #[inline(always)]
    fn load(self, index: usize) -> u64 {
        self.words[index].load(Acquire)
    }

    #[inline(always)]
    fn swap(self, index: usize, old: u64, new: u64) -> bool {
        (self.words[index].compare_exchange(old, new, Release, Relaxed)).is_ok()
    }
}

/// `steps` is at most the ring's length.
#[inline(always)]
fn after(words: &[AtomicU64], index: usize, steps: usize) -> usize {
    let index = index + steps;
    index.min(index.wrapping_sub(words.len()))
}

/// The last of the places after `index` whose words outrank `word`, as the first one does.
#[cold]
#[inline(never)]
fn last_outranking(words: &[AtomicU64], index: usize, word: u64) -> usize {
    let is_newer = |steps| rank(words[after(words, index, steps)].load(Acquire)) > word;
    after(words, index, gallop(1, words.len() - 1, is_newer))
}

/// The last place from `start`, which has expired, up to `head` whose word is at most `cutoff`.
#[inline(always)]
fn last_expired(words: &[AtomicU64], start: usize, head: usize, cutoff: u64) -> usize {
    let is_expired = |steps| words[after(words, start, steps)].load(Acquire) <= cutoff;
    let to_head = after(words, head, words.len() - start);
    after(
        words,
        start,
        gallop(0, to_head.saturating_sub(1), is_expired),
    )
}

impl<'g> LiveEntries<'g> {
    /// Fails if a word that an answer needed had been overwritten.
    #[inline(always)]
    pub(super) fn check_intact(&self) -> Result<(), RetryReason> {
        require(!self.is_torn.get(), RetryReason::LostRace)
    }

    /// Commits a request.
    #[inline(always)]
    pub(super) fn record(
        &self,
        at: u64,
        cost: u64,
        commit: impl Commit<'g>,
    ) -> Result<(), RetryReason> {
        let Self {
            ring, head, tail, ..
        } = *self;
        let (len, used) = (ring.words.len(), self.used() + cost);
        let word = ring.frame.pack(at, ring.frame.value(head.newest) + cost);
        let word = word.ok_or(RetryReason::NeedsRewrite)?;
        let newest_at = ring.frame.time(head.newest);
        let (index, old, new) = if head.newest & OPEN != 0 && is_same_milli(newest_at, at) {
            require(holds(len, tail.entries, used), RetryReason::NeedsRewrite)?;
            (head.index, head.newest, word | OPEN)
        } else {
            let entries = tail.entries + 1;
            let is_sparse = entries < len / SPARSE && len > 2 * MIN_LEN;
            let has_room = head.oldest & SEALED == 0 && !is_sparse && holds(len, entries, used);
            require(has_room, RetryReason::NeedsRewrite)?;
            require(ring.close(head), RetryReason::LostRace)?;
            let is_busy = at - newest_at <= BUSY;
            (
                ring.next(head.index),
                head.oldest,
                if is_busy { word | OPEN } else { word },
            )
        };
        let next_hints = hints(index, tail.index);
        let swap = Swap {
            atomic: &ring.words[index],
            old,
            new,
            hints: (next_hints != head.hints).then_some((ring.hints, next_hints)),
        };
        require(commit(swap), RetryReason::LostRace)
    }

    /// Finds the live entry that brings the running total to at least `total`. The caller has ruled
    /// out the first one. `None` if a word was overwritten during the search.
    #[cold]
    #[inline(never)]
    fn search(ring: Ring<'_>, head: Head, tail: Tail, total: u64) -> Option<u64> {
        let is_torn = Cell::new(false);
        let word = |steps| {
            let word = ring.load_as_of(head, ring.after(tail.index, steps));
            is_torn.set(is_torn.get() || word.is_none());
            word.unwrap_or(head.newest)
        };
        let steps = gallop(1, tail.entries - 1, |steps| {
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
        let word = Self::search(ring, head, tail, total);
        self.is_torn.set(word.is_none());
        ring.frame.time(word.unwrap_or(first))
    }
}
