//! What the fixed window and the token bucket have in common: a state of two numbers.

use super::{Demand, Ruling};
use crate::model::time::Moment;

/// The most that a [`Tally`] holds. Only an update to a far slower policy can reach it.
const MAX_USED: u64 = (1 << 61) - 1;

/// Fractional bits in the result of [`Counter::drained`].
const DRAIN_FRACTION_BITS: u32 = 32;

/// One unit of cost, in the fixed point of [`Counter::drained`].
pub(crate) const DRAINED_UNIT: u128 = 1 << DRAIN_FRACTION_BITS;

/// A key's usage as of its newest admitted request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) at: u64,
    /// In the counter's own measure: see [`Counter::per_unit`].
    pub(crate) used: u64,
}

/// A strategy whose state is a [`Tally`].
pub(crate) trait Counter {
    /// Decides a request. The tally returned replaces the old one if the ruling charges.
    fn assess(&self, tally: Tally, now: Moment, demand: Demand) -> (Ruling, Tally);

    /// What one unit of cost adds to [`Tally::used`].
    fn per_unit(&self) -> u64;

    /// The most that an admitted request leaves in [`Tally::used`].
    fn max_used(&self) -> u64;

    /// How much of `tally` still counts at `now`, which is no earlier than the tally.
    fn used_at(&self, tally: Tally, now: Moment) -> u64;

    /// When nothing of `tally` counts any more.
    fn expires_at(&self, tally: Tally) -> u64;

    /// The most units that can stop counting between two times, in multiples of [`DRAINED_UNIT`].
    fn drained(&self, from: u64, to: u64) -> u128;

    /// What still counts at `at`, in the measure of `next`.
    fn carry_over(&self, tally: Tally, at: u64, next: &dyn Counter) -> Tally {
        let used = u128::from(self.used_at(tally, Moment::at(at)));
        let used = (used * u128::from(next.per_unit())).div_ceil(self.per_unit().into());
        Tally {
            at,
            used: used.min(MAX_USED.into()) as u64,
        }
    }

    /// Takes up to `units` off `tally`, but no more than still counts of one request, of which
    /// `outstanding` (in multiples of [`DRAINED_UNIT`]) counted at `since`. Gives whole units.
    fn refund(
        &self,
        tally: &mut Tally,
        outstanding: u128,
        since: u64,
        now: Moment,
        units: u32,
    ) -> u32 {
        let now = now.no_earlier_than(tally.at);
        let per_unit = u128::from(self.per_unit());
        let measured =
            |units: u128| ((units * per_unit) >> DRAIN_FRACTION_BITS).min(MAX_USED.into());
        let request = Tally {
            at: since,
            used: measured(outstanding) as u64,
        };
        let returned = (measured(u128::from(units) * DRAINED_UNIT) as u64)
            .min(self.used_at(request, now))
            .min(self.used_at(*tally, now));
        tally.used -= returned;
        (returned / self.per_unit()) as u32
    }
}
