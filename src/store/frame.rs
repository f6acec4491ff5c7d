//! The layout of a word that holds a time and a value.
//!
//! ```text
//!  63                                            2     1       0
//! | time since the frame's base | value (bits)    | SEALED | OPEN |
//! ```
//!
//! Time is in milliseconds for a counter and in ticks for a log. Time and value together are the
//! word's *rank*. A state whose time or value outgrows its frame is rewritten in a new one.
//! Only words in a node use the two flags.

/// The state is frozen, and whoever wants to change it must replace it.
pub(super) const SEALED: u64 = 0b10;

/// In a ring, the entry may still take requests of its own millisecond.
pub(super) const OPEN: u64 = 0b01;

const FLAG_BITS: u32 = 2;
pub(super) const RANK_BITS: u32 = u64::BITS - FLAG_BITS;
const MAX_RANK: u64 = u64::MAX >> FLAG_BITS;

/// Orders words by time and then value, whatever their flags.
#[inline(always)]
pub(super) fn rank(word: u64) -> u64 {
    word & !(SEALED | OPEN)
}

/// Why a request could not be decided in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RetryReason {
    /// Another thread changed the state meanwhile.
    LostRace,
    /// The state is sealed, outdated or out of room.
    NeedsRewrite,
}

#[inline(always)]
pub(super) fn require(condition: bool, otherwise: RetryReason) -> Result<(), RetryReason> {
    if condition { Ok(()) } else { Err(otherwise) }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub(super) base: u64,
    /// Less than [`RANK_BITS`].
    pub(super) value_bits: u32,
    /// The low bits of a time that are not kept. 0 except in a log too large for ticks.
    pub(super) dropped_bits: u32,
}

impl Frame {
    #[inline(always)]
    pub(super) fn new(base: u64, value_bits: u32) -> Self {
        Self {
            base,
            value_bits,
            dropped_bits: 0,
        }
    }

    /// The word for a time and a value, if they fit.
    #[inline(always)]
    pub(super) fn pack(self, at: u64, value: u64) -> Option<u64> {
        self.pack_time(at, value)
            .filter(|_| at >= self.base && value <= self.max_value())
    }

    /// As [`pack`](Self::pack), for a time no earlier than the base and a value that fits.
    #[inline(always)]
    pub(super) fn pack_time(self, at: u64, value: u64) -> Option<u64> {
        let offset = at.wrapping_sub(self.base) >> self.dropped_bits;
        (offset <= self.max_offset()).then(|| (offset << self.value_bits | value) << FLAG_BITS)
    }

    #[inline(always)]
    pub(super) fn time(self, word: u64) -> u64 {
        self.base + (word >> (FLAG_BITS + self.value_bits) << self.dropped_bits)
    }

    #[inline(always)]
    pub(super) fn value(self, word: u64) -> u64 {
        word >> FLAG_BITS & self.max_value()
    }

    /// A bound such that a word is at most the bound exactly if its time is at most `time`. If no
    /// time in the frame is that early, only the empty word is within the bound.
    #[inline(always)]
    pub(super) fn last_word_through(self, time: Option<u64>) -> u64 {
        let offset = time.and_then(|time| time.checked_sub(self.base));
        let rank = offset.map_or(0, |offset| {
            (offset >> self.dropped_bits).min(self.max_offset()) << self.value_bits
                | self.max_value()
        });
        rank << FLAG_BITS | SEALED | OPEN
    }

    #[inline(always)]
    fn max_offset(self) -> u64 {
        MAX_RANK >> self.value_bits
    }

    #[inline(always)]
    fn max_value(self) -> u64 {
        (1 << self.value_bits) - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_holds_its_extremes_and_refuses_one_more() {
        for value_bits in 0..RANK_BITS {
            let frame = Frame::new(7, value_bits);
            let (at, value) = (6 + (1 << (RANK_BITS - value_bits)), (1 << value_bits) - 1);
            let word = frame.pack(at, value).unwrap() | SEALED | OPEN;
            assert_eq!((frame.time(word), frame.value(word)), (at, value));
            assert_eq!(frame.pack(at + 1, value), None);
            assert_eq!(frame.pack(at, value + 1), None);
            assert_eq!(frame.pack(6, value), None);
        }
    }
}
