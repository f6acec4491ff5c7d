//! Noticing that this process is the child of a fork, at the cost of one load.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Differs between a parent and its child, once [`watch`] has been called.
#[inline]
pub(super) fn count() -> u64 {
    FORKS.load(Relaxed)
}

#[cfg(unix)]
#[allow(unsafe_code)]
pub(super) fn watch() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only adds to an atomic, which is safe in the child of a fork.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[cfg(not(unix))]
pub(super) fn watch() {}
