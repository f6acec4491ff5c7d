//! The store's `crate::sync`, on loom.
//!
//! Loom remembers only the last access to an atomic. When a thread loads and then swaps, its own
//! load hides an earlier load by another thread, and the order in which the swap comes first is
//! never tried. So each atomic here has a marker for each racer: a load touches the racer's own,
//! and a write touches those of the others. Markers are relaxed and never read, so they add
//! schedules and no synchronisation.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use loom::sync::{Mutex, MutexGuard, atomic as inner};
pub(crate) use loom::thread_local;

pub(crate) use crate::common::atomics::{AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use crate::common::stand_ins::*;

const MAX_RACERS: usize = 3;

loom::thread_local! {
    static RACER: Cell<Option<usize>> = Cell::new(None);
}

/// Runs `work` as one of the threads that race.
pub(crate) fn racing_as<T>(racer: usize, work: impl FnOnce() -> T) -> T {
    RACER.with(|own| own.set(Some(racer)));
    let result = work();
    RACER.with(|own| own.set(None));
    result
}

#[derive(Default)]
pub(crate) struct Observer([Marker; MAX_RACERS]);

#[derive(Default)]
struct Marker {
    object: inner::AtomicBool,
    has_loaded: std::sync::atomic::AtomicBool,
}

impl Observer {
    pub(crate) fn load<T>(&self, step: impl FnOnce() -> T) -> T {
        let result = step();
        if let Some(racer) = RACER.with(Cell::get) {
            self.0[racer].has_loaded.store(true, Relaxed);
            self.0[racer].touch();
        }
        result
    }

    pub(crate) fn write<T>(&self, step: impl FnOnce() -> T) -> T {
        let result = step();
        if let Some(racer) = RACER.with(Cell::get) {
            for (other, marker) in self.0.iter().enumerate() {
                if other != racer && marker.has_loaded.load(Relaxed) {
                    marker.touch();
                }
            }
        }
        result
    }
}

impl Marker {
    /// No thread is switched here: loom puts a conflict down to the step before, the real one.
    fn touch(&self) {
        loom::stop_exploring();
        self.object.store(true, Relaxed);
        loom::explore();
    }
}
