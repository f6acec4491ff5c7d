//! When a log is full, the time at which it next has room takes the place of its hints in the slot's
//! tag. This is its *deadline*. It lets a flood of requests be denied without reading the ring, which
//! halves the time of a denial among 10,000 keys or more.
//!
//! ```text
//!  63                                       8   7   6     0
//! | deadline | top bits of the head | span    |  1  | shape |
//! ```
//!
//! The deadline is when the oldest entry expires, in ticks since the segment was made. The span is
//! how many milliseconds later the newest does. Nothing can be admitted before the deadline, so it
//! stays true until then, and afterwards it is ignored. That is why any thread may write it, however
//! late. A refund or a change of policy would make it wrong, so both move the key to a node of its
//! own, where the deadline is not read.
//!
//! It is used only for requests of one unit on the live clock, because a caller's time can go back
//! to before a deadline that has passed. Every denial reads the ring if the window is much over an
//! hour, as the numbers then do not fit, or if there are plans, as a log is full under only one limit.

use std::sync::atomic::Ordering::Release;

use super::hints::{self, Hints, KEPT_BITS};
use crate::model::time::Now;
use crate::strategies::sliding_log::{LogSummary, MILLI, SlidingLog, TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand, bit_width};

const IS_DEADLINE: u64 = 1 << (KEPT_BITS - 1);
const SHAPE_MASK: u64 = IS_DEADLINE - 1;

#[inline(always)]
pub(crate) fn is_deadline(tag: u64) -> bool {
    tag & IS_DEADLINE != 0
}

/// How a tag is divided for the deadlines of one policy. The default has room for none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadlines {
    span_bits: u32,
    /// The low bits of the head's place that do not fit.
    lost_head_bits: u32,
    deadline_shift: u32,
    /// The first deadline that does not fit.
    range: u64,
}

impl Deadlines {
    pub(crate) fn for_log(log: &SlidingLog) -> Self {
        let span_bits = bit_width(log.window >> TICK_BITS);
        let two_windows_bits = span_bits + TICK_BITS + 1;
        let spare_bits = (u64::BITS - KEPT_BITS).saturating_sub(span_bits + two_windows_bits);
        let head_bits = bit_width(log.limit).min(spare_bits / 2 + 2).min(spare_bits);
        let deadline_shift = KEPT_BITS + span_bits + head_bits;
        Self {
            span_bits,
            lost_head_bits: bit_width(log.limit) - head_bits,
            deadline_shift,
            range: 1 << (u64::BITS - deadline_shift),
        }
    }

    /// The denial for a request of one unit, if the deadline in `tag` shows that the log is still
    /// full. `origin` is the millisecond in which its segment was made.
    #[inline(always)]
    pub(crate) fn denial(
        &self,
        tag: u64,
        origin: u64,
        log: &SlidingLog,
        now: Now,
    ) -> Option<Assessment> {
        let deadline = origin * MILLI + (tag >> self.deadline_shift);
        let time = ticks(now.steady);
        if time >= deadline {
            return None;
        }
        let awaited_at = deadline - log.window;
        let at = time.max(awaited_at);
        let span = tag >> KEPT_BITS & ((1 << self.span_bits) - 1);
        let spent = LogSummary {
            used: log.limit,
            awaited_at,
            newest_at: at.min(awaited_at + span * MILLI),
        };
        Some(log.assess(&spent, at, now, Demand::peek(1)))
    }

    /// The tag with hints in place of a deadline.
    #[inline(always)]
    pub(crate) fn hints_in(&self, tag: u64) -> u64 {
        if !is_deadline(tag) {
            return tag;
        }
        let below_deadline = tag & ((1 << self.deadline_shift) - 1);
        let head = (below_deadline >> (KEPT_BITS + self.span_bits) << self.lost_head_bits) as usize;
        hints::pack(head, head) | tag & SHAPE_MASK
    }

    /// Writes a deadline, in ticks since the segment was made, if it fits. The newest entry expires
    /// `span` ticks later.
    #[inline(always)]
    pub(crate) fn note(&self, tag: Hints<'_>, head: usize, deadline: u64, span: u64) {
        if deadline < self.range {
            let head = (head as u64 >> self.lost_head_bits) << self.span_bits;
            let below = (head | span.div_ceil(MILLI)) << KEPT_BITS;
            let below =
                below & ((1 << self.deadline_shift) - 1) | IS_DEADLINE | tag.seen & SHAPE_MASK;
            tag.atomic
                .store(deadline << self.deadline_shift | below, Release);
        }
    }

    /// Whether a segment of this age will soon be too old for its deadlines to fit, so that it
    /// should be rebuilt.
    pub(crate) fn run_out_at(&self, age_millis: u64) -> bool {
        let half_range_millis = self.range >> (TICK_BITS + 1);
        half_range_millis >> self.span_bits != 0 && age_millis >= half_range_millis
    }
}
