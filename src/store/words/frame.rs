//! The layout of a word that holds a time and a value.
//!
//! ```text
//!  63                                                  0
//! | time since the frame's base |  value  | low bits |
//! ```
//!
//! Time is in milliseconds for a counter and in ticks for a log. Time and value together are the
//! word's *rank*. A state whose time or value outgrows its frame is rewritten in a new one.
//!
//! On the heap there are two low bits, [`SEALED`] and [`OPEN`]. In a slot there are four, which
//! hold the state's form and its timeline.

/// The state is frozen, and whoever wants to change it must replace it.
pub(crate) const SEALED: u64 = 0b10;

/// In a ring, the entry may still take requests of its own millisecond.
pub(crate) const OPEN: u64 = 0b01;

pub(crate) const HEAP_LOW_BITS: u32 = 2;
pub(crate) const SLOT_LOW_BITS: u32 = 4;

/// The bits that time and value have on the heap.
pub(crate) const RANK_BITS: u32 = u64::BITS - HEAP_LOW_BITS;

/// Orders words on the heap by time and then value, whatever their flags.
#[inline(always)]
pub(crate) fn rank(word: u64) -> u64 {
    word & !(SEALED | OPEN)
}

/// Why a request could not be decided in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryReason {
    /// Another thread changed the state meanwhile.
    LostRace,
    /// The attempt was only a [quick](Effort::Quick) one.
    NeedsEffort,
    /// A log has no place for another entry.
    NeedsRoom,
    /// The state is sealed or outdated, or has outgrown its frame.
    NeedsRewrite,
}

/// How far an attempt goes. On a ring, a quick one only admits in the commonest case, or denies by
/// the deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    Quick,
    Full,
}

#[inline(always)]
pub(crate) fn require(condition: bool, otherwise: RetryReason) -> Result<(), RetryReason> {
    if condition {
        return Ok(());
    }
    std::hint::cold_path();
    Err(otherwise)
}

/// Where a word's time begins. Rules keep it in both forms, so that a request computes neither.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    shift: u32,
    /// `1 << shift`
    step: u64,
}

impl Split {
    /// `bits` counts the value and the low bits, and is less than 64.
    #[inline(always)]
    pub(crate) fn above(bits: u32) -> Self {
        Self {
            shift: bits,
            step: 1 << bits,
        }
    }

    /// What one unit of time adds to a word.
    #[inline(always)]
    pub(crate) fn step(self) -> u64 {
        self.step
    }

    /// The bits that the value and the low bits take.
    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        self.shift
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) base: u64,
    pub(crate) split: Split,
    low_bits: u32,
    /// The low bits of a time that are not kept. 0 except in a log too large for ticks.
    pub(crate) dropped_bits: u32,
}

impl Frame {
    #[inline(always)]
    pub(crate) fn on_heap(base: u64, split: Split, dropped_bits: u32) -> Self {
        Self {
            base,
            split,
            low_bits: HEAP_LOW_BITS,
            dropped_bits,
        }
    }

    #[inline(always)]
    pub(crate) fn in_slot(base: u64, split: Split) -> Self {
        Self {
            base,
            split,
            low_bits: SLOT_LOW_BITS,
            dropped_bits: 0,
        }
    }

    /// The word for a time and a value, if they fit.
    #[inline(always)]
    pub(crate) fn pack(self, at: u64, value: u64) -> Option<u64> {
        let fits = at >= self.base && value < self.split.step >> self.low_bits;
        self.pack_time(at, value).filter(|_| fits)
    }

    /// As [`pack`](Self::pack), for a time no earlier than the base and a value that fits.
    #[inline(always)]
    pub(crate) fn pack_time(self, at: u64, value: u64) -> Option<u64> {
        let offset = at.wrapping_sub(self.base) >> self.dropped_bits;
        Some(offset.checked_mul(self.split.step)? | value << self.low_bits)
    }

    #[inline(always)]
    pub(crate) fn time(self, word: u64) -> u64 {
        self.base + (word >> self.split.shift << self.dropped_bits)
    }

    #[inline(always)]
    pub(crate) fn value(self, word: u64) -> u64 {
        (word & (self.split.step - 1)) >> self.low_bits
    }

    /// The least word whose time is later than `at - window`. `at` is no earlier than the base.
    #[inline(always)]
    pub(crate) fn first_word_within(self, window: u64, at: u64) -> u64 {
        let earlier_times = (at - self.base + (1 << self.dropped_bits)).saturating_sub(window);
        (earlier_times >> self.dropped_bits).saturating_mul(self.split.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_holds_its_extremes_and_refuses_one_more() {
        for value_bits in 0..RANK_BITS {
            let frame = Frame::on_heap(7, Split::above(value_bits + HEAP_LOW_BITS), 0);
            let (at, value) = (6 + (1 << (RANK_BITS - value_bits)), (1 << value_bits) - 1);
            let word = frame.pack(at, value).unwrap() | SEALED | OPEN;
            assert_eq!((frame.time(word), frame.value(word)), (at, value));
            assert_eq!(frame.pack(at + 1, value), None);
            assert_eq!(frame.pack(at, value + 1), None);
            assert_eq!(frame.pack(6, value), None);
        }
    }
}
