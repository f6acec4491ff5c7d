//! The live clock.
//!
//! Its source is the system's monotonic clock, which starts at Unix time when the process first
//! asks. Where the kernel derives that clock from the processor's cycle counter, each thread asks
//! the system once a millisecond and counts cycles in between, which takes less than half as long.
//!
//! A reading is never ahead of the system's clock, and at most about 2 µs behind it.

mod cycles;
mod system;

use std::cell::Cell;

pub(crate) use self::system::highest_wall_millis;
use crate::model::time::{Moment, Now, When};

/// A reading that took longer than this part of a millisecond, which is 1.5 µs, was interrupted.
const MAX_READING: u32 = u32::MAX / 666;

/// A thread's last reading of the system's clock, and how to count on from it.
struct Anchor {
    steady: Cell<Moment>,
    wall_millis: Cell<u64>,
    set_back_millis: Cell<u64>,
    cycles: Cell<u64>,
    /// For how many cycles both clocks stay in the same millisecond. 0 if cycles are not counted.
    span: Cell<u64>,
    rate: Cell<cycles::CycleRate>,
}

thread_local! {
    static ANCHOR: Anchor = const {
        Anchor {
            steady: Cell::new(Moment::at(0)),
            wall_millis: Cell::new(0),
            set_back_millis: Cell::new(0),
            cycles: Cell::new(0),
            span: Cell::new(0),
            rate: Cell::new(cycles::CycleRate::UNKNOWN),
        }
    };
}

/// The time of a request.
#[inline(always)]
pub(crate) fn read(when: When) -> Now {
    match when {
        When::Live => now(),
        When::At(millis) => Now::at(millis),
    }
}

/// As [`read`], but `None` if that would have to ask the system.
#[inline(always)]
pub(crate) fn try_read(when: When) -> Option<Now> {
    match when {
        When::Live if cycles::MAY_BE_USABLE => ANCHOR.with(Anchor::elapsed).map(after_anchor),
        _ => Some(read(when)),
    }
}

#[inline(always)]
pub(crate) fn now() -> Now {
    after_anchor(ANCHOR.with(Anchor::elapsed).unwrap_or_else(|| {
        ask_system();
        0
    }))
}

#[inline(always)]
fn after_anchor(since_anchor: u32) -> Now {
    let steady = ANCHOR.with(|anchor| anchor.steady.get());
    Now {
        steady: Moment {
            fraction: steady.fraction + since_anchor,
            ..steady
        },
        wall_millis: ANCHOR.with(|anchor| anchor.wall_millis.get()),
        set_back_millis: ANCHOR.with(|anchor| anchor.set_back_millis.get()),
        is_live: true,
    }
}

/// The steady clock's millisecond at this thread's last reading.
#[inline(always)]
pub(crate) fn last_read_millis() -> u64 {
    ANCHOR.with(|anchor| anchor.steady.get().millis)
}

#[cold]
#[inline(never)]
fn ask_system() {
    ANCHOR.with(Anchor::renew);
}

impl Anchor {
    /// The part of a millisecond since this reading, if it can be counted.
    #[inline(always)]
    fn elapsed(&self) -> Option<u32> {
        if self.span.get() == 0 {
            return None;
        }
        let elapsed = cycles::count().wrapping_sub(self.cycles.get());
        (elapsed < self.span.get()).then(|| self.rate.get().fraction_in(elapsed))
    }

    fn renew(&self) {
        let count = || cycles::is_usable().then(cycles::count);
        let (before, nanos, after) = (count(), system::steady_nanos(), count());
        let reading = system::read(nanos);
        self.steady.set(reading.steady);
        self.wall_millis.set(reading.wall.millis);
        self.set_back_millis.set(reading.set_back_millis);
        if let Some((before, after)) = before.zip(after) {
            let took = after.wrapping_sub(before);
            let rate = cycles::measure_rate(after, nanos, took);
            let span =
                rate.cycles_in(u32::MAX - reading.steady.fraction.max(reading.wall.fraction));
            self.span.set(if took < rate.cycles_in(MAX_READING) {
                span
            } else {
                0
            });
            // Count from the later of the two, so that this clock can lag behind the system's but
            // never lead it.
            self.cycles.set(after);
            self.rate.set(rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_never_go_back_and_stay_within_microseconds_of_the_system() {
        let (end, mut last) = (system::steady_nanos() + 100_000_000, Moment::at(0));
        while last < Moment::from_nanos(end) {
            let (before, reading, after) =
                (system::steady_nanos(), now().steady, system::steady_nanos());
            let bounds = Moment::from_nanos(before - 5_000)..Moment::from_nanos(after + 1_000);
            assert!(
                reading >= last && bounds.contains(&reading),
                "{reading:?}, {bounds:?}"
            );
            last = reading;
        }
    }
}
