//! How many keys and bytes a store holds, and how many it may.

use std::sync::atomic::Ordering::Relaxed;

use crate::store::tables::key::Width;
use crate::store::tables::slot::tagged_words;
use crate::sync::AtomicUsize;

/// What a new key gets when the limiter holds `max_keys` live keys, or `max_bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// It is denied with [`Denial::KeyCapReached`](crate::Denial::KeyCapReached).
    #[default]
    Deny,
    /// It passes and nothing is recorded. The decision is marked degraded.
    AllowUntracked,
}

/// What a key's slot counts for against `max_bytes`. It includes the empty slots around it, as in a
/// table that has just grown and is 3/8 full.
const fn slot_bytes(width: Width) -> usize {
    tagged_words(width) * size_of::<u64>() * 8 / 3
}

/// How much more a slot of this width counts for than the smallest slot.
#[inline(always)]
pub(crate) fn extra_slot_bytes(width: Width) -> usize {
    slot_bytes(width) - slot_bytes(Width::Narrow)
}

/// It has a cache line of its own, because inserts write to it.
#[repr(align(64))]
pub(crate) struct Budget {
    keys: AtomicUsize,
    /// The bytes in use, apart from one smallest slot for each key. Leaving those out lets most
    /// inserts write only `keys`. One thread may subtract a node's bytes just before another has
    /// added them, so this is read as a signed number.
    extra_bytes: AtomicUsize,
    max_keys: AtomicUsize,
    max_bytes: AtomicUsize,
    when_full: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(max_keys: usize, max_bytes: usize, when_full: WhenFull) -> Self {
        Self {
            keys: AtomicUsize::new(0),
            extra_bytes: AtomicUsize::new(0),
            max_keys: AtomicUsize::new(max_keys),
            max_bytes: AtomicUsize::new(max_bytes),
            when_full: AtomicUsize::new(when_full as usize),
        }
    }

    pub(crate) fn set_max_keys(&self, max_keys: usize, when_full: WhenFull) {
        self.when_full.store(when_full as usize, Relaxed);
        self.max_keys.store(max_keys, Relaxed);
    }

    pub(crate) fn set_max_bytes(&self, max_bytes: usize) {
        self.max_bytes.store(max_bytes, Relaxed);
    }

    #[cfg(feature = "http")]
    pub(crate) fn take_caps_of(&self, other: &Self) {
        for (own, other) in [
            (&self.max_keys, &other.max_keys),
            (&self.max_bytes, &other.max_bytes),
            (&self.when_full, &other.when_full),
        ] {
            own.store(other.load(Relaxed), Relaxed);
        }
    }

    pub(crate) fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        let extra = self.extra_bytes.load(Relaxed).cast_signed().max(0);
        self.keys() * slot_bytes(Width::Narrow) + extra.cast_unsigned()
    }

    pub(crate) fn allows_untracked(&self) -> bool {
        self.when_full.load(Relaxed) == WhenFull::AllowUntracked as usize
    }

    pub(crate) fn has_room(&self) -> bool {
        self.keys() < self.max_keys.load(Relaxed) && self.has_bytes()
    }

    /// Whether evicting one key may not be enough to make room.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.keys() > self.max_keys.load(Relaxed) || !self.has_bytes()
    }

    /// Counts a new key if there is room for it.
    #[inline]
    pub(crate) fn try_add_key(&self) -> bool {
        let max_keys = self.max_keys.load(Relaxed);
        let one_more = |keys| (keys < max_keys).then_some(keys + 1);
        self.has_bytes() && (self.keys.fetch_update(Relaxed, Relaxed, one_more)).is_ok()
    }

    /// Counts a key that the cap does not turn away.
    pub(crate) fn add_key(&self) {
        self.keys.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_keys(&self, keys: usize, bytes: usize) {
        self.resize(bytes, 0);
        self.keys.fetch_sub(keys, Relaxed);
    }

    /// Counts `new` extra bytes in place of `old`.
    #[inline]
    pub(crate) fn resize(&self, old: usize, new: usize) {
        if old != new {
            self.extra_bytes.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    /// Whether a ring of `present` places, or 0 for none, may get `wanted` places.
    ///
    /// A log with no ring can only merge all its requests into one entry. So a key's first ring may go
    /// an eighth past the cap. Otherwise a flood of one-time keys would leave no bytes for any ring.
    #[inline]
    pub(crate) fn lets_a_ring_grow(&self, present: usize, wanted: usize) -> bool {
        let max_bytes = self.max_bytes.load(Relaxed);
        match present {
            0 => self.bytes() < max_bytes.saturating_add(max_bytes / 8),
            _ => self.bytes() + wanted.saturating_sub(present) * size_of::<u64>() < max_bytes,
        }
    }

    #[inline]
    fn has_bytes(&self) -> bool {
        self.bytes() < self.max_bytes.load(Relaxed)
    }
}
