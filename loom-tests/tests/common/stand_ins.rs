//! Small stand-ins for the collector, papaya, arc-swap and `OnceLock`, and tiny sizes for the table.
//!
//! They promise no more ordering than the real ones. Their `std` locks only hold data: none is
//! held across an atomic step, and loom does not see them, so they order nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex};

use super::atomics::{AtomicBool, AtomicUsize};
pub(crate) use super::published::Published;

/// The fewest at which one shard can make room for another.
pub(crate) const SHARDS: usize = 2;

/// A shard's second key rebuilds its segment, and the fourth splits it. Two merge at one key.
pub(crate) const MIN_SLOTS: usize = 2;
pub(crate) const MAX_SLOTS: usize = 4;
pub(crate) const DENSE_DEPTH: u32 = 0;

pub(crate) const MIN_LEAP: u64 = 1;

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

/// The store reads and writes it only under its own locks.
pub(crate) struct Map<K, V>(Mutex<BTreeMap<K, V>>);

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn get(&self, key: &K) -> Option<V> {
        self.0.lock().unwrap().get(key).cloned()
    }

    pub(crate) fn set(&self, key: &K, value: Option<V>) {
        let mut map = self.0.lock().unwrap();
        match value {
            Some(value) => map.insert(key.clone(), value),
            None => map.remove(key),
        };
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        self.0.lock().unwrap().keys().cloned().collect()
    }
}

/// Calls that free what has been retired. The driver makes them when a run is over.
pub(crate) type Garbage = Vec<Box<dyn FnOnce() + Send>>;

std::thread_local! {
    pub(crate) static RETIRED: RefCell<Garbage> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Guard;

pub(crate) fn pinned<T>(work: impl FnOnce(&Guard) -> T) -> T {
    work(&Guard)
}

#[allow(unsafe_code)]
impl Guard {
    /// # Safety
    ///
    /// `free(pointer, bytes)` is sound once the run is over.
    pub(crate) unsafe fn retire(
        &self,
        pointer: *mut (),
        free: unsafe fn(*mut (), usize),
        bytes: usize,
    ) {
        let pointer = std::sync::atomic::AtomicPtr::new(pointer);
        // SAFETY: as the caller promises.
        let free = move || unsafe { free(pointer.into_inner(), bytes) };
        RETIRED.with_borrow_mut(|retired| retired.push(Box::new(free)));
    }

    pub(crate) fn flush_on_leaving(&self) {}
}

pub(crate) fn reclaim() {}

pub(crate) fn try_reclaim() {}

pub(crate) fn prefetch<T>(_: *const T) {}

/// # Safety
///
/// None is needed: it only has the real function's signature.
#[allow(unsafe_code)]
pub(crate) unsafe fn release_pages(_: *mut u8, _: usize) {}
