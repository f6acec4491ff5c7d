//! The units of the calls that are on their way. The server may admit them before it goes down, so
//! they count against the fallback until their callers have told it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::keys::UserKey;

/// Keys share counts, which can only make the fallback stricter, and only while they are in flight.
const COUNTS: usize = 2_048;

pub(super) struct Unanswered(Box<[AtomicU64]>);

/// Counts for as long as it lives.
pub(super) struct Units<'a>(&'a AtomicU64, u64);

impl Unanswered {
    pub(super) fn new() -> Self {
        Self((0..COUNTS).map(|_| AtomicU64::new(0)).collect())
    }

    pub(super) fn add(&self, limiter: u64, key: &UserKey, cost: u32) -> Units<'_> {
        let count = self.count(limiter, key);
        count.fetch_add(cost.into(), Relaxed);
        Units(count, cost.into())
    }

    /// Acquire, so that units which are no longer here are seen in the fallback.
    pub(super) fn units(&self, limiter: u64, key: &UserKey) -> u64 {
        self.count(limiter, key).load(Acquire)
    }

    fn count(&self, limiter: u64, key: &UserKey) -> &AtomicU64 {
        &self.0[(limiter as usize).wrapping_add(key.checksum.into()) % COUNTS]
    }
}

impl Drop for Units<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Release);
    }
}
