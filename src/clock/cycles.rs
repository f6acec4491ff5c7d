//! The processor's cycle counter, and how fast it runs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

use crate::model::time::{FRACTION_BITS, NANOS_PER_MILLI};

/// The least time between two samples, which makes an estimate good to about 0.02%.
const SAMPLE_NANOS: u64 = 10_000_000;

/// A sample whose reading took more cycles than this is too vague to use.
const MAX_SAMPLE_CYCLES: u64 = 4_000;

/// Two estimates agree if they differ by less than one part in this many. The rate is lowered by
/// as much, so that a count of cycles is never ahead of the system's clock.
const TOLERANCE: u64 = 2_048;

/// Milliseconds per cycle, as a 64-bit fraction.
#[derive(Clone, Copy)]
pub(super) struct CycleRate(u64);

impl CycleRate {
    /// No cycles fit in any time at this rate.
    pub(super) const UNKNOWN: Self = Self(0);

    /// The part of a millisecond that `cycles` take, if they take less than a whole one.
    #[inline(always)]
    pub(super) fn fraction_in(self, cycles: u64) -> u32 {
        (cycles.wrapping_mul(self.0) >> FRACTION_BITS) as u32
    }

    pub(super) fn cycles_in(self, fraction: u32) -> u64 {
        (u64::from(fraction) << FRACTION_BITS)
            .checked_div(self.0)
            .unwrap_or(0)
    }
}

/// The last count of cycles that was paired with a time, and the rate that led up to it.
struct Sample {
    cycles: u64,
    nanos: u64,
    estimate: u64,
}

impl Sample {
    /// Takes in a later sample, and returns the rate if it agrees with the previous estimate.
    /// Estimates disagree across a suspend, a move to another machine or a sharp correction of the
    /// system's clock.
    fn advance(&mut self, cycles: u64, nanos: u64) -> CycleRate {
        let elapsed = (u128::from(nanos - self.nanos) << u64::BITS) / u128::from(NANOS_PER_MILLI);
        let estimate = elapsed.checked_div(cycles.saturating_sub(self.cycles).into());
        let estimate = estimate.and_then(|rate| u64::try_from(rate).ok());
        let (previous, estimate) = (self.estimate, estimate.unwrap_or(0));
        *self = Self {
            cycles,
            nanos,
            estimate,
        };
        let margin = estimate / TOLERANCE;
        if estimate.abs_diff(previous) < margin {
            CycleRate(estimate - margin)
        } else {
            CycleRate::UNKNOWN
        }
    }
}

/// Updates the estimate with a count of `cycles` at the system's time `nanos`, and returns the
/// rate. `took` is how many cycles it took to read the system's time.
pub(super) fn measure_rate(cycles: u64, nanos: u64, took: u64) -> CycleRate {
    static RATE: AtomicU64 = AtomicU64::new(CycleRate::UNKNOWN.0);
    static NEXT_SAMPLE_NANOS: AtomicU64 = AtomicU64::new(0);
    static LAST: Mutex<Sample> = Mutex::new(Sample {
        cycles: 0,
        nanos: 0,
        estimate: 0,
    });

    let is_due = || nanos >= NEXT_SAMPLE_NANOS.load(Relaxed);
    if is_due()
        && took <= MAX_SAMPLE_CYCLES
        && let Ok(mut last) = LAST.try_lock()
        && is_due()
    {
        NEXT_SAMPLE_NANOS.store(nanos + SAMPLE_NANOS, Relaxed);
        RATE.store(last.advance(cycles, nanos).0, Relaxed);
    }
    CycleRate(RATE.load(Relaxed))
}

pub(super) const MAY_BE_USABLE: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// Whether the kernel's own clock is the cycle counter. It then has found that the counter runs
/// at one steady rate and agrees between cores.
pub(super) fn is_usable() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    static IS_USABLE: LazyLock<bool> =
        LazyLock::new(|| std::fs::read_to_string(SOURCE).is_ok_and(|name| name.trim() == "tsc"));
    MAY_BE_USABLE && *IS_USABLE
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn count() -> u64 {
    // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn count() -> u64 {
    unreachable!("the counter is read only where it is usable")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_known_only_while_estimates_agree() {
        let mut sample = Sample {
            cycles: 0,
            nanos: 0,
            estimate: 0,
        };
        // Three cycles a nanosecond, with a suspend before the fourth sample and a counter that
        // starts again before the seventh.
        let cycles = [3, 6, 9, 900, 903, 906, 0, 3, 6];
        let nanos = (1..).zip(cycles).map(|(step, cycles)| {
            let rate = sample.advance(cycles * SAMPLE_NANOS, step * SAMPLE_NANOS);
            (u64::from(rate.fraction_in(3_000_000)) * 1_000_000) >> FRACTION_BITS
        });
        let known = 999_511;
        assert_eq!(
            nanos.collect::<Vec<_>>(),
            [0, known, known, 0, 0, known, 0, 0, known]
        );
    }
}
