//! Which clock a key's times come from, and so what may evict it.

use crate::clock;
use crate::model::time::Now;

/// A caller's time is near if it is within this much of the wall clock.
pub(crate) const NEAR_MILLIS: u64 = 60_000;

/// A key's timeline only ever changes to a later one in this list. Each value includes the bits of
/// those before it, so an OR makes that change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timeline {
    /// All its requests have been on the live clock.
    Live = 0b00,
    /// Callers have given it times near the real clock.
    Near = 0b01,
    /// A caller has given it some other time, so the real clock says nothing about it.
    Far = 0b11,
}

impl Timeline {
    /// The timeline that a request at this time puts a key on.
    #[inline(always)]
    pub(crate) fn of(now: Now) -> Self {
        if now.is_live {
            Self::Live
        } else if now.steady.millis.abs_diff(clock::now().wall_millis) <= NEAR_MILLIS {
            Self::Near
        } else {
            Self::Far
        }
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        match bits & Self::Far as u64 {
            0 => Self::Live,
            1 => Self::Near,
            _ => Self::Far,
        }
    }
}
