//! A concurrent map that takes no memory until it is first written.

use std::hash::Hash;
use std::sync::OnceLock;

/// Reads take no lock.
pub(crate) struct Map<K, V>(OnceLock<Box<papaya::HashMap<K, V, ahash::RandomState>>>);

impl<K: Hash + Eq + Clone, V: Clone> Map<K, V> {
    pub(crate) fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<V> {
        self.0.get()?.pin().get(key).cloned()
    }

    /// As [`get`](Self::get), for a key that takes time to work out.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn get_with(&self, key: impl FnOnce() -> K) -> Option<V> {
        self.0.get()?.pin().get(&key()).cloned()
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn has_been_written(&self) -> bool {
        self.0.get().is_some()
    }

    #[cfg(feature = "http")]
    pub(crate) fn len(&self) -> usize {
        self.0.get().map_or(0, |map| map.len())
    }

    /// `None` removes the key.
    pub(crate) fn set(&self, key: &K, value: Option<V>) {
        let map = self.0.get_or_init(Box::default).pin();
        match value {
            Some(value) => map.insert(key.clone(), value),
            None => map.remove(key),
        };
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        let map = self.0.get();
        map.map_or_else(Vec::new, |map| map.pin().keys().cloned().collect())
    }
}
