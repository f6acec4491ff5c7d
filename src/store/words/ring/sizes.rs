//! How many places a ring has, and how its words are divided.

use crate::store::words::frame::{HEAP_LOW_BITS, RANK_BITS, Split};

/// The entries that the smallest ring has room for, unless the limit is lower.
const MIN_ROOM: usize = 8;

/// A ring shrinks when less than one place in this many is live.
const SPARSE: usize = 8;

/// Divides a word between the running total and the time, so that both have equal room to grow. As
/// limit times window is at most 2^60, each can go at least 40% past what one window needs before
/// the ring must be rewritten.
pub(crate) fn split_for(limit: u64, window: u64) -> Split {
    let scaled = u128::from(limit.max(1)) << (RANK_BITS + 1);
    Split::above((scaled / u128::from(window)).ilog2() / 2 + HEAP_LOW_BITS)
}

/// The places of a ring for `entries`, which is one more than it has room for. The ring that it
/// replaces has `present` places, or 0. `most` is the highest limit that a request may have.
#[inline]
pub(crate) fn len_for(entries: usize, present: usize, most: u64) -> usize {
    let room = if entries < present && !is_sparse(entries, present) {
        present - 1
    } else {
        entries.next_power_of_two()
    };
    let room = room.max(MIN_ROOM);
    let most = usize::try_from(most.max(1)).unwrap_or(usize::MAX);
    1 + if entries <= most {
        room.min(most)
    } else {
        room
    }
}

#[inline(always)]
pub(super) fn is_sparse(entries: usize, len: usize) -> bool {
    len > 2 * MIN_ROOM + 1 && entries < len / SPARSE
}
