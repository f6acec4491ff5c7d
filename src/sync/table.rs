//! One shard's hash table and its memory reclamation, on papaya.
//!
//! Callers hash a key once and pass that hash in. Lookups are lock-free. Callers
//! serialise inserts and removals.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};
use std::hint::black_box;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Once, OnceLock};

use crossbeam_utils::CachePadded;
use papaya::{Equivalent, Guard, HashMap, LocalGuard, ResizeMode};
use seize::Collector;

use super::retired::{self, Retired};

/// Slots that one insert copies during a resize. It bounds the pause, and is large enough that
/// a table seldom rests half copied, which slows lookups.
const RESIZE_CHUNK: usize = 2_048;

/// Copying this many keys at once takes a few milliseconds.
const MAX_SPARSE_KEYS: usize = 1 << 14;

type Prehashing = BuildHasherDefault<Prehashed>;
type Map<K, V> = HashMap<K, V, Prehashing>;

pub(crate) struct Table<K, V> {
    /// Made on first use, because a collector takes 20 KiB.
    map: OnceLock<Map<K, V>>,
    retired: CachePadded<Retired>,
}

impl<K: Hash + Eq, V> Table<K, V> {
    pub(crate) fn new() -> Self {
        // A process's first collector registers for `membarrier`, which takes milliseconds.
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| drop(Collector::new()));
        Self {
            map: OnceLock::new(),
            retired: CachePadded::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn pin(&self) -> Pinned<'_, K, V> {
        let map = self.map.get_or_init(|| {
            HashMap::builder()
                .hasher(Prehashing::new())
                .collector(Collector::new().batch_size(2 * retired::BATCH))
                .resize_mode(ResizeMode::Incremental(RESIZE_CHUNK))
                .build()
        });
        Pinned {
            map,
            guard: map.guard(),
            retired: &self.retired,
        }
    }

    pub(crate) fn pin_if_used(&self) -> Option<Pinned<'_, K, V>> {
        self.map.get().map(|_| self.pin())
    }
}

/// A table in which nothing that this thread can reach is freed.
pub(crate) struct Pinned<'t, K, V> {
    map: &'t Map<K, V>,
    guard: LocalGuard<'t>,
    retired: &'t Retired,
}

/// `K` hashes as one `write_u64` of the hash that callers pass.
impl<K: Hash + Eq, V> Pinned<'_, K, V> {
    #[inline(always)]
    pub(crate) fn find(&self, hash: u64, is_it: impl Fn(&K) -> bool) -> Option<(&K, Held<'_, V>)> {
        let (key, value) = self
            .map
            .get_key_value(&Lookup { hash, is_it }, &self.guard)?;
        Some((key, self.hold(value)))
    }

    pub(crate) fn insert(&self, key: K, value: V) -> Held<'_, V> {
        // papaya's closure-taking inserts never advance an incremental resize; this one does.
        self.hold(self.map.get_or_insert(key, value, &self.guard))
    }

    /// Says that the table has `len` keys, which is one more than ever before.
    ///
    /// papaya fills a table to about 85%, and each extra probe is a mispredicted branch. This
    /// keeps it under 50% instead. It resizes in one go, so large tables are left alone.
    #[inline]
    pub(crate) fn grew_to(&self, len: usize) {
        if (8..=MAX_SPARSE_KEYS).contains(&len) && len.is_power_of_two() {
            // The copy waits for each key's cache miss in turn. Here the misses overlap.
            let hashes = self
                .map
                .keys(&self.guard)
                .map(|key| Prehashing::new().hash_one(key));
            black_box(hashes.fold(0, u64::wrapping_add));
            // The last such resize goes twice as far, which saves a slower, incremental one.
            let more = if len == MAX_SPARSE_KEYS { 3 * len } else { len };
            self.map.reserve(more, &self.guard);
        }
    }

    pub(crate) fn remove(&self, key: &K) {
        self.map.remove(key, &self.guard);
    }

    /// A small number that no other live thread has.
    #[inline(always)]
    pub(crate) fn thread_id(&self) -> usize {
        self.guard.thread_id()
    }

    /// Frees what has been retired, once the threads that are pinned now have left.
    pub(crate) fn flush(&self) {
        self.retired.flush(&self.guard);
    }

    #[inline(always)]
    fn hold<'g>(&'g self, value: &'g V) -> Held<'g, V> {
        Held {
            value,
            guard: &self.guard,
            retired: self.retired,
        }
    }
}

/// A value together with the guard of its own table, which also protects what it points to.
pub(crate) struct Held<'g, V> {
    value: &'g V,
    guard: &'g LocalGuard<'g>,
    retired: &'g Retired,
}

impl<V> Clone for Held<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Held<'_, V> {}

impl<'g, V> Held<'g, V> {
    #[inline(always)]
    pub(crate) fn value(self) -> &'g V {
        self.value
    }

    /// Loads a pointer whose target, even if retired, lives as long as the guard.
    #[inline(always)]
    pub(crate) fn protect<T>(self, pointer: &AtomicPtr<T>, order: Ordering) -> *mut T {
        self.guard.protect(pointer, order)
    }

    /// Swaps a protected pointer if it is still `old`.
    pub(crate) fn replace<T>(
        self,
        pointer: &AtomicPtr<T>,
        old: *mut T,
        new: *mut T,
        order: Ordering,
    ) -> bool {
        (self.guard)
            .compare_exchange(pointer, old, new, order, Ordering::Relaxed)
            .is_ok()
    }

    /// Calls [`Reclaim::reclaim`] once no thread can hold `pointer`.
    ///
    /// # Safety
    ///
    /// `pointer` is no longer reachable from the table, is retired once, and is one that
    /// `V::reclaim` accepts.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn retire(self, pointer: *mut ())
    where
        V: Reclaim,
    {
        // SAFETY: as the caller promises.
        unsafe { self.retired.push(pointer, V::reclaim, self.guard) }
    }

    /// As [`Pinned::flush`].
    pub(crate) fn flush(self) {
        self.retired.flush(self.guard);
    }
}

/// A value that owns memory behind a protected pointer.
#[allow(unsafe_code)]
pub(crate) trait Reclaim {
    /// Frees that memory, on any thread.
    ///
    /// # Safety
    ///
    /// `pointer` came from such a value, and nothing uses it any more.
    unsafe fn reclaim(pointer: *mut ());
}

struct Lookup<F> {
    hash: u64,
    is_it: F,
}

impl<F> Hash for Lookup<F> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<K, F: Fn(&K) -> bool> Equivalent<K> for Lookup<F> {
    #[inline(always)]
    fn equivalent(&self, key: &K) -> bool {
        (self.is_it)(key)
    }
}

/// Hands a finished hash through.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    #[inline(always)]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = (bytes.iter()).fold(self.0, |hash, &byte| hash << 8 | u64::from(byte));
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
