//! Where a request starts to look for the two ends of a ring.
//!
//! ```text
//!  63        36 35         8 7      0
//! |    tail    |    head    |  kept  |
//! ```
//!
//! Hints decide nothing: a ring checks them against its words, so any value is safe, and any thread
//! may overwrite them with an older one. A plain ring has them in its slot's tag, which is why the
//! low byte is kept as it is.

use crate::sync::AtomicU64;

pub(crate) const KEPT_BITS: u32 = 8;
const PLACE_BITS: u32 = 28;

#[derive(Clone, Copy)]
pub(crate) struct Hints<'g> {
    pub(crate) atomic: &'g AtomicU64,
    pub(crate) seen: u64,
}

/// A word with no kept bits. A place too large for it is merely a bad hint.
#[inline(always)]
pub(crate) fn pack(head: usize, tail: usize) -> u64 {
    ((tail as u64) << PLACE_BITS | head as u64) << KEPT_BITS
}

impl Hints<'_> {
    /// The place of the newest entry.
    #[inline(always)]
    pub(crate) fn head(self) -> usize {
        (self.seen >> KEPT_BITS) as usize % (1 << PLACE_BITS)
    }

    /// The place of the newest entry that has expired.
    #[inline(always)]
    pub(crate) fn tail(self) -> usize {
        (self.seen >> (KEPT_BITS + PLACE_BITS)) as usize
    }

    /// The word that names these places.
    #[inline(always)]
    pub(crate) fn moved_to(self, head: usize, tail: usize) -> u64 {
        pack(head, tail) | u64::from(self.seen as u8)
    }
}
