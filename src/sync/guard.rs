//! The process's one [collector](super::collector), and each thread's record in it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::Backoff;

use super::collector::{Collector, FIRST_EPOCH, Lists, Retired, ThreadRecord};

static COLLECTOR: Collector = Collector {
    epoch: AtomicU64::new(FIRST_EPOCH),
    has_garbage: AtomicUsize::new(0),
    lists: Mutex::new(Lists::new()),
};

thread_local! {
    static RECORD: Cell<Option<&'static ThreadRecord>> = const { Cell::new(None) };
    static AT_EXIT: AtExit = const { AtExit };
    /// Set while a thread that is ending has a record for one call.
    static IS_BORROWING: Cell<bool> = const { Cell::new(false) };
}

/// Proof that this thread is pinned: nothing that it can reach is freed.
pub(crate) struct Guard {
    record: &'static ThreadRecord,
    _stays_on_its_thread: PhantomData<*mut ()>,
}

/// A thread's outermost pin, which ends when this is dropped.
pub(crate) struct Pin(Guard);

/// Runs `work` with this thread pinned. Calls may nest.
#[inline(always)]
pub(crate) fn pinned<T>(work: impl FnOnce(&Guard) -> T) -> T {
    let (guard, _pin) = match Pin::try_new() {
        Some(pin) => (Guard::of(pin.0.record), Some(pin)),
        None => pin_slowly(),
    };
    work(&guard)
}

#[cold]
#[inline(never)]
fn pin_slowly() -> (Guard, Option<Pin>) {
    if let Some(record) = RECORD.get() {
        return (Guard::of(record), None);
    }
    let record = COLLECTOR.take_record();
    RECORD.set(Some(record));
    let pin = Pin::try_new();
    // This registers the destructor that gives the record up. It fails if the thread is ending and
    // that destructor has run, so then the record is given up when this pin ends.
    if AT_EXIT.try_with(|_| ()).is_err() {
        IS_BORROWING.set(true);
        record.collect_on_leaving();
    }
    (Guard::of(record), pin)
}

impl Pin {
    /// `None` if the thread is pinned already, or has no record yet.
    #[inline(always)]
    pub(crate) fn try_new() -> Option<Self> {
        let record = RECORD.get()?;
        COLLECTOR.pin(record).then(|| Self(Guard::of(record)))
    }

    #[inline(always)]
    pub(crate) fn guard(&self) -> &Guard {
        &self.0
    }
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.record.unpin() {
            collect(self.0.record);
        }
    }
}

#[cold]
#[inline(never)]
fn collect(record: &ThreadRecord) {
    // The flag is cleared first, as a destructor that runs meanwhile may pin again.
    let is_borrowed = IS_BORROWING.replace(false);
    COLLECTOR.collect(record);
    if is_borrowed {
        drop(AtExit);
    }
}

impl Guard {
    #[inline(always)]
    fn of(record: &'static ThreadRecord) -> Self {
        Self {
            record,
            _stays_on_its_thread: PhantomData,
        }
    }

    /// A small number that no other live thread has.
    #[inline(always)]
    pub(crate) fn thread_index(&self) -> usize {
        self.record.index
    }

    /// Schedules `free(pointer, bytes)` for when all threads that are pinned now have unpinned.
    ///
    /// # Safety
    ///
    /// No thread that pins later can reach `pointer`, and the call is then sound on any thread.
    pub(crate) unsafe fn retire(
        &self,
        pointer: *mut (),
        free: unsafe fn(*mut (), usize),
        bytes: usize,
    ) {
        // SAFETY: as the caller promises, and a guard stays on its pinned thread.
        unsafe {
            COLLECTOR.retire(
                self.record,
                Retired {
                    pointer,
                    free,
                    bytes,
                },
            )
        }
    }

    /// Makes this thread flush when it unpins, if there is anything to free.
    pub(crate) fn flush_on_leaving(&self) {
        COLLECTOR.flush_on_leaving(self.record);
    }
}

/// Frees everything that has been retired, unless a thread stays pinned. It waits for the
/// collector's lock, so no request calls it.
pub(crate) fn reclaim() {
    let backoff = Backoff::new();
    while !COLLECTOR.reclaim() && !backoff.is_completed() {
        backoff.snooze();
    }
}

/// Frees a bounded amount of what has been retired, and waits for nothing.
pub(crate) fn try_reclaim() {
    COLLECTOR.try_reclaim();
}

struct AtExit;

impl Drop for AtExit {
    fn drop(&mut self) {
        if let Some(record) = RECORD.take() {
            COLLECTOR.give_up(record);
        }
    }
}
