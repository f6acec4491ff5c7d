//! Frees memory once no thread can still be reading it, by epochs. One collector serves the process.
//!
//! A thread is *pinned* while it uses the store: its record then holds the epoch in which it came.
//! What it unlinks, it *retires* to a list in its record. A *flush* takes the lists of all threads,
//! idle ones too, and starts a new epoch. That batch is freed when no thread of its epoch or an
//! earlier one is left, by the last such thread as it leaves.
//!
//! # Orderings
//!
//! Pinning is a plain store, which saves about 3 ns a request over an atomic exchange. A flush
//! makes up for it with a barrier on all threads: after that, either the flush sees a thread's
//! pin, or that thread sees the unlinking. Where there is no such barrier, pinning has a fence.
//!
//! # Progress
//!
//! Only [`reclaim`] and a thread's first and last use wait for the collector's lock.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::marker::PhantomData;
use std::panic::catch_unwind;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_utils::Backoff;

use super::os;

/// A thread flushes when it has retired this much.
const FLUSH_BYTES: usize = 64 << 10;

/// A request frees at most this much more than twice what it has retired, which bounds its pause.
const FREE_BYTES: usize = 256 << 10;

const UNPINNED: u64 = 0;

/// A value below every real epoch. A thread writes it to its own record to make sure that it
/// collects when it unpins.
const OUTDATED: u64 = 2;

/// Set in the epoch where pinning needs a fence.
const FENCED: u64 = 1;
const NEXT_EPOCH: u64 = 2;

static EPOCH: AtomicU64 = AtomicU64::new(OUTDATED + NEXT_EPOCH);

/// Set from a retirement until everything is freed.
static HAS_GARBAGE: AtomicBool = AtomicBool::new(false);

static COLLECTOR: Mutex<Collector> = Mutex::new(Collector {
    records: Vec::new(),
    vacant: BTreeSet::new(),
    batches: VecDeque::new(),
});

thread_local! {
    static RECORD: Cell<Option<&'static ThreadRecord>> = const { Cell::new(None) };
    static AT_EXIT: AtExit = const { AtExit };
}

/// One thread's state in the collector. When the thread ends, its record is reused for another.
#[derive(Default)]
#[repr(align(128))]
struct ThreadRecord {
    epoch: AtomicU64,
    index: usize,
    retired: AtomicPtr<Retired>,
    /// The bytes retired since this thread last flushed. No other thread uses this field.
    retired_bytes: AtomicUsize,
    wants_flush: AtomicBool,
}

/// An allocation that is to be freed, in a list.
struct Retired {
    pointer: *mut (),
    free: unsafe fn(*mut ()),
    bytes: usize,
    next: *mut Retired,
}

/// A list of what was retired up to an epoch.
struct RetiredList {
    epoch: u64,
    first: *mut Retired,
}

// SAFETY: `Guard::retire` requires that any thread may free what is in the list.
unsafe impl Send for RetiredList {}

struct Collector {
    records: Vec<&'static ThreadRecord>,
    /// The indexes of records that no thread has. The lowest goes first, so that they stay small.
    vacant: BTreeSet<usize>,
    batches: VecDeque<RetiredList>,
}

/// Proof that this thread is pinned: nothing that it can reach is freed.
pub(crate) struct Guard {
    record: &'static ThreadRecord,
    is_outermost: bool,
    _stays_on_its_thread: PhantomData<*mut ()>,
}

/// Runs `work` with this thread pinned. Calls may nest.
#[inline(always)]
pub(crate) fn pinned<T>(work: impl FnOnce(&Guard) -> T) -> T {
    let record = RECORD.get().unwrap_or_else(join);
    let is_outermost = record.epoch.load(Relaxed) == UNPINNED;
    if is_outermost {
        // Acquire, so that a thread of a new epoch sees what was unlinked before it began.
        let epoch = EPOCH.load(Acquire);
        record.epoch.store(epoch, Relaxed);
        if epoch & FENCED != 0 {
            std::hint::cold_path();
            fence(SeqCst);
        }
        compiler_fence(SeqCst);
    }
    work(&Guard {
        record,
        is_outermost,
        _stays_on_its_thread: PhantomData,
    })
}

impl Guard {
    /// A small number that no other live thread has.
    #[inline(always)]
    pub(crate) fn thread_index(&self) -> usize {
        self.record.index
    }

    /// Has `free(pointer)` called once all threads that are pinned now have left.
    ///
    /// # Safety
    ///
    /// No thread that pins later can reach `pointer`, and the call is then sound on any thread.
    pub(crate) unsafe fn retire(&self, pointer: *mut (), free: unsafe fn(*mut ()), bytes: usize) {
        let record = self.record;
        let link = Box::into_raw(Box::new(Retired {
            pointer,
            free,
            bytes,
            next: ptr::null_mut(),
        }));
        let _ = record.retired.fetch_update(SeqCst, Relaxed, |next| {
            // SAFETY: the link is not shared until the swap succeeds.
            unsafe { (*link).next = next };
            Some(link)
        });
        // This and `flush` both use `SeqCst`. So either the flush takes the new link, or this
        // thread sees that the flush cleared the flag, and sets it again.
        if !HAS_GARBAGE.load(SeqCst) {
            HAS_GARBAGE.store(true, SeqCst);
        }
        let retired_bytes = record.retired_bytes.load(Relaxed) + bytes;
        record.retired_bytes.store(retired_bytes, Relaxed);
        if retired_bytes >= FLUSH_BYTES {
            self.flush_on_leaving();
        }
    }

