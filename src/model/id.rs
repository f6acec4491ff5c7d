//! Numbers that tell things apart within a process.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that the process gives out once.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
