//! The store's `crate::clock`. It stands still, except that an operation can give its thread a time.

use std::cell::Cell;

use crate::model::time::{Now, When};
use crate::sync::thread_local;

/// The time at which the clock stands. The times that scenarios give as callers are far from it.
pub(crate) const START: u64 = 1 << 36;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static MILLIS: Cell<u64> = Cell::new(START);
}

/// Runs `work` with this thread's clock that much after [`START`].
pub(crate) fn later_by<T>(millis: u64, work: impl FnOnce() -> T) -> T {
    MILLIS.with(|now| now.set(START + millis));
    let result = work();
    MILLIS.with(|now| now.set(START));
    result
}

pub(crate) fn last_read_millis() -> u64 {
    MILLIS.with(Cell::get)
}

pub(crate) fn now() -> Now {
    Now {
        is_live: true,
        ..Now::at(last_read_millis())
    }
}

pub(crate) fn read(when: When) -> Now {
    match when {
        When::Live => now(),
        When::At(millis) => Now::at(millis),
    }
}

pub(crate) fn highest_wall_millis() -> u64 {
    0
}
