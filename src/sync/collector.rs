//! Frees memory once no thread can still be reading it, by epochs.
//!
//! A thread is *pinned* while it uses the store: its record then holds the epoch in which it came.
//! What it unlinks, it *retires* to a bag in its record. A *flush* takes the bags of all threads, idle
//! ones too, and starts a new epoch. Those bags are freed when no thread of their epoch or an earlier
//! one is left, by the last such thread as it leaves.
//!
//! crossbeam-epoch would leave an idle thread's bag with that thread. One old segment in it keeps
//! every later policy alive, so updates would leak for as long as the thread is idle.
//!
//! ```text
//!           63            1          0
//! record   |    epoch      | must collect |      0 if the thread is not pinned
//! ```
//!
//! # Orderings
//!
//! A thread pins with a read-modify-write of its record, and the collector reads the record with
//! another, so one of the two comes first. If it is the pin, the collector sees its epoch. If not, the
//! thread sees all that was unlinked before, and cannot find it. A thread that reads a new epoch has
//! seen that too. Pinning and unpinning both release the thread's earlier reads.
//!
//! # Progress
//!
//! Only [`Collector::reclaim`], and taking or giving up a record, wait for the collector's lock.

#![allow(unsafe_code)]

use std::collections::{BTreeSet, VecDeque};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{AtomicPtr, AtomicU64, AtomicUsize, Mutex, MutexGuard};

/// A thread flushes when it has retired this much.
const FLUSH_BYTES: usize = 16 << 10;

/// A request stops freeing bags once it has freed this much more than twice what it has retired,
/// which bounds its pause.
const FREE_BYTES: usize = 64 << 10;

const UNPINNED: u64 = 0;
const MUST_COLLECT: u64 = 1;
pub(super) const FIRST_EPOCH: u64 = 2;
const NEXT_EPOCH: u64 = 2;

pub(super) struct Collector {
    pub(super) epoch: AtomicU64,
    /// It is 1 from a retirement until everything is freed.
    pub(super) has_garbage: AtomicUsize,
    pub(super) lists: Mutex<Lists>,
}

pub(super) struct Lists {
    records: Vec<&'static ThreadRecord>,
    /// The indexes of records that no thread has. The lowest goes first, so that they stay small.
    vacant: BTreeSet<usize>,
    /// Each with the epoch in which it was flushed, oldest first.
    bags: VecDeque<(u64, Bag)>,
}

/// One thread's state in the collector. When the thread ends, its record is reused for another.
#[repr(align(128))]
pub(super) struct ThreadRecord {
    word: AtomicU64,
    pub(super) index: usize,
    /// Null if there is none. Whoever swaps it out owns it.
    bag: AtomicPtr<Bag>,
    /// The bytes retired since this thread last flushed. No other thread uses this field or the next.
    retired_bytes: AtomicUsize,
    wants_flush: AtomicUsize,
}

#[derive(Default)]
struct Bag {
    items: Vec<Retired>,
    bytes: usize,
}

/// An allocation that is to be freed by `free(pointer, bytes)`.
pub(super) struct Retired {
    pub(super) pointer: *mut (),
    pub(super) free: unsafe fn(*mut (), usize),
    pub(super) bytes: usize,
}

// SAFETY: `Collector::retire` requires that any thread may free it.
unsafe impl Send for Retired {}

impl ThreadRecord {
    /// Ends a pin. True if the thread must then call [`Collector::collect`].
    #[inline(always)]
    pub(super) fn unpin(&self) -> bool {
        let word = self.word.load(Relaxed);
        self.word.store(UNPINNED, Release);
        word & MUST_COLLECT != 0
    }

    /// Makes [`unpin`](Self::unpin) return true. The thread is pinned.
    pub(super) fn collect_on_leaving(&self) {
        self.word.fetch_or(MUST_COLLECT, Relaxed);
    }
}

impl Collector {
    /// False if the thread is pinned already.
    #[inline(always)]
    pub(super) fn pin(&self, record: &ThreadRecord) -> bool {
        let epoch = self.epoch.load(Acquire);
        (record
            .word
            .compare_exchange(UNPINNED, epoch, AcqRel, Relaxed))
        .is_ok()
    }

    /// Frees something once all threads that are pinned now have left.
    ///
    /// # Safety
    ///
    /// This thread has the record and is pinned. No thread that pins later can reach the item, and
    /// freeing it is then sound on any thread.
    pub(super) unsafe fn retire(&self, record: &ThreadRecord, item: Retired) {
        let retired_bytes = record.retired_bytes.load(Relaxed) + item.bytes;
        record.retired_bytes.store(retired_bytes, Relaxed);
        let mut bag = take_bag(record).unwrap_or_default();
        bag.bytes += item.bytes;
        bag.items.push(item);
        // This is a swap, so that a flush either gets the bag or is seen to have cleared the flag.
        record.bag.swap(Box::into_raw(bag), AcqRel);
        if self.has_garbage.load(Relaxed) == 0 {
            self.has_garbage.store(1, Relaxed);
        }
        if retired_bytes >= FLUSH_BYTES {
            self.flush_on_leaving(record);
        }
    }

