//! The protocol of the sliding log: a ring of words that only grow.
//!
//! A slot (see [`frame`](super::frame)) holds the time of a request and the running total of
//! cost. An empty slot is 0.
//!
//! # Invariants
//!
//! - Each entry outranks all before it and goes in the slot after its predecessor. So ranks rise
//!   around the ring up to the *head*, the one slot whose neighbour does not outrank it, and no
//!   word ever returns to a slot.
//! - Only an expired entry is overwritten.
//! - The newest expired entry gives the total before the live ones. If every slot is live, the
//!   units in use equal the number of slots, which gives that total too.
//! - A busy key's entry is written `OPEN`, and later requests of its millisecond add to it in
//!   place. It is closed before anything follows it.
//! - To seal, close the head and mark its neighbour, which is where the next entry would go.
//! - The hints only say where to start looking. Anyone may overwrite them with an older value.
//!
//! # Effect and progress
//!
//! An admitted request takes effect at the swap that writes its slot. A denied one takes effect
//! when it finds the head, and writes nothing. Every retry follows another thread's successful
//! swap, and no step waits for another thread.
//!
//! # Orderings
//!
//! Slots are written with `Release` and read with `Acquire`, so whoever sees an entry sees all
//! before it. The hints are too, so that they never lead to a slot that still looks empty.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::frame::{Frame, OPEN, RANK_BITS, SEALED, Setback, rank};
use crate::model::time::Moment;
use crate::strategies::sliding_log::{Live, Log, SlidingLog, gallop};
use crate::strategies::{Demand, Ruling};
use crate::sync::AtomicU64;

/// The size of a ring on the heap when the limit allows it. Smaller ones would soon grow again.
const MIN_SLOTS: usize = 8;

/// A key is busy when its requests are this close. It spans a tick of the coarse clock.
const BUSY_MILLIS: u64 = 10;

/// A ring shrinks when less than one slot in this many is live.
const SPARSE: usize = 8;

/// The width of the running total that leaves it and the time equal room to grow. With limit
/// times window at most 2^60, each can go at least 40% past its need between rewrites.
pub(super) fn total_bits(log: &SlidingLog) -> u32 {
    let scaled = u128::from(log.limit.max(1)) << (RANK_BITS + 1);
    (scaled / u128::from(log.window)).ilog2() / 2
}

/// The size of a new ring for `entries` that cost `used` in all.
pub(super) fn slots_for(log: &SlidingLog, entries: usize, used: u64) -> usize {
    let roomy = (2 * entries).next_power_of_two().max(MIN_SLOTS);
    let slots = (roomy as u64).min(log.limit).max(2) as usize;
    if holds(slots, entries, used) {
        slots
    } else {
        entries + 1
    }
}

/// Whether a ring can hold these live entries and still tell their cost.
#[inline(always)]
fn holds(slots: usize, entries: usize, used: u64) -> bool {
    entries < slots || (entries == slots && used == slots as u64)
}

/// The slots of the newest entry and of the newest expired one.
#[inline(always)]
pub(super) fn hints(head: usize, tail: usize) -> u64 {
    (tail as u64) << 32 | head as u64
}

#[derive(Clone, Copy)]
pub(super) struct Ring<'g> {
    /// At least two.
    pub(super) slots: &'g [AtomicU64],
    /// The ring inside a table entry is too small to need them.
    pub(super) hints: Option<&'g AtomicU64>,
    pub(super) frame: Frame,
    /// No request is decided before this time.
    pub(super) floor: u64,
}

/// The ring at one instant. A slot that now outranks `newest` has been overwritten since.
#[derive(Clone, Copy)]
struct Head {
    index: usize,
    newest: u64,
    /// The word in the following slot.
    oldest: u64,
    tail_hint: usize,
}

/// The live entries at one instant. Positions count slots after the head, from 1 for the oldest
/// to the ring's length for the head itself.
struct Window<'g> {
    ring: Ring<'g>,
    head: Head,
    /// The position of the newest expired entry, or 0.
    expired: usize,
    baseline: u64,
    first_live: u64,
    /// Set if a slot that was needed had been overwritten.
    torn: std::cell::Cell<bool>,
}

impl<'g> Ring<'g> {
    #[inline(always)]
    pub(super) fn attempt(
        self,
        log: &SlidingLog,
        now: Moment,
        demand: Demand,
    ) -> Result<Ruling, Setback> {
        let head = self.head();
        let at = now.no_earlier_than(self.floor_at(head)).millis;
        let window = self.window(head, log.expired_through(at));
        window.intact()?;
        let ruling = log.assess(&window, at, demand);
        window.intact()?;
        if ruling.charged_at.is_some() {
            window.record(at, demand.cost.into())?;
        }
        Ok(ruling)
    }

    /// A copy of the entries that count at the time of the newest.
    pub(super) fn read(self, log: &SlidingLog) -> Log {
        loop {
            let head = self.head();
            let floor = self.floor_at(head);
            let window = self.window(head, log.expired_through(floor));
            let mut copy = Log::starting_at(floor, window.entries() + 1);
            let mut total = window.baseline;
            for position in window.expired + 1..=self.slots.len() {
                let word = window.word(position);
                if window.torn.get() {
                    break;
                }
                copy.record(self.frame.time(word), self.frame.value(word) - total);
                total = self.frame.value(word);
            }
            if !window.torn.get() {
                return copy;
            }
        }
    }

    /// Freezes the ring.
    pub(super) fn seal(self) {
        loop {
            let head = self.head();
            let mark = || self.swap(self.after(head.index, 1), head.oldest, head.oldest | SEALED);
            if head.oldest & SEALED != 0 || (self.close(head) && mark()) {
                return;
            }
        }
    }

