//! The deadline that a spent log keeps in its slot's tag, so that a flood of denials never reads
//! the ring.
//!
//! It holds the time at which the oldest entry expires, in ticks since the segment was made, and
//! how many milliseconds later the newest entry does. Until the deadline nothing can be admitted,
//! so it stays true; afterwards it is ignored. So any thread may write it, however late. A refund
//! or a change of policy takes the key out of its plain form, where the deadline is not read.
//!
//! It serves requests of one unit on the live clock, since a caller's time can go back to before
//! a deadline that has passed. A window of much over an hour leaves it no room.

use super::entry::Entry;
use super::rules::Algorithm;
use super::segment::Segment;
use super::slot::DEADLINE_BITS;
use crate::clock;
use crate::model::time::Now;
use crate::strategies::sliding_log::{MILLI, SlidingLog, Summary, TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand};

/// The denial of a request of one unit, if the log is known to be spent.
#[inline(always)]
pub(super) fn denial(
    entry: Entry<'_>,
    log: &SlidingLog,
    window_bits: u32,
    now: Now,
) -> Option<Assessment> {
    let word = entry.tag.deadline()?;
    let deadline = entry.segment.made_at() * MILLI + (word >> window_bits);
    let time = ticks(now.steady);
    if time >= deadline {
        return None;
    }
    let awaited_at = deadline - log.window;
    let (at, span) = (time.max(awaited_at), word & ((1 << window_bits) - 1));
    let spent = Summary {
        used: log.limit,
        awaited_at,
        newest_at: at.min(awaited_at + span * MILLI),
    };
    Some(log.assess(&spent, at, now, Demand::peek(1)))
}

/// Notes when a spent log's oldest entry expires, and how many ticks later its newest does.
#[inline(always)]
pub(super) fn note(entry: Entry<'_>, window_bits: u32, deadline: u64, span: u64) {
    let offset = deadline.wrapping_sub(entry.segment.made_at() * MILLI);
    if offset >> (DEADLINE_BITS - window_bits) == 0 {
        (entry.slot).set_deadline(entry.tag, offset << window_bits | span.div_ceil(MILLI));
    }
}

/// Whether a segment is so old that deadlines will soon not fit, and a new one would do better.
pub(super) fn needs_renewal(segment: Segment<'_>) -> bool {
    let rules = segment.rules();
    let half_range_bits = DEADLINE_BITS.saturating_sub(rules.window_bits + TICK_BITS + 1);
    let age = clock::last_read_millis().saturating_sub(segment.made_at());
    matches!(rules.algorithm, Algorithm::SlidingLog(_))
        && half_range_bits >= rules.window_bits
        && age >> half_range_bits != 0
}
