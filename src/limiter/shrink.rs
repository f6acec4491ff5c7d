//! When a map gives memory back.

/// What to shrink a map to, if it was once far larger. A little stays, so that one key that comes
/// and goes allocates nothing.
#[inline]
pub(super) fn shrunk_capacity(len: usize, capacity: usize) -> Option<usize> {
    (capacity > 8 * len + 3).then_some(2 * len + 1)
}