    /// Makes a pinned thread flush when it unpins, if there is anything to free.
    pub(super) fn flush_on_leaving(&self, record: &ThreadRecord) {
        if self.has_garbage.load(Relaxed) != 0 {
            record.wants_flush.store(1, Relaxed);
            record.collect_on_leaving();
        }
    }

    /// Frees some of what a thread that has just unpinned may have kept alive.
    pub(super) fn collect(&self, record: &ThreadRecord) {
        let Ok(mut lists) = self.lists.try_lock() else {
            return;
        };
        let mut budget = FREE_BYTES;
        if record.wants_flush.swap(0, Relaxed) != 0 {
            budget += 2 * record.retired_bytes.swap(0, Relaxed);
            self.flush(&mut lists);
        }
        self.free(lists, budget);
    }

    /// Frees all that has been retired and that no pinned thread can reach. False if some is left.
    pub(super) fn reclaim(&self) -> bool {
        if self.has_garbage.load(Relaxed) != 0 {
            let mut lists = self.lock();
            self.flush(&mut lists);
            self.free(lists, usize::MAX);
        }
        self.has_garbage.load(Relaxed) == 0
    }

    /// As [`reclaim`](Self::reclaim), but it waits for nothing and frees a bounded amount.
    pub(super) fn try_reclaim(&self) {
        if self.has_garbage.load(Relaxed) != 0
            && let Ok(mut lists) = self.lists.try_lock()
        {
            self.flush(&mut lists);
            self.free(lists, 4 * FREE_BYTES);
        }
    }

    /// A record that no other thread has.
    pub(super) fn take_record(&self) -> &'static ThreadRecord {
        let mut lists = self.lock();
        let next_index = lists.records.len();
        let index = lists.vacant.pop_first().unwrap_or(next_index);
        if index == next_index {
            lists.records.push(Box::leak(Box::new(ThreadRecord {
                word: AtomicU64::new(UNPINNED),
                index,
                bag: AtomicPtr::new(ptr::null_mut()),
                retired_bytes: AtomicUsize::new(0),
                wants_flush: AtomicUsize::new(0),
            })));
        }
        lists.records[index]
    }

    /// The thread is not pinned, and will not use the record again.
    pub(super) fn give_up(&self, record: &ThreadRecord) {
        self.lock().vacant.insert(record.index);
    }

    /// Takes every thread's bag, and starts a new epoch.
    fn flush(&self, lists: &mut Lists) {
        self.has_garbage.store(0, Relaxed);
        let (epoch, older) = (self.epoch.load(Relaxed), lists.bags.len());
        let bags = lists.records.iter().filter_map(|record| take_bag(record));
        lists.bags.extend(bags.map(|bag| (epoch, *bag)));
        if lists.bags.len() != older {
            self.epoch.store(epoch + NEXT_EPOCH, Release);
        }
    }

    /// Frees the bags that no pinned thread can reach, until about `budget` bytes are gone. The lock
    /// is released first, as users' destructors may run.
    fn free(&self, mut lists: MutexGuard<'_, Lists>, mut budget: usize) {
        let Some(&(newest, _)) = lists.bags.back() else {
            return;
        };
        let epochs = lists.records.iter().map(|record| epoch_of(record, newest));
        let (oldest, mut unreachable) = (epochs.min().unwrap_or(u64::MAX), Vec::new());
        while budget != 0
            && let Some((_, bag)) = lists.bags.pop_front_if(|(epoch, _)| *epoch < oldest)
        {
            budget = budget.saturating_sub(bag.bytes);
            unreachable.push(bag.items);
        }
        if !lists.bags.is_empty() {
            self.has_garbage.store(1, Relaxed);
        }
        drop(lists);
        for Retired {
            pointer,
            free,
            bytes,
        } in unreachable.into_iter().flatten()
        {
            // A custom strategy that panics when it is dropped must not fail another key's request.
            // SAFETY: every thread that could reach the pointer has left, as `retire` promised.
            let _ = catch_unwind(|| unsafe { free(pointer, bytes) });
        }
    }

    fn lock(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lists {
    pub(super) const fn new() -> Self {
        Self {
            records: Vec::new(),
            vacant: BTreeSet::new(),
            bags: VecDeque::new(),
        }
    }
}

fn take_bag(record: &ThreadRecord) -> Option<Box<Bag>> {
    let bag = record.bag.swap(ptr::null_mut(), AcqRel);
    // SAFETY: it came from a `Box`, and the swap has made it this thread's.
    (!bag.is_null()).then(|| unsafe { Box::from_raw(bag) })
}

/// The epoch in which a thread was pinned, or `u64::MAX` if it is not pinned. If the thread holds back
/// the bags of the epoch `waiting`, it is asked to collect when it unpins.
fn epoch_of(record: &ThreadRecord, waiting: u64) -> u64 {
    let word = record.word.fetch_add(0, AcqRel);
    if word == UNPINNED {
        return u64::MAX;
    }
    let epoch = word & !MUST_COLLECT;
    // If the thread misses this, the bags wait for the next flush.
    if epoch <= waiting {
        let _ = (record.word).compare_exchange(word, word | MUST_COLLECT, Relaxed, Relaxed);
    }
    epoch
}
