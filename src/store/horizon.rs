//! How far eviction may go, given that a caller's timestamps can be late or wrong.

use std::sync::atomic::Ordering::Relaxed;

use crate::model::time::When;
use crate::sync::AtomicU64;

/// The horizon trails the requests by this much, so that slightly late ones find their keys.
const TRAIL_MILLIS: u64 = 1_000;

/// A caller's time is believed once this many inserts in a row have reached it.
const WITNESSES: u32 = 32;

/// At the key cap, a single request is believed unless it is this far past the earliest expiry.
const PLAUSIBLE_LEAP_MILLIS: u64 = 7 * 86_400_000;

/// The horizon for a time that is known to be right.
#[inline]
pub(super) fn trailing(now: u64) -> u64 {
    now.saturating_sub(TRAIL_MILLIS)
}

/// One shard's view of the time line.
#[derive(Default)]
pub(super) struct Horizon {
    /// The latest expiry of any key evicted so far. A request for an absent key is decided no
    /// earlier than this, since that key may have been one of them.
    pub(super) floor: u64,
    believed: u64,
    /// The earliest time among the latest inserts, and how many those are.
    candidate: u64,
    witnesses: u32,
}

impl Horizon {
    /// Keys that expired by this time may go.
    #[inline]
    pub(super) fn get(&self) -> u64 {
        trailing(self.believed)
    }

    #[inline]
    pub(super) fn observe_insert(&mut self, now: u64, when: When) {
        if !matches!(when, When::At(_)) {
            self.believed = now;
            return;
        }
        self.candidate = if self.witnesses == 0 {
            now
        } else {
            self.candidate.min(now)
        };
        self.witnesses += 1;
        if self.witnesses == WITNESSES {
            (self.believed, self.witnesses) = (self.candidate, 0);
        }
    }
}

/// At the key cap a request cannot wait for witnesses. A leap in time is believed there when the
/// very next new key makes it too.
pub(super) struct LeapJudge {
    /// The hash of the key that leapt last, if the last one did.
    suspect: AtomicU64,
}

const NO_SUSPECT: u64 = u64::MAX;

impl LeapJudge {
    pub(super) fn new() -> Self {
        Self {
            suspect: AtomicU64::new(NO_SUSPECT),
        }
    }

    pub(super) fn judge(&self, now: u64, earliest_expiry: u64, key_hash: u32) -> Judgement {
        let previous = self.suspect.load(Relaxed);
        let leaps = now.saturating_sub(earliest_expiry) > PLAUSIBLE_LEAP_MILLIS;
        let suspect = if leaps { key_hash.into() } else { NO_SUSPECT };
        Judgement {
            is_believed: !leaps || (previous != NO_SUSPECT && previous != suspect),
            suspect,
        }
    }

    pub(super) fn remember(&self, judgement: &Judgement) {
        if self.suspect.load(Relaxed) != judgement.suspect {
            self.suspect.store(judgement.suspect, Relaxed);
        }
    }
}

pub(super) struct Judgement {
    pub(super) is_believed: bool,
    suspect: u64,
}
