//! A value that threads read while they are pinned, and that any of them may replace.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sync::{AtomicPtr, Guard};

pub(crate) struct Published<T>(AtomicPtr<T>, PhantomData<Box<T>>);

impl<T: Send + Sync + 'static> Published<T> {
    pub(crate) fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub(crate) fn load<'g>(&'g self, _: &'g Guard) -> Option<&'g T> {
        // SAFETY: a value that is replaced is retired, so the guard keeps it alive.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn replace<'g>(&'g self, value: T, guard: &'g Guard) -> &'g T {
        let new = Box::into_raw(Box::new(value));
        let old = self.0.swap(new, AcqRel);
        // SAFETY: the swap has unlinked the old box. The new one is retired in its turn.
        unsafe {
            if !old.is_null() {
                guard.retire(old.cast(), free::<T>, size_of::<T>());
            }
            &*new
        }
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        let value = self.0.load(Relaxed);
        if !value.is_null() {
            // SAFETY: nothing borrows from this any more.
            unsafe { free::<T>(value.cast(), 0) }
        }
    }
}

impl Guard {
    /// Drops a value once all threads that are pinned now have left.
    pub(crate) fn drop_later<T: Send + 'static>(&self, value: T) {
        let value = Box::into_raw(Box::new(value));
        // SAFETY: nothing else has the box, and any thread may drop it.
        unsafe { self.retire(value.cast(), free::<T>, size_of::<T>()) }
    }
}

/// # Safety
///
/// `value` came from a `Box<T>`, and nothing uses it.
unsafe fn free<T>(value: *mut (), _: usize) {
    // SAFETY: as the caller promises.
    drop(unsafe { Box::from_raw(value.cast::<T>()) });
}
