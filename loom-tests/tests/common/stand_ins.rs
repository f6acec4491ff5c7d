//! Small stand-ins for papaya, arc-swap and `OnceLock`, built on the test crate's own atomics.
//!
//! They promise no more ordering than the real ones. Their `std` locks only hold data: none is
//! held across an atomic step, and loom does not see them, so they order nothing.

use std::cell::Cell;
use std::iter;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize};

/// The fewest at which one shard can make room for another.
pub(crate) const SHARDS: usize = 2;

thread_local! {
    /// How many states this system thread has replaced. All of loom's threads run on one.
    pub(crate) static REWRITES: Cell<usize> = const { Cell::new(0) };
}

/// Never yields, so that a loop which waits for another thread fails instead of being helped.
pub(crate) struct Backoff;

impl Backoff {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn spin(&self) {}
}

pub(crate) struct OnceLock<T> {
    is_set: AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self {
            is_set: AtomicBool::new(false),
            value: std::sync::OnceLock::new(),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get())?
    }

    pub(crate) fn set(&self, value: T) -> Result<(), T> {
        match self.is_set.compare_exchange(false, true, Release, Acquire) {
            Ok(_) => self.value.set(value),
            Err(_) => Err(value),
        }
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}

pub(crate) struct ArcSwap<T> {
    current: AtomicUsize,
    versions: Mutex<Vec<Arc<T>>>,
}

impl<T> ArcSwap<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self {
            current: AtomicUsize::new(0),
            versions: Mutex::new(vec![value]),
        }
    }

    pub(crate) fn load(&self) -> Arc<T> {
        let current = self.current.load(Acquire);
        Arc::clone(&self.versions.lock().unwrap()[current])
    }

    pub(crate) fn store(&self, value: Arc<T>) {
        let mut versions = self.versions.lock().unwrap();
        let index = versions.len();
        versions.push(value);
        drop(versions);
        self.current.swap(index, AcqRel);
    }
}

#[allow(unsafe_code)]
pub(crate) trait Reclaim {
    /// # Safety
    ///
    /// `pointer` came from such a value, and nothing uses it any more.
    unsafe fn reclaim(pointer: *mut ());
}

type Garbage = Mutex<Vec<Box<dyn FnOnce() + Send>>>;

/// A list that only grows. What is removed or retired is freed with the table.
pub(crate) struct Table<K, V> {
    first: OnceLock<Box<Entry<K, V>>>,
    garbage: Garbage,
}

struct Entry<K, V> {
    key: K,
    value: V,
    is_removed: AtomicBool,
    next: OnceLock<Box<Self>>,
}

impl<K, V> Table<K, V> {
    pub(crate) fn new() -> Self {
        Self {
            first: OnceLock::new(),
            garbage: Garbage::default(),
        }
    }

    pub(crate) fn pin(&self) -> Pinned<'_, K, V> {
        Pinned(self)
    }

    pub(crate) fn pin_if_used(&self) -> Option<Pinned<'_, K, V>> {
        self.first.get().map(|_| self.pin())
    }
}

impl<K, V> Drop for Table<K, V> {
    fn drop(&mut self) {
        for free in self.garbage.get_mut().unwrap().drain(..) {
            free();
        }
    }
}

pub(crate) struct Pinned<'t, K, V>(&'t Table<K, V>);

impl<K: Eq, V> Pinned<'_, K, V> {
    pub(crate) fn find(&self, _: u64, is_it: impl Fn(&K) -> bool) -> Option<(&K, Held<'_, V>)> {
        self.entry(is_it)
            .map(|entry| (&entry.key, self.hold(entry)))
    }

    /// As papaya's `get_or_insert`, it keeps the value of a key that is present.
    pub(crate) fn insert(&self, key: K, value: V) -> Held<'_, V> {
        if let Some(present) = self.entry(|other| *other == key) {
            return self.hold(present);
        }
        let end = self.entries().last();
        let end = end.map_or(&self.0.first, |last| &last.next);
        let entry = Box::new(Entry {
            key,
            value,
            is_removed: AtomicBool::new(false),
            next: OnceLock::new(),
        });
        assert!(end.set(entry).is_ok(), "inserts are not serialised");
        self.hold(end.value.get().unwrap())
    }

    pub(crate) fn remove(&self, key: &K) {
        if let Some(entry) = self.entry(|other| other == key) {
            entry.is_removed.store(true, Release);
        }
    }

    pub(crate) fn grew_to(&self, _: usize) {}

    pub(crate) fn flush(&self) {}

    fn entries(&self) -> impl Iterator<Item = &Entry<K, V>> {
        let mut link = &self.0.first;
        iter::from_fn(move || {
            let entry = link.get()?;
            link = &entry.next;
            Some(&**entry)
        })
    }

    fn entry(&self, is_it: impl Fn(&K) -> bool) -> Option<&Entry<K, V>> {
        self.entries()
            .find(|entry| is_it(&entry.key) && !entry.is_removed.load(Acquire))
    }

    fn hold<'g>(&'g self, entry: &'g Entry<K, V>) -> Held<'g, V> {
        Held(&entry.value, &self.0.garbage)
    }
}

pub(crate) struct Held<'g, V>(&'g V, &'g Garbage);

impl<V> Clone for Held<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Held<'_, V> {}

impl<'g, V> Held<'g, V> {
    pub(crate) fn value(self) -> &'g V {
        self.0
    }

    /// Unlike seize, which strengthens it, this uses just the ordering that it is given.
    pub(crate) fn protect<T>(self, pointer: &AtomicPtr<T>, order: Ordering) -> *mut T {
        pointer.load(order)
    }

    pub(crate) fn replace<T>(
        self,
        pointer: &AtomicPtr<T>,
        old: *mut T,
        new: *mut T,
        order: Ordering,
    ) -> bool {
        let is_replaced = pointer.compare_exchange(old, new, order, Relaxed).is_ok();
        REWRITES.set(REWRITES.get() + usize::from(is_replaced && !new.is_null()));
        is_replaced
    }

    /// # Safety
    ///
    /// `pointer` is retired once, and is one that `V::reclaim` accepts.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn retire(self, pointer: *mut ())
    where
        V: Reclaim,
    {
        let reclaim: unsafe fn(*mut ()) = V::reclaim;
        let pointer = std::sync::atomic::AtomicPtr::new(pointer);
        // SAFETY: as the caller promises, and nothing is pinned when the table is dropped.
        let free = move || unsafe { reclaim(pointer.into_inner()) };
        self.1.lock().unwrap().push(Box::new(free));
    }

    pub(crate) fn flush(self) {}
}
