//! The layout of a state word.
//!
//! ```text
//!  63                                                   2     1       0
//! | milliseconds since the frame's base | value (bits)   | SEALED | OPEN |
//! ```
//!
//! Time and value together are the word's *rank*. A state whose time or value outgrows its
//! frame is sealed and rewritten in a new one.

/// The state is frozen, and whoever wants to change it must replace it.
pub(super) const SEALED: u64 = 0b10;

/// In a ring, the entry may still take requests of its own millisecond.
pub(super) const OPEN: u64 = 0b01;

const FLAG_BITS: u32 = 2;
pub(super) const RANK_BITS: u32 = u64::BITS - FLAG_BITS;
const MAX_RANK: u64 = u64::MAX >> FLAG_BITS;

#[inline(always)]
pub(super) fn rank(word: u64) -> u64 {
    word >> FLAG_BITS
}

/// Why a request could not be decided in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Setback {
    /// Another thread changed the state meanwhile.
    LostRace,
    /// The state is sealed, outdated or out of room.
    NeedsRewrite,
    /// It was denied so close to its deadline that only the precise clock can tell.
    ClockLags,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub(super) base: u64,
    /// Less than [`RANK_BITS`].
    pub(super) value_bits: u32,
}

impl Frame {
    /// The word for a time no earlier than the base, if it and the value fit.
    #[inline(always)]
    pub(super) fn pack(self, at: u64, value: u64) -> Option<u64> {
        self.pack_time(at, value)
            .filter(|_| value <= self.max_value())
    }

    /// As [`pack`](Self::pack), for a value that is known to fit.
    #[inline(always)]
    pub(super) fn pack_time(self, at: u64, value: u64) -> Option<u64> {
        let time = (at - self.base).checked_mul(1 << FLAG_BITS << self.value_bits)?;
        Some(time | value << FLAG_BITS)
    }

    /// The word for a time and a value that this frame was made to hold.
    #[inline(always)]
    pub(super) fn pack_fitting(self, at: u64, value: u64) -> u64 {
        ((at - self.base) << self.value_bits | value) << FLAG_BITS
    }

    #[inline(always)]
    pub(super) fn time(self, word: u64) -> u64 {
        self.base + (rank(word) >> self.value_bits)
    }

    #[inline(always)]
    pub(super) fn value(self, word: u64) -> u64 {
        rank(word) & self.max_value()
    }

    /// The highest rank of any word up to `time`; 0, that of an empty word, if there is none.
    #[inline(always)]
    pub(super) fn rank_through(self, time: Option<u64>) -> u64 {
        let offset = time.and_then(|time| time.checked_sub(self.base));
        offset.map_or(0, |offset| {
            offset.min(self.max_offset()) << self.value_bits | self.max_value()
        })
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
            let frame = Frame {
                base: 7,
                value_bits,
            };
            let (at, value) = (6 + (1 << (RANK_BITS - value_bits)), (1 << value_bits) - 1);
            let word = frame.pack(at, value).unwrap() | SEALED | OPEN;
            assert_eq!((frame.time(word), frame.value(word)), (at, value));
            assert_eq!(frame.pack(at + 1, value), None);
            assert_eq!(frame.pack(at, value + 1), None);
        }
    }
}
