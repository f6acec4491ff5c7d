//! A shard's retired states, in one list that any thread can hand to the collector.
//!
//! seize keeps what a thread retires in that thread's own batch, for ever if the thread goes
//! idle. A state holds its rules, and those hold all later rules, so one state left there would
//! leak every later update.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use papaya::{Guard, LocalGuard};

/// Retired allocations that are gathered before a thread pays for a process-wide barrier.
pub(super) const BATCH: usize = 256;

/// A lock-free stack. All calls on one list pass guards of the same collector.
#[derive(Default)]
pub(super) struct Retired(AtomicPtr<Link>);

struct Link {
    pointer: *mut (),
    reclaim: unsafe fn(*mut ()),
    next: *mut Link,
    /// The length of the list from here on.
    depth: usize,
}

impl Retired {
    /// # Safety
    ///
    /// `reclaim(pointer)` is sound on any thread once those that are pinned now have left.
    pub(super) unsafe fn push(
        &self,
        pointer: *mut (),
        reclaim: unsafe fn(*mut ()),
        guard: &LocalGuard<'_>,
    ) {
        let (next, depth) = (ptr::null_mut(), 0);
        let link = Box::into_raw(Box::new(Link {
            pointer,
            reclaim,
            next,
            depth,
        }));
        loop {
            let next = guard.protect(&self.0, Acquire);
            // SAFETY: links are freed through the collector, so the guard keeps this one alive.
            let depth = unsafe { next.as_ref() }.map_or(1, |next| next.depth + 1);
            // SAFETY: the new link is not shared yet.
            unsafe { ((*link).next, (*link).depth) = (next, depth) };
            if guard
                .compare_exchange(&self.0, next, link, Release, Relaxed)
                .is_ok()
            {
                if depth >= BATCH {
                    self.flush(guard);
                }
                return;
            }
        }
    }

    /// Frees the list, and all else that this thread has retired, once the threads that are
    /// pinned now have left.
    pub(super) fn flush(&self, guard: &LocalGuard<'_>) {
        let mut link = guard.swap(&self.0, ptr::null_mut(), Acquire);
        while !link.is_null() {
            // SAFETY: the swap made these links unreachable, and this thread's to retire.
            unsafe {
                let next = (*link).next;
                guard.defer_retire(link, |link, _| Link::free(link));
                link = next;
            }
        }
        guard.flush();
    }
}

impl Drop for Retired {
    fn drop(&mut self) {
        let mut link = *self.0.get_mut();
        while !link.is_null() {
            // SAFETY: the list owns its links, and nothing is pinned while its table is dropped.
            unsafe {
                let next = (*link).next;
                Link::free(link);
                link = next;
            }
        }
    }
}

impl Link {
    /// # Safety
    ///
    /// No thread can reach `link` or what it retires.
    unsafe fn free(link: *mut Self) {
        // SAFETY: the link came from a `Box`, and `push`'s caller vouched for the call.
        unsafe {
            let link = Box::from_raw(link);
            (link.reclaim)(link.pointer);
        }
    }
}