    /// Has this thread flush when it is no longer pinned, if there is anything to free.
    pub(crate) fn flush_on_leaving(&self) {
        if HAS_GARBAGE.load(Relaxed) {
            self.record.wants_flush.store(true, Relaxed);
            self.record.epoch.store(OUTDATED, Relaxed);
        }
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_outermost {
            let came_in = self.record.epoch.load(Relaxed);
            // Release, so that this thread's reads come before whatever frees their memory.
            self.record.epoch.store(UNPINNED, Release);
            compiler_fence(SeqCst);
            if EPOCH.load(Relaxed) != came_in {
                collect(self.record);
            }
        }
    }
}

/// Frees everything that has been retired, unless a thread stays pinned. It waits for the
/// collector's lock, so no request calls it.
pub(crate) fn reclaim() {
    let backoff = Backoff::new();
    while HAS_GARBAGE.load(Relaxed) && !backoff.is_completed() {
        let mut collector = lock();
        collector.flush();
        free(collector, usize::MAX);
        backoff.snooze();
    }
}

/// Frees a bounded amount of what has been retired, and waits for nothing.
pub(crate) fn try_reclaim() {
    if HAS_GARBAGE.load(Relaxed)
        && let Ok(mut collector) = COLLECTOR.try_lock()
    {
        collector.flush();
        free(collector, FREE_BYTES);
    }
}

/// Runs when a thread unpins. It frees some of the memory that its pin may have kept alive.
#[cold]
#[inline(never)]
fn collect(record: &ThreadRecord) {
    let Ok(mut collector) = COLLECTOR.try_lock() else {
        return;
    };
    let mut budget = FREE_BYTES;
    if record.wants_flush.swap(false, Relaxed) {
        budget += 2 * record.retired_bytes.swap(0, Relaxed);
        collector.flush();
    }
    free(collector, budget);
}

/// Frees about `budget` bytes at most. The lock is released first, as users' destructors may run.
fn free(mut collector: MutexGuard<'_, Collector>, budget: usize) {
    let mut link = collector.take_unreachable(budget);
    drop(collector);
    while !link.is_null() {
        // SAFETY: the link came from a `Box`, and this thread has taken it off the collector.
        let Retired {
            pointer,
            free,
            next,
            ..
        } = *unsafe { Box::from_raw(link) };
        // A custom state that panics when it is dropped must not fail another key's request.
        // SAFETY: every thread that could reach the pointer has left, as `retire` promised.
        let _ = catch_unwind(|| unsafe { free(pointer) });
        link = next;
    }
}

impl Collector {
    /// Makes batches of all that is retired, and starts a new epoch.
    fn flush(&mut self) {
        HAS_GARBAGE.store(false, SeqCst);
        let (epoch, older) = (EPOCH.load(Relaxed), self.batches.len());
        for record in &self.records {
            if !record.retired.load(SeqCst).is_null() {
                let first = record.retired.swap(ptr::null_mut(), Acquire);
                self.batches.push_back(RetiredList { epoch, first });
            }
        }
        if self.batches.len() == older {
            return;
        }
        EPOCH.fetch_add(NEXT_EPOCH, SeqCst);
        fence(SeqCst);
        if epoch & FENCED == 0 && !os::barrier() {
            // The barrier worked at first, but a sandbox now forbids it. Pins use a fence from here
            // on. These batches are leaked, since nothing shows that no thread is reading them.
            EPOCH.fetch_or(FENCED, SeqCst);
            self.batches.truncate(older);
        }
    }

    /// Takes a list of about `budget` bytes that no pinned thread can reach.
    fn take_unreachable(&mut self, mut budget: usize) -> *mut Retired {
        let epochs = self.records.iter().map(|record| record.epoch.load(Acquire));
        let oldest = epochs.filter(|&epoch| epoch != UNPINNED).min();
        let mut taken = ptr::null_mut();
        while let Some(batch) = self.batches.front_mut()
            && oldest.is_none_or(|oldest| batch.epoch < oldest)
            && budget != 0
        {
            // SAFETY: a batch is never empty, and the lock makes its links this thread's.
            let link = unsafe { &mut *batch.first };
            budget = budget.saturating_sub(link.bytes);
            (batch.first, link.next, taken) = (link.next, taken, batch.first);
            if batch.first.is_null() {
                self.batches.pop_front();
            }
        }
        if !self.batches.is_empty() {
            HAS_GARBAGE.store(true, SeqCst);
        }
        taken
    }
}

fn lock() -> MutexGuard<'static, Collector> {
    COLLECTOR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives this thread a record.
#[cold]
#[inline(never)]
fn join() -> &'static ThreadRecord {
    let mut collector = lock();
    let next_index = collector.records.len();
    if next_index == 0 && !os::register_barrier() {
        EPOCH.fetch_or(FENCED, SeqCst);
    }
    let index = collector.vacant.pop_first().unwrap_or(next_index);
    if index == next_index {
        let record = ThreadRecord {
            index,
            ..ThreadRecord::default()
        };
        collector.records.push(Box::leak(Box::new(record)));
    }
    let record = collector.records[index];
    RECORD.set(Some(record));
    // Registers the destructor that frees the record for reuse. That fails only while the thread is
    // already ending, and the record is then never reused.
    let _ = AT_EXIT.try_with(|_| ());
    record
}

struct AtExit;

impl Drop for AtExit {
    fn drop(&mut self) {
        if let Some(record) = RECORD.take() {
            lock().vacant.insert(record.index);
        }
    }
}
