//! When a log is full, the time at which it next has room is cached in its slot's tag. This is its
//! *deadline*. It lets a flood of requests be denied without reading the ring, which halves the
//! time of a denial among 10,000 keys or more.
//!
//! The tag holds the time at which the oldest entry expires, in ticks since the segment was made,
//! and how many milliseconds later the newest entry expires. Nothing can be admitted before the
//! deadline, so it stays true until then, and afterwards it is ignored. That is why any thread may
//! write it, however late. A refund or a change of policy would make it wrong, so both move the key
//! to a node of its own, where the deadline is not read.
//!
//! It is used only for requests of one unit on the live clock, because a caller's time can go back
//! to before a deadline that has passed. With a window of much over an hour, the two numbers do not
//! fit in the tag, and every denial reads the ring.

use super::entry::Entry;
use super::rules::Algorithm;
use super::segment::Segment;
use super::slot::DEADLINE_BITS;
use crate::clock;
use crate::model::time::Now;
use crate::strategies::sliding_log::{LogSummary, MILLI, SlidingLog, TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand};

/// The denial for a request of one unit, if the cached deadline shows that the log is still full.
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
    let spent = LogSummary {
        used: log.limit,
        awaited_at,
        newest_at: at.min(awaited_at + span * MILLI),
    };
    Some(log.assess(&spent, at, now, Demand::peek(1)))
}

/// Caches when a full log's oldest entry expires, and how many ticks later its newest does.
#[inline(always)]
pub(super) fn note(entry: Entry<'_>, window_bits: u32, deadline: u64, span: u64) {
    let offset = deadline.wrapping_sub(entry.segment.made_at() * MILLI);
    if offset >> (DEADLINE_BITS - window_bits) == 0 {
        (entry.slot).set_deadline(entry.tag, offset << window_bits | span.div_ceil(MILLI));
    }
}

/// Deadlines count from the making of their segment. This says whether that is so long ago that
/// they will soon not fit in a tag, so that the segment should be rebuilt.
pub(super) fn needs_renewal(segment: Segment<'_>) -> bool {
    let rules = segment.rules();
    let half_range_bits = DEADLINE_BITS.saturating_sub(rules.window_bits + TICK_BITS + 1);
    let age = clock::last_read_millis().saturating_sub(segment.made_at());
    matches!(rules.algorithm, Algorithm::SlidingLog(_))
        && half_range_bits >= rules.window_bits
        && age >> half_range_bits != 0
}
