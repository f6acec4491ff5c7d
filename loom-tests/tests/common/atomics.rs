//! Atomics that tell an observer of each step.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use crate::sync::{Observer, inner};

std::thread_local! {
    /// How many atomics this system thread has made, which it does for each node and segment.
    /// All of loom's threads run on one.
    pub(crate) static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

macro_rules! observed {
    ($name:ident $(<$target:ident>)?: $value:ty $(, $write:ident)*) => {
        pub(crate) struct $name$(<$target>)?(inner::$name$(<$target>)?, Observer);

        #[allow(dead_code, reason = "every type gets every method")]
        impl$(<$target>)? $name$(<$target>)? {
            pub(crate) fn new(value: $value) -> Self {
                ALLOCATIONS.set(ALLOCATIONS.get() + 1);
                Self(inner::$name::new(value), Observer::default())
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.1.load(|| self.0.load(order))
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.1.write(|| self.0.store(value, order));
            }

            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.1.write(|| self.0.compare_exchange(old, new, success, failure))
            }

            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, success, failure) {
                        Err(found) => old = found,
                        swapped => return swapped,
                    }
                }
            }

            $(pub(crate) fn $write(&self, value: $value, order: Ordering) -> $value {
                self.1.write(|| self.0.$write(value, order))
            })*
        }
    };
}

observed!(AtomicBool: bool, swap);
observed!(AtomicPtr<T>: *mut T, swap);
observed!(AtomicU64: u64, swap, fetch_add, fetch_sub, fetch_or, fetch_min, fetch_max);
observed!(AtomicUsize: usize, swap, fetch_add, fetch_sub, fetch_or);
