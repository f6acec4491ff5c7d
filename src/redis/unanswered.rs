//! Counts the units of the calls that are in flight. The server may admit those just before it goes
//! down. So they count against this process's share until their replies have reached the fallback.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::keys::UserKey;

/// Keys are hashed into this many counts. A collision only makes the fallback stricter, and only
/// while the other key's call is in flight.
const COUNTS: usize = 2_048;

pub(super) struct Unanswered(Box<[AtomicU64]>);

/// A call's units, which count until this is dropped.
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

    /// The `Acquire` pairs with the drop of [`Units`], so units that no longer count here are
    /// already visible in the fallback.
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