    pub(super) fn expires_at(self, log: &SlidingLog) -> u64 {
        let newest = self.head().newest;
        let last_entry = (rank(newest) != 0).then(|| self.frame.time(newest) + log.window);
        last_entry.unwrap_or(0).max(self.floor)
    }

    #[inline(always)]
    fn head(self) -> Head {
        let hints = self.hints.map_or(0, |hints| hints.load(Acquire));
        let (mut index, tail_hint) = (hints as u32 as usize, (hints >> 32) as usize);
        loop {
            let newest = self.load(index);
            let oldest = self.load(self.after(index, 1));
            if rank(oldest) <= rank(newest) {
                return Head {
                    index,
                    newest,
                    oldest,
                    tail_hint,
                };
            }
            let is_newer = |steps| rank(self.load(self.after(index, steps))) > rank(newest);
            index = self.after(index, gallop(1, self.slots.len() - 1, is_newer));
        }
    }

    #[inline(always)]
    fn window(self, head: Head, expired_through: Option<u64>) -> Window<'g> {
        let cutoff = self.frame.rank_through(expired_through);
        let (len, total) = (self.slots.len(), self.frame.value(head.newest));
        let mut window = Window {
            ring: self,
            head,
            expired: len,
            baseline: total,
            first_live: head.oldest,
            torn: false.into(),
        };
        if rank(head.oldest) > cutoff {
            (window.expired, window.baseline) = (0, total.wrapping_sub(len as u64));
        } else if rank(head.newest) > cutoff {
            let is_expired = |word| rank(word) <= cutoff;
            let mut position = self.after(head.tail_hint, len - head.index).max(1);
            let (mut last, mut first_live) = (window.word(position), window.word(position + 1));
            if !is_expired(last) || is_expired(first_live) {
                let start = if is_expired(last) { position + 1 } else { 1 };
                position = gallop(start.min(len - 1), len - 1, |p| is_expired(window.word(p)));
                (last, first_live) = (window.word(position), window.word(position + 1));
            }
            window.expired = position;
            (window.baseline, window.first_live) = (self.frame.value(last), first_live);
        }
        window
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

    /// `steps` is at most the ring's length.
    #[inline(always)]
    fn after(self, index: usize, steps: usize) -> usize {
        let index = index + steps;
        index.min(index.wrapping_sub(self.slots.len()))
    }

    #[inline(always)]
    fn load(self, index: usize) -> u64 {
        self.slots[index].load(Acquire)
    }

    #[inline(always)]
    fn swap(self, index: usize, old: u64, new: u64) -> bool {
        (self.slots[index].compare_exchange(old, new, Release, Relaxed)).is_ok()
    }
}

impl Window<'_> {
    #[inline(always)]
    fn entries(&self) -> usize {
        self.ring.slots.len() - self.expired
    }

    #[inline(always)]
    fn word(&self, position: usize) -> u64 {
        if position == self.ring.slots.len() {
            return self.head.newest;
        }
        let word = self.ring.load(self.ring.after(self.head.index, position));
        if rank(word) > rank(self.head.newest) {
            self.torn.set(true);
        }
        word
    }

    #[inline(always)]
    fn intact(&self) -> Result<(), Setback> {
        require(!self.torn.get(), Setback::LostRace)
    }

    /// Commits a request.
    #[inline(always)]
    fn record(&self, at: u64, cost: u64) -> Result<(), Setback> {
        let Self { ring, head, .. } = *self;
        let (slots, used) = (ring.slots.len(), self.used() + cost);
        let word = ring.frame.pack(at, ring.frame.value(head.newest) + cost);
        let word = word.ok_or(Setback::NeedsRewrite)?;
        let gap = at - ring.frame.time(head.newest);
        if gap == 0 && head.newest & OPEN != 0 {
            require(holds(slots, self.entries(), used), Setback::NeedsRewrite)?;
            return require(
                ring.swap(head.index, head.newest, word | OPEN),
                Setback::LostRace,
            );
        }

        let entries = self.entries() + 1;
        let is_sparse = slots > 2 * MIN_SLOTS && entries < slots / SPARSE;
        let has_room = head.oldest & SEALED == 0 && !is_sparse && holds(slots, entries, used);
        require(has_room, Setback::NeedsRewrite)?;
        let next = ring.after(head.index, 1);
        let word = if gap <= BUSY_MILLIS {
            word | OPEN
        } else {
            word
        };
        require(
            ring.close(head) && ring.swap(next, head.oldest, word),
            Setback::LostRace,
        )?;
        if let Some(shared) = ring.hints {
            shared.store(hints(next, ring.after(head.index, self.expired)), Release);
        }
        Ok(())
    }
}

#[inline(always)]
fn require(condition: bool, otherwise: Setback) -> Result<(), Setback> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Live for Window<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.ring.frame.value(self.head.newest) - self.baseline
    }

    #[inline(always)]
    fn newest_at(&self) -> u64 {
        self.ring.frame.time(self.head.newest)
    }

    #[inline(always)]
    fn frees(&self, units: u64) -> u64 {
        let frame = self.ring.frame;
        let falls_short = |word| frame.value(word) < self.baseline + units;
        if units == 1 || !falls_short(self.first_live) {
            return frame.time(self.first_live);
        }
        let last = self.ring.slots.len() - 1;
        let position = gallop(self.expired + 1, last, |p| falls_short(self.word(p)));
        frame.time(self.word(position + 1))
    }
}
