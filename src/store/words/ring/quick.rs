//! The short way to admit a request to a plain ring.

use super::{BUSY, LEAST_ENTRY, Ring};
use crate::store::words::frame::{HEAP_LOW_BITS, RetryReason, rank, require};
use crate::store::words::swap::Swap;
use crate::strategies::sliding_log::SlidingLog;

/// The most expired entries that a quick admit steps over.
const MAX_STEPS: usize = 16;

impl Ring<'_> {
    /// Admits a request in the commonest case: the hints are right or nearly so, the request is not
    /// late, and it fits. Gives the units that were in use and the time of the oldest live entry. The
    /// frame drops no bits, and has room for a whole window.
    ///
    /// It does not check that the words it reads are from one instant, because its swap fails if they
    /// are not. It also works on whole words. As a result, few of its instructions wait for the ring to
    /// load, and the processor can meanwhile start on the next request.
    #[inline(always)]
    pub(crate) fn admit_quickly(
        self,
        log: &SlidingLog,
        at: u64,
        cost: u64,
    ) -> Result<(u64, u64), RetryReason> {
        const OTHER_CASE: RetryReason = RetryReason::NeedsEffort;
        let (places, step) = (self.places, self.frame.split.step());
        let mut tail = places.checked(self.hints.tail()).ok_or(OTHER_CASE)?;
        let head = places.checked(self.hints.head()).ok_or(OTHER_CASE)?;
        let head = self.head_at(head).or(Err(OTHER_CASE))?;
        let (mut last, mut first_live) = (places.load(tail), places.load(places.next(tail)));

        let time = self.frame.pack_time(at, 0).ok_or(OTHER_CASE)?;
        let end_of_time = time | (step - 1);
        require(at >= self.floor && head.newest <= end_of_time, OTHER_CASE)?;
        let last_expired = end_of_time.saturating_sub(log.window * step) | (LEAST_ENTRY - 1);
        if first_live <= last_expired {
            // At a steady rate, about one entry expires between two requests.
            let mut steps = 0;
            while first_live <= last_expired && tail != head.place {
                require(steps < MAX_STEPS, OTHER_CASE)?;
                (tail, steps) = (places.next(tail), steps + 1);
                (last, first_live) = (first_live, places.load(places.next(tail)));
            }
            require(!places.is_sparse(tail, head.place), OTHER_CASE)?;
            if tail == head.place {
                first_live = time;
            }
        }
        let used = self.frame.value(head.newest.wrapping_sub(last));
        require(last <= last_expired && used + cost <= log.limit, OTHER_CASE)?;

        let total = (rank(head.newest) & (step - 1)) + (cost << HEAP_LOW_BITS);
        require(total < step, OTHER_CASE)?;
        let is_busy = end_of_time - head.newest < (BUSY + 1).saturating_mul(step);
        self.write(head, tail, at, time | total, is_busy, Swap::make)?;
        Ok((used, self.frame.time(first_live)))
    }
}
