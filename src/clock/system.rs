//! The system's monotonic clock, and how far the wall clock has stepped away from it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{LazyLock, Mutex};
use std::time::{Instant, SystemTime};

use crate::model::time::{Moment, NANOS_PER_MILLI};

const MILLI: u64 = NANOS_PER_MILLI as u64;

/// How often the two clocks are compared, which is how long a step can go unnoticed.
const COMPARE_NANOS: u64 = 10 * MILLI;

/// A comparison that took longer than this was interrupted, and is made again.
const MAX_COMPARISON_NANOS: u64 = 5_000;

/// The wall clock minus the steady one. Both are slewed alike, so only a step or a suspend
/// changes it.
static SKEW_NANOS: AtomicI64 = AtomicI64::new(0);
static HIGHEST_SKEW_NANOS: AtomicI64 = AtomicI64::new(0);
static HIGHEST_WALL_MILLIS: AtomicU64 = AtomicU64::new(0);

pub(super) struct ClockReading {
    pub(super) steady: Moment,
    pub(super) wall: Moment,
    pub(super) set_back_millis: u64,
}

/// The monotonic clock, which starts at Unix time.
pub(super) fn steady_nanos() -> u64 {
    static ORIGIN: LazyLock<(u64, Instant)> = LazyLock::new(|| (wall_nanos(), Instant::now()));
    let (unix_nanos, start) = *ORIGIN;
    unix_nanos + start.elapsed().as_nanos() as u64
}

/// Both clocks as of a reading of [`steady_nanos`].
pub(super) fn read(steady: u64) -> ClockReading {
    compare_clocks(steady);
    let skew = SKEW_NANOS.load(Acquire);
    ClockReading {
        steady: Moment::from_nanos(steady),
        wall: Moment::from_nanos(steady.saturating_add_signed(skew)),
        set_back_millis: HIGHEST_SKEW_NANOS.load(Relaxed).abs_diff(skew) / MILLI,
    }
}

/// The latest time from which the wall clock has been set back, or 0.
pub(crate) fn highest_wall_millis() -> u64 {
    HIGHEST_WALL_MILLIS.load(Relaxed)
}

fn wall_nanos() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos() as u64
}

/// Measures the skew, if that is due and no other thread is measuring it.
fn compare_clocks(before: u64) {
    static NEXT_NANOS: AtomicU64 = AtomicU64::new(0);
    static TURN: Mutex<()> = Mutex::new(());
    if before < NEXT_NANOS.load(Relaxed) {
        return;
    }
    let Ok(_turn) = TURN.try_lock() else {
        return;
    };
    let (before, wall, after) = (steady_nanos(), wall_nanos(), steady_nanos());
    let [least, most] = [after, before].map(|steady| wall.wrapping_sub(steady) as i64);
    let known = SKEW_NANOS.load(Relaxed);
    if !(least..=most).contains(&known) {
        if most < known {
            let left = before.saturating_add_signed(known) / MILLI;
            HIGHEST_WALL_MILLIS.fetch_max(left, Relaxed);
        }
        HIGHEST_SKEW_NANOS.fetch_max(least, Relaxed);
        // Take the lowest skew that fits the readings, so that a window never renews before the
        // wall clock says so.
        SKEW_NANOS.store(least, Release);
    }
    if after - before <= MAX_COMPARISON_NANOS {
        NEXT_NANOS.store(after + COMPARE_NANOS, Relaxed);
    }
}
