//! The algorithms that have a fast path. They are integers so that code can be generic over them.

pub(crate) const GENERAL: usize = 0;
pub(crate) const FIXED_WINDOW: usize = 1;
pub(crate) const TOKEN_BUCKET: usize = 2;
pub(crate) const SLIDING_LOG: usize = 3;
pub(crate) const CALENDAR: usize = 4;
pub(crate) const MASK: usize = 0b111;
