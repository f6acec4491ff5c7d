//! What the fixed window and the token bucket have in common: a state of a time and an amount.

use super::{Assessment, Demand};
use crate::model::time::{Moment, Now};

/// The most bits that a tally's amount and its time within a millisecond take together.
/// Only an update to a far slower policy can reach it.
const MAX_VALUE_BITS: u32 = 61;

/// Fractional bits in the result of [`Counter::drained`].
const DRAIN_FRACTION_BITS: u32 = 32;

/// One unit of cost, in the fixed point of [`Counter::drained`].
pub(crate) const DRAINED_UNIT: u128 = 1 << DRAIN_FRACTION_BITS;

/// A key's usage as of a time less than a millisecond from its newest admitted request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) at: Moment,
    /// In the counter's own measure: see [`Counter::per_unit`].
    pub(crate) used: u64,
}

/// A strategy whose state is a [`Tally`].
pub(crate) trait Counter {
    /// Decides a request. The tally returned replaces the old one if the request is charged.
    fn assess(&self, tally: Tally, now: Now, demand: Demand) -> (Assessment, Tally);

    /// The time of a request on the clock that this counter follows.
    fn time(&self, now: Now) -> Moment;

    /// The same usage as of `now`, and how much of it still counts then.
    /// A time earlier than the tally's changes nothing.
    fn advance(&self, tally: Tally, now: Moment) -> (Tally, u64);

    /// How many of the top bits of [`Moment::fraction`] a tally keeps.
    fn fraction_bits(&self) -> u32;

    /// The time nearest to `time` that a tally can keep.
    fn round(&self, time: Moment) -> Moment;

    /// What one unit of cost adds to [`Tally::used`].
    fn per_unit(&self) -> u64;

    /// The most that an admitted request leaves in [`Tally::used`].
    fn max_used(&self) -> u64;

    /// The millisecond from which nothing of `tally` counts any more.
    fn expires_at(&self, tally: Tally) -> u64;

    /// The most units that can stop counting between two times, in multiples of [`DRAINED_UNIT`].
    fn drained(&self, from: u64, to: u64) -> u128;

    /// What still counts at `now`, in the measure of `next`.
    fn carry_over(&self, tally: Tally, now: Moment, next: &dyn Counter) -> Tally {
        let (Tally { at, used }, _) = self.advance(tally, now);
        let used =
            (u128::from(used) * u128::from(next.per_unit())).div_ceil(self.per_unit().into());
        let most = (1 << (MAX_VALUE_BITS - next.fraction_bits())) - 1;
        Tally {
            at: next.round(at),
            used: used.min(most) as u64,
        }
    }

    /// Takes up to `units` off `tally`, but no more than still counts of one request, of which
    /// `outstanding` (in multiples of [`DRAINED_UNIT`]) counted at `since`. Gives whole units.
    fn refund(
        &self,
        tally: &mut Tally,
        outstanding: u128,
        since: u64,
        now: Now,
        units: u32,
    ) -> u32 {
        let now = self.time(now).max(tally.at);
        let per_unit = u128::from(self.per_unit());
        let measured = |units: u128| {
            ((units * per_unit) >> DRAIN_FRACTION_BITS).min(1 << MAX_VALUE_BITS) as u64
        };
        let request = Tally {
            at: Moment::at(since),
            used: measured(outstanding),
        };
        // In whole milliseconds, which is all that is known of when the request came.
        let (_, request_counts) = self.advance(request, Moment::at(now.millis));
        let (_, key_counts) = self.advance(*tally, now);
        let returned = measured(u128::from(units) * DRAINED_UNIT)
            .min(request_counts)
            .min(key_counts);
        tally.used -= returned;
        (returned / self.per_unit()) as u32
    }
}
