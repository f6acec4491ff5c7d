//! The collector: nothing is freed while a thread can read it, and everything is freed in the end.
//!
//! A value is a cell that loom watches. To free it is to write to it, so loom reports a free that is
//! not ordered after every read.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire};

use loom::cell::UnsafeCell;

use self::collector::{Collector, FIRST_EPOCH, Lists, Retired, ThreadRecord};
use crate::explore::{each_run, spawn};
use crate::sync::{self, AtomicPtr, Mutex, MutexGuard, racing_as};

#[path = "../../../src/sync/collector.rs"]
#[allow(dead_code, reason = "a model needs no more than one way to flush")]
mod collector;

/// Loom does not order a plain store after a read-modify-write that it races with, though the
/// language does. So here a store is a swap with the store's ordering, which acquires nothing.
macro_rules! with_ordered_stores {
    ($($name:ident: $value:ty),*) => {$(
        struct $name(sync::$name);

        impl $name {
            fn new(value: $value) -> Self {
                Self(sync::$name::new(value))
            }

            fn store(&self, value: $value, order: Ordering) {
                self.0.swap(value, order);
            }
        }

        impl std::ops::Deref for $name {
            type Target = sync::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    )*};
}
with_ordered_stores!(AtomicU64: u64, AtomicUsize: usize);

/// How often it has been freed.
type Value = UnsafeCell<u32>;

struct World {
    collector: Collector,
    values: Box<[Value; 2]>,
    linked: AtomicPtr<Value>,
}

// SAFETY: loom checks each access to the cells.
unsafe impl Sync for World {}

impl World {
    fn new() -> Arc<Self> {
        let values = Box::new([0, 0].map(UnsafeCell::new));
        Arc::new(Self {
            collector: Collector {
                epoch: AtomicU64::new(FIRST_EPOCH),
                has_garbage: AtomicUsize::new(0),
                lists: Mutex::new(Lists::new()),
            },
            linked: AtomicPtr::new(std::ptr::from_ref(&values[0]).cast_mut()),
            values,
        })
    }

    fn pinned(&self, record: &ThreadRecord, work: impl FnOnce()) {
        assert!(self.collector.pin(record));
        work();
        if record.unpin() {
            self.collector.collect(record);
        }
    }

    fn read(&self, record: &ThreadRecord) {
        self.pinned(record, || {
            // SAFETY: the values live as long as the world.
            let frees = unsafe { (*self.linked.load(Acquire)).with(|frees| *frees) };
            assert_eq!(frees, 0, "a thread read a value that had been freed");
        });
    }

    /// Puts the second value in place of the first.
    fn replace(&self, record: &ThreadRecord) {
        self.pinned(record, || {
            let new = std::ptr::from_ref(&self.values[1]).cast_mut();
            let pointer = self.linked.swap(new, AcqRel).cast();
            // SAFETY: the swap has unlinked it, and it lives as long as the world.
            unsafe {
                let free = |value: *mut (), _| (*value.cast::<Value>()).with_mut(|n| *n += 1);
                let bytes = 1;
                self.collector.retire(
                    record,
                    Retired {
                        pointer,
                        free,
                        bytes,
                    },
                );
            }
        });
    }

    fn frees(&self) -> u32 {
        // SAFETY: the other threads have ended.
        self.values[0].with(|frees| unsafe { *frees })
    }
}

type Part = fn(&World, &ThreadRecord);

/// Races the parts, and requires that the first value is freed during some runs and after the others.
fn race(preemptions: Option<usize>, parts: &'static [Part]) {
    let freed_in_time = each_run(preemptions, move || {
        let world = World::new();
        let records: Vec<_> = parts
            .iter()
            .map(|_| world.collector.take_record())
            .collect();
        let start = |racer: usize| {
            let (world, record) = (Arc::clone(&world), records[racer]);
            spawn(move || racing_as(racer, || parts[racer](&world, record)))
        };
        let others: Vec<_> = (1..parts.len()).map(start).collect();
        racing_as(0, || parts[0](&world, records[0]));
        others.into_iter().for_each(|other| other.join().unwrap());
        let is_freed = world.frees() == 1;
        assert!(world.collector.reclaim(), "garbage is left");
        assert_eq!(world.frees(), 1);
        is_freed
    });
    assert!(freed_in_time.contains(&true) && freed_in_time.contains(&false));
}

fn replace_and_reclaim(world: &World, record: &ThreadRecord) {
    world.replace(record);
    world.collector.reclaim();
}

#[test]
fn nothing_is_freed_under_a_reader() {
    race(None, &[replace_and_reclaim, World::read]);
}

#[test]
fn a_thread_that_pins_again_has_finished_its_earlier_reads() {
    fn read_twice(world: &World, record: &ThreadRecord) {
        world.read(record);
        world.read(record);
    }
    race(Some(3), &[replace_and_reclaim, read_twice]);
}

#[test]
fn another_thread_frees_what_an_idle_one_has_retired() {
    fn reclaim(world: &World, _: &ThreadRecord) {
        world.collector.reclaim();
    }
    race(Some(2), &[World::replace, reclaim, World::read]);
}
