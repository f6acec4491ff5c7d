//! The limiter's operations at the caller's time.

use std::fmt;
use std::time::Duration;

use super::group::Charge;
use super::reservation::Reservation;
use super::shared::LimiterCore;
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::key::owned::OwnedKey;
use crate::model::policy::Policy;
use crate::model::time::{When, caller_millis};
use crate::store::Override;

#[cfg(doc)]
use crate::{Denial, RateLimiter};

/// A [`RateLimiter`] at a time that the caller gives, from [`RateLimiter::at`].
///
/// A time earlier than the key's newest admitted request is decided as if it came then. A time
/// past 10^13 s changes nothing: requests get [`Denial::TimeOutOfRange`], and other calls
/// [`Error::TimeOutOfRange`].
///
/// ```
/// use std::time::Duration;
///
/// let limiter = ringlimit::RateLimiter::new(1, 2)?;
/// assert!(limiter.at(Duration::from_millis(1_500)).check("a").is_allowed());
/// assert!(!limiter.at(Duration::from_millis(3_499)).check("a").is_allowed());
/// assert!(limiter.at(Duration::from_millis(3_500)).check("a").is_allowed());
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub(super) shared: &'a LimiterCore,
    pub(super) time: Duration,
}

impl<'a> At<'a> {
    #[inline]
    pub(super) fn new(shared: &'a LimiterCore, time: Duration) -> Self {
        Self { shared, time }
    }

    /// See [`RateLimiter::check`].
    #[inline]
    pub fn check(self, key: impl Key) -> Decision {
        self.check_costing(key, || 1)
    }

    /// See [`RateLimiter::check_n`].
    #[inline]
    pub fn check_n(self, key: impl Key, cost: u32) -> Decision {
        self.check_costing(key, move || cost)
    }

    /// See [`RateLimiter::check_many`].
    pub fn check_many(self, keys: &[impl Key]) -> Vec<Decision> {
        match self.when() {
            Some(when) => self.shared.check_many(keys, when),
            None => keys.iter().map(|_| self.turn_away()).collect(),
        }
    }

    /// See [`RateLimiter::peek`].
    #[inline]
    pub fn peek(self, key: impl Key) -> Decision {
        match caller_millis(self.time) {
            Some(millis) => self.shared.peek(key, move || When::At(millis)),
            None => self.shared.time_out_of_range(),
        }
    }

    /// See [`RateLimiter::reset`]. The time plays no part.
    pub fn reset(self, key: impl Key) -> bool {
        self.shared.reset(key.as_key())
    }

    /// See [`RateLimiter::reserve`].
    #[inline]
    pub fn reserve(self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        self.shared.reserve(key.as_key(), None, cost, self.when())
    }

    /// See [`RateLimiter::settle`].
    #[inline]
    pub fn settle(self, reservation: Reservation, cost: u32) -> Result<(), Error> {
        self.shared.settle(&reservation, cost, self.valid_time()?)
    }

    /// See [`RateLimiter::refund`].
    #[inline]
    pub fn refund(self, reservation: Reservation, units: u32) -> Result<u32, Error> {
        self.shared.refund(&reservation, units, self.valid_time()?)
    }

    /// See [`RateLimiter::charge`].
    #[inline]
    pub fn charge(self, key: &'a (impl Key + ?Sized), cost: u32) -> Charge<'a> {
        Charge::new(self.shared, key.as_key(), cost, self.when())
    }

    /// See [`RateLimiter::update`]. What counts at this time goes on counting.
    pub fn update(self, policy: Policy) -> Result<(), Error> {
        self.shared.update(&policy, self.valid_time()?);
        Ok(())
    }

    /// See [`RateLimiter::set_override`].
    pub fn set_override(self, key: impl Key, policy: Policy) -> Result<(), Error> {
        (self.shared).set_override(
            key.as_key(),
            Some(Override::Policy(policy)),
            self.valid_time()?,
        );
        Ok(())
    }

    /// See [`RateLimiter::clear_override`].
    pub fn clear_override(self, key: impl Key) -> Result<(), Error> {
        (self.shared).set_override(key.as_key(), None, self.valid_time()?);
        Ok(())
    }

    /// See [`RateLimiter::usage`]. A time that is out of range lists nothing.
    pub fn usage(self) -> impl Iterator<Item = (OwnedKey, Decision)> {
        self.when()
            .into_iter()
            .flat_map(|when| self.shared.usage(when))
    }

    /// Evicts the keys that had expired a second before this time, and says how many.
    /// A later request for such a key finds it new, so give a time that no request will precede.
    pub fn sweep(self) -> usize {
        self.when().map_or(0, |when| self.shared.store.sweep(when))
    }

    #[inline(always)]
    fn check_costing(self, key: impl Key, cost: impl Fn() -> u32) -> Decision {
        match caller_millis(self.time) {
            Some(millis) => self.shared.check(key, move || (cost(), When::At(millis))),
            None => self.turn_away(),
        }
    }

    #[inline]
    pub(super) fn check_whole(self) -> Decision {
        match self.when() {
            Some(when) => self.shared.check_whole(when),
            None => self.turn_away(),
        }
    }

    #[inline]
    fn when(self) -> Option<When> {
        caller_millis(self.time).map(When::At)
    }

    fn valid_time(self) -> Result<When, Error> {
        self.when().ok_or(Error::TimeOutOfRange(self.time))
    }

    #[cold]
    fn turn_away(self) -> Decision {
        let decision = self.shared.time_out_of_range();
        self.shared.count(&decision);
        decision
    }
}

impl fmt::Debug for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("At")
            .field(&&*self.shared.name)
            .field(&self.time)
            .finish()
    }
}
