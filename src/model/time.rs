//! The time line, in milliseconds, and the live clock.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

/// The longest window: 10^9 s.
pub(crate) const MAX_WINDOW_MILLIS: u64 = 1_000_000_000_000;

/// The latest time a caller may give: 10^13 s.
pub(crate) const MAX_TIME_MILLIS: u64 = 10_000_000_000_000_000;

pub(crate) const NANOS_PER_MILLI: u32 = 1_000_000;

/// The coarse clock is taken to lag by at most this many of its ticks. Two is usual.
const COARSE_LAG_TICKS: u64 = 5;

/// A caller's time floored to milliseconds, or `None` if it is out of range.
#[inline]
pub(crate) fn caller_millis(time: Duration) -> Option<u64> {
    let millis = time.as_secs().saturating_mul(1_000);
    let millis = millis.saturating_add(time.subsec_millis().into());
    (millis <= MAX_TIME_MILLIS).then_some(millis)
}

/// A point on the time line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) millis: u64,
    /// How far into that millisecond. Only a fast bucket on the live clock needs it.
    pub(crate) nanos: u32,
}

impl Moment {
    #[inline(always)]
    pub(crate) fn at(millis: u64) -> Self {
        Self { millis, nanos: 0 }
    }

    /// A late request is decided at the time of the key's newest one.
    #[inline(always)]
    pub(crate) fn no_earlier_than(self, millis: u64) -> Self {
        if self.millis < millis {
            // As a branch, it lets work on the time start before the key's state has loaded.
            std::hint::cold_path();
            return Self::at(std::hint::black_box(millis));
        }
        self
    }
}

/// Where the time of a request comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// The cheapest clock that is fine enough for the policy.
    Live,
    /// As `Live`, with one reading of the coarse source shared by a batch of requests.
    Sampled(u64),
    /// The precise clock.
    Precise,
    /// The caller, in milliseconds.
    At(u64),
}

impl When {
    /// The same, but never on the coarse clock.
    #[inline(always)]
    pub(crate) fn precisely(self) -> Self {
        match self {
            Self::At(_) => self,
            _ => Self::Precise,
        }
    }

    /// The same, for several requests that are decided at once.
    #[inline(always)]
    pub(crate) fn sampled(self) -> Self {
        match self {
            Self::Live => Self::Sampled(source::coarse().millis),
            _ => self,
        }
    }
}

/// The live clock: monotonic, and anchored to Unix time when the process first asks for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// Unix time minus the source's time, wrapping.
    offset_millis: u64,
    /// How far behind the coarse source may be, or 0 if it is not to be used.
    coarse_lag_millis: u64,
}

impl Clock {
    /// A clock that is never coarse.
    pub(crate) fn precise() -> Self {
        static OFFSET: OnceLock<u64> = OnceLock::new();
        let offset_millis = *OFFSET.get_or_init(|| {
            let source = source::precise().millis;
            let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            (unix.as_millis() as u64).wrapping_sub(source)
        });
        Self {
            offset_millis,
            coarse_lag_millis: 0,
        }
    }

    /// A clock whose tick is at most 1% of an interval.
    pub(crate) fn resolving(interval_millis: u64) -> Self {
        let tick = source::coarse_tick_millis().filter(|tick| tick * 100 <= interval_millis);
        Self {
            coarse_lag_millis: tick.map_or(0, |tick| tick * COARSE_LAG_TICKS),
            ..Self::precise()
        }
    }

    /// A denial that is this close to its deadline may be past it already.
    #[inline(always)]
    pub(crate) fn lag_millis(self, when: When) -> u64 {
        match when {
            When::Live | When::Sampled(_) => self.coarse_lag_millis,
            When::Precise | When::At(_) => 0,
        }
    }

    /// The time, if it can be had without the precise source.
    #[inline(always)]
    pub(crate) fn cheaply(self, when: When) -> Option<Moment> {
        let coarse = match when {
            When::At(millis) => return Some(Moment::at(millis)),
            When::Live if self.coarse_lag_millis != 0 => source::coarse().millis,
            When::Sampled(millis) if self.coarse_lag_millis != 0 => millis,
            _ => return None,
        };
        Some(self.anchored(Moment::at(coarse)))
    }

    #[inline]
    pub(crate) fn exactly(self) -> Moment {
        self.anchored(source::precise())
    }

    #[inline(always)]
    pub(crate) fn read(self, when: When) -> Moment {
        self.cheaply(when).unwrap_or_else(|| self.exactly())
    }

    #[inline(always)]
    fn anchored(self, Moment { millis, nanos }: Moment) -> Moment {
        Moment {
            millis: millis.wrapping_add(self.offset_millis),
            nanos,
        }
    }
}

#[cfg(target_os = "linux")]
mod source {
    use std::mem::MaybeUninit;
    use std::sync::LazyLock;

    use libc::{CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, c_int, clockid_t, timespec};

    use super::{Moment, NANOS_PER_MILLI};

    #[inline(always)]
    pub(super) fn precise() -> Moment {
        ask(libc::clock_gettime, CLOCK_MONOTONIC)
    }

    #[inline(always)]
    pub(super) fn coarse() -> Moment {
        ask(libc::clock_gettime, CLOCK_MONOTONIC_COARSE)
    }

    pub(super) fn coarse_tick_millis() -> Option<u64> {
        static TICK: LazyLock<Moment> =
            LazyLock::new(|| ask(libc::clock_getres, CLOCK_MONOTONIC_COARSE));
        Some(TICK.millis + u64::from(TICK.nanos > 0)).filter(|&tick| tick != 0)
    }

    /// A kernel that lacks the clock leaves the answer at zero.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn ask(call: unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int, id: clockid_t) -> Moment {
        let mut time = MaybeUninit::<timespec>::zeroed();
        // SAFETY: both calls write at most one `timespec`, and all zeros is a valid one.
        let time = unsafe {
            call(id, time.as_mut_ptr());
            time.assume_init()
        };
        let nanos = time.tv_nsec as u32;
        Moment {
            millis: time.tv_sec as u64 * 1_000 + u64::from(nanos / NANOS_PER_MILLI),
            nanos: nanos % NANOS_PER_MILLI,
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod source {
    use std::sync::LazyLock;
    use std::time::Instant;

    use super::{Moment, NANOS_PER_MILLI};

    pub(super) use self::precise as coarse;

    #[inline]
    pub(super) fn precise() -> Moment {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let elapsed = START.elapsed();
        Moment {
            millis: elapsed.as_secs() * 1_000 + u64::from(elapsed.subsec_millis()),
            nanos: elapsed.subsec_nanos() % NANOS_PER_MILLI,
        }
    }

    pub(super) fn coarse_tick_millis() -> Option<u64> {
        None
    }
}
