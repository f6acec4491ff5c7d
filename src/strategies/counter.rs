//! What the fixed window and the token bucket have in common: a state of a time and an amount.

use super::envelope::Envelope;
use super::{Assessment, Demand};
use crate::model::time::{Moment, Now};

/// The most bits that a tally's amount and its time within a millisecond take together.
/// Only an overdraft, or an update to a far slower policy, can reach it.
const MAX_VALUE_BITS: u32 = 61;

/// A counter's state: the amount that counts at the time `at`. That time is within a millisecond of
/// the key's newest admitted request.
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

    /// The most that an admitted request leaves in [`Tally::used`], under any of these limits.
    fn max_used(&self, envelope: &Envelope) -> u64;

    /// Whether the rate at which a tally drains is known only once a request names its plan.
    fn drains_by_plan(&self) -> bool {
        false
    }

    /// The millisecond from which nothing of `tally` counts any more.
    fn expires_at(&self, tally: Tally) -> u64;

    /// The time of the oldest charge that can be refunded at `now`.
    fn refunds_from(&self, now: u64) -> u64;

    /// What still counts at `now`, in the measure of `next`.
    fn carry_over(&self, mut tally: Tally, now: Moment, next: &dyn Counter) -> Tally {
        if !self.drains_by_plan() {
            tally = self.advance(tally, now).0;
        }
        let Tally { at, used } = tally;
        let used =
            (u128::from(used) * u128::from(next.per_unit())).div_ceil(self.per_unit().into());
        next.capped(next.round(at), used)
    }

    /// Adds `units` whether or not they fit.
    fn overdraw(&self, tally: Tally, now: Now, units: u32) -> Tally {
        let (Tally { at, used }, _) = self.advance(tally, self.time(now));
        self.capped(
            at,
            u128::from(used) + u128::from(units) * u128::from(self.per_unit()),
        )
    }

    /// Takes `units` off `tally`, but no more than counts at `now`. Gives whole units.
    #[inline]
    fn refund(&self, tally: &mut Tally, now: Moment, units: u32) -> u32 {
        let (_, counts) = self.advance(*tally, now);
        let asked = u64::from(units).saturating_mul(self.per_unit());
        let returned = asked.min(counts);
        // With plans, take off all that was asked. Otherwise the part that has refilled at this plan's
        // rate would be owed again under a slower plan.
        tally.used -= if self.drains_by_plan() && returned != 0 {
            asked.min(tally.used)
        } else {
            returned
        };
        (returned / self.per_unit()) as u32
    }

    /// A tally of `used`, or of the most that a state word can hold if that is less.
    fn capped(&self, at: Moment, used: u128) -> Tally {
        let used = used.min((1 << (MAX_VALUE_BITS - self.fraction_bits())) - 1) as u64;
        Tally { at, used }
    }
}

/// Takes a tally from one counter to another in an update at the time `now`. `left_at` is given the
/// millisecond at which it leaves the old counter.
pub(crate) fn carry_tally(
    tally: Tally,
    old: &dyn Counter,
    new: &dyn Counter,
    now: Now,
    left_at: impl FnOnce(u64),
) -> Tally {
    // After the wall clock has been set back, windows of different lengths read different times.
    let (left, entered) = (old.time(now), new.time(now));
    let mut tally = old.carry_over(tally, left, new);
    left_at(tally.at.millis);
    if entered > left {
        tally.at = tally.at.max(entered);
    }
    tally
}
