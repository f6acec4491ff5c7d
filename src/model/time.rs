//! Points in time, and where a request's time comes from.

use std::time::Duration;

/// The longest window: 10^9 s.
pub(crate) const MAX_WINDOW_MILLIS: u64 = 1_000_000_000_000;

/// The latest time a caller may give: 10^13 s.
pub(crate) const MAX_TIME_MILLIS: u64 = 10_000_000_000_000_000;

pub(crate) const NANOS_PER_MILLI: u32 = 1_000_000;

/// The bits of [`Moment::fraction`].
pub(crate) const FRACTION_BITS: u32 = u32::BITS;

/// A caller's time floored to milliseconds, or `None` if it is out of range.
#[inline]
pub(crate) fn caller_millis(time: Duration) -> Option<u64> {
    let millis = time.as_secs().saturating_mul(1_000);
    let millis = millis.saturating_add(time.subsec_millis().into());
    (millis <= MAX_TIME_MILLIS).then_some(millis)
}

/// A point in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) millis: u64,
    /// How far into that millisecond, in binary.
    pub(crate) fraction: u32,
}

impl Moment {
    #[inline(always)]
    pub(crate) const fn at(millis: u64) -> Self {
        Self {
            millis,
            fraction: 0,
        }
    }

    pub(crate) fn from_nanos(nanos: u64) -> Self {
        let per_milli = u64::from(NANOS_PER_MILLI);
        Self {
            millis: nanos / per_milli,
            fraction: (((nanos % per_milli) << FRACTION_BITS) / per_milli) as u32,
        }
    }

    /// The first whole millisecond that is no earlier.
    #[inline(always)]
    pub(crate) fn ceil_millis(self) -> u64 {
        self.millis + u64::from(self.fraction != 0)
    }

    /// The wait until `later`, rounded up. 0 if that has passed.
    #[inline(always)]
    pub(crate) fn millis_until(self, later: Self) -> u64 {
        (later.millis + u64::from(later.fraction > self.fraction)).saturating_sub(self.millis)
    }
}

/// Where the time of a request comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// The live clock.
    Live,
    /// The caller, in milliseconds.
    At(u64),
}

impl When {
    /// The caller's time, or the live clock if there is none. `None` if that time is out of range.
    #[inline(always)]
    pub(crate) fn given_or_live(time: Option<Duration>) -> Option<Self> {
        time.map_or(Some(Self::Live), |time| caller_millis(time).map(Self::At))
    }
}

/// The time of a request, on each clock that a strategy may follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Now {
    /// Never steps. Logs, buckets and custom strategies follow it.
    pub(crate) steady: Moment,
    /// Unix time. Fixed windows follow it.
    pub(crate) wall_millis: u64,
    /// How much later the wall clock would be if it had never been set back.
    pub(crate) set_back_millis: u64,
    /// Whether this time, and every time that the key has had, comes from the live clock. If the
    /// key's state is then newer than the request, the request is not late: another thread merely
    /// read the clock after this one.
    pub(crate) is_live: bool,
}

impl Now {
    /// A time that the caller gives.
    #[inline(always)]
    pub(crate) const fn at(millis: u64) -> Self {
        Self {
            steady: Moment::at(millis),
            wall_millis: millis,
            set_back_millis: 0,
            is_live: false,
        }
    }
}
