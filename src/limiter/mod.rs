//! The public limiter: one policy, many keys.

mod at;
mod builder;
mod group;
mod in_flight;
mod name;
mod plan;
mod queues;
mod request;
mod reservation;
#[cfg(feature = "http")]
mod resource;
mod shared;
mod shrink;
mod solution;
mod stats;
#[cfg(any(feature = "http", feature = "redis"))]
mod uncounted;
mod wait;
mod waiter;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::at::At;
pub use self::builder::Builder;
pub use self::group::{Charge, GroupDecision, Violation, check_all};
pub use self::in_flight::{InFlight, Permit};
pub(crate) use self::name::Name;
pub use self::plan::Plan;
#[cfg(feature = "redis")]
pub(crate) use self::queues::Queues;
pub use self::reservation::Reservation;
#[cfg(feature = "redis")]
pub(crate) use self::reservation::{Correction, ReservationInfo};
#[cfg(feature = "http")]
pub(crate) use self::resource::{MAX_OVERRIDES, ResourceState};
use self::shared::LimiterCore;
pub use self::solution::solution;
#[cfg(feature = "redis")]
pub(crate) use self::stats::Counters;
pub use self::stats::Stats;
#[cfg(feature = "redis")]
pub(crate) use self::uncounted::Uncounted;
#[cfg(any(feature = "http", feature = "redis"))]
pub(crate) use self::uncounted::charge_all;
#[cfg(any(feature = "http", feature = "redis"))]
pub(crate) use self::waiter::{InTask, Queue, Waiter};
use crate::model::decision::Decision;
use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::key::owned::OwnedKey;
use crate::model::policy::Policy;
use crate::model::time::When;
use crate::store::{Override, WhenFull};

/// Limits each key by one [`Policy`].
///
/// All methods take `&self` and may be called from any number of threads. Clones are handles to
/// the same limiter. Methods use the live clock; [`at`](Self::at) offers them at a time of yours.
///
/// ```
/// use ringlimit::{Policy, RateLimiter};
/// use std::time::Duration;
///
/// let limiter = RateLimiter::with_policy(Policy::sliding_window(2, Duration::from_secs(60))?);
/// assert_eq!(limiter.check("alice").remaining(), 1);
/// assert!(limiter.check("alice").is_allowed());
/// assert!(limiter.check("alice").retry_after().is_some());
/// assert!(limiter.check("bob").is_allowed());
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone)]
pub struct RateLimiter {
    shared: Arc<LimiterCore>,
    /// Set on handles from a registry. It keeps the limiter's keys alive after its resource is
    /// removed.
    _lease: Option<Arc<Lease>>,
}

impl RateLimiter {
    /// An exact sliding window of `max_requests` per `window_seconds` for each key.
    /// A window of 0 or over 10^9 s is an error; see [`Policy`].
    pub fn new(max_requests: u32, window_seconds: u64) -> Result<Self, Error> {
        Policy::sliding_window(max_requests, Duration::from_secs(window_seconds))
            .map(Self::with_policy)
    }

    /// A limiter with the default settings of [`builder`](Self::builder).
    pub fn with_policy(policy: Policy) -> Self {
        Self::builder(policy).finish()
    }

    /// Starts a limiter with a name or a key cap of its own.
    pub fn builder(policy: Policy) -> Builder {
        Builder::new(policy)
    }

    /// Decides one request at the caller's time, in whole seconds.
    ///
    /// ```
    /// let limiter = ringlimit::RateLimiter::new(3, 10)?;
    /// let allowed = [1, 2, 3, 4, 12].map(|time| limiter.allow("u1", time));
    /// assert_eq!(allowed, [true, true, true, false, true]);
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    #[inline]
    pub fn allow(&self, key: impl Key, timestamp_seconds: u64) -> bool {
        self.at(Duration::from_secs(timestamp_seconds))
            .check(key)
            .is_allowed()
    }

    /// Decides one request now, and records it if it passes.
    #[inline]
    pub fn check(&self, key: impl Key) -> Decision {
        self.shared.check(key, || (1, When::Live))
    }

    /// Decides a request that costs `cost` units. A cost of 0 passes and stores nothing.
    #[inline]
    pub fn check_n(&self, key: impl Key, cost: u32) -> Decision {
        self.shared.check(key, move || (cost, When::Live))
    }

    /// Decides one request for each key, in order. With many keys it is faster than a loop,
    /// because the cache misses overlap.
    pub fn check_many(&self, keys: &[impl Key]) -> Vec<Decision> {
        self.shared.check_many(keys, When::Live)
    }

    /// Whether one request would pass now. Nothing is spent, stored or counted, so
    /// [`remaining`](Decision::remaining) is what the key has before that request.
    #[inline]
    pub fn peek(&self, key: impl Key) -> Decision {
        self.shared.peek(key, || When::Live)
    }

    /// Forgets a key's usage, and says whether it had any state. Its override stays.
    pub fn reset(&self, key: impl Key) -> bool {
        self.shared.reset(key.as_key())
    }

    /// As [`check_n`](Self::check_n), but the charge can be [settled](Self::settle).
    /// The error is the denial.
    ///
    /// ```
    /// let tokens = ringlimit::RateLimiter::new(5_000, 60)?;
    /// let reservation = tokens.reserve("alice", 4_000).expect("the key is new");
    /// assert_eq!(tokens.refund(reservation, 3_100)?, 3_100);
    /// assert_eq!(tokens.peek("alice").remaining(), 4_100);
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    #[inline]
    pub fn reserve(&self, key: impl Key, cost: u32) -> Result<Reservation, Decision> {
        self.shared
            .reserve(key.as_key(), None, cost, Some(When::Live))
    }

    /// Changes a reservation to its true `cost`. Less than was reserved is
    /// [refunded](Self::refund). More is recorded now, past the limit if need be, and the key is
    /// then denied until that has expired or refilled.
    ///
    /// It returns the errors of a refund, and also an error if a custom strategy denies the excess.
    ///
    /// ```
    /// let tokens = ringlimit::RateLimiter::new(5_000, 60)?;
    /// let reservation = tokens.reserve("alice", 4_000).expect("the key is new");
    /// tokens.settle(reservation, 5_200)?;
    /// assert!(!tokens.check("alice").is_allowed());
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    #[inline]
    pub fn settle(&self, reservation: Reservation, cost: u32) -> Result<(), Error> {
        self.shared.settle(&reservation, cost, When::Live)
    }

    /// Gives back up to `units` of a reservation, and says how many whole units came back.
    ///
    /// Nothing comes back once the request has expired, the key was reset or the policy was
    /// replaced. A bucket is credited until it is full.
    ///
    /// It is an error to refund more than was reserved, to use another limiter's reservation,
    /// or to refund under a custom strategy that does not implement it.
    #[inline]
    pub fn refund(&self, reservation: Reservation, units: u32) -> Result<u32, Error> {
        self.shared.refund(&reservation, units, When::Live)
    }

    /// One part of a request that [`check_all`] decides against several limits.
    #[inline]
    pub fn charge<'a>(&'a self, key: &'a (impl Key + ?Sized), cost: u32) -> Charge<'a> {
        Charge::new(&self.shared, key.as_key(), cost, Some(When::Live))
    }

    /// The same operations at the caller's time, floored to milliseconds.
    ///
    /// Live and caller-timed calls share state, so give Unix time if you use both. If you only
    /// give times, you may count from 0.
    #[inline]
    pub fn at(&self, time: Duration) -> At<'_> {
        At::new(&self.shared, time)
    }

    /// Changes the policy atomically and keeps usage, in time that does not grow with the keys.
    ///
    /// Units that count now go on counting under the new limit and window. The same policy
    /// changes nothing. Another strategy starts afresh, as [`replace`](Self::replace) does.
    ///
    /// A key that has been given times changes over as of its own newest request;
    /// [`At::update`] names the moment.
    pub fn update(&self, policy: Policy) {
        self.shared.update(&policy, When::Live);
    }

    /// Changes the policy atomically and forgets all usage. Overrides stay.
    /// The call itself frees the old state, so that no request has to.
    pub fn replace(&self, policy: Policy) {
        self.shared.replace(&policy);
    }

    /// Gives one key a policy of its own, shadow flag included. Its usage carries over as in
    /// [`update`](Self::update). The key cap never turns such a key away.
    pub fn set_override(&self, key: impl Key, policy: Policy) {
        self.shared
            .set_override(key.as_key(), Some(Override::Policy(policy)), When::Live);
    }

    /// Lets every request of one key through, and forgets its usage.
    pub fn exempt(&self, key: impl Key) {
        self.shared
            .set_override(key.as_key(), Some(Override::Exempt), When::Live);
    }

    /// Ends a key's override or exemption. Its usage carries over as in [`update`](Self::update).
    pub fn clear_override(&self, key: impl Key) {
        self.shared.set_override(key.as_key(), None, When::Live);
    }

    /// Changes the [key cap](Builder::max_keys). Live keys over a lowered cap stay until they
    /// are idle. A cap of 0 is an error.
    pub fn set_max_keys(&self, max_keys: usize, when_full: WhenFull) -> Result<(), Error> {
        let max_keys = builder::not_zero(max_keys, Error::ZeroMaxKeys)?;
        self.shared.store.budget.set_max_keys(max_keys, when_full);
        Ok(())
    }

    /// Changes the [byte budget](Builder::max_bytes). Live keys over a lowered budget stay until
    /// they are idle. A budget of 0 is an error.
    pub fn set_max_bytes(&self, max_bytes: usize) -> Result<(), Error> {
        let max_bytes = builder::not_zero(max_bytes, Error::ZeroMaxBytes)?;
        self.shared.store.budget.set_max_bytes(max_bytes);
        Ok(())
    }

    /// Evicts all idle keys now, and says how many. Requests also evict idle keys as they come.
    ///
    /// A key that has been given times far from the real clock stays: only [`At::sweep`] can tell
    /// that it is idle.
    pub fn sweep(&self) -> usize {
        self.shared.store.sweep(When::Live)
    }

    /// Each key that has usage or is locked out, with what [`peek`](Self::peek) says of it.
    ///
    /// Requests go on meanwhile, and the order is arbitrary. A key that is held throughout is listed at
    /// least once, and twice only if the table shrinks during the listing.
    pub fn usage(&self) -> impl Iterator<Item = (OwnedKey, Decision)> {
        self.shared.usage(When::Live)
    }

    /// The number of keys held, including idle ones that have not been evicted yet.
    pub fn len(&self) -> usize {
        self.shared.store.budget.keys()
    }

    /// Whether no key is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The policy for keys with no override.
    pub fn policy(&self) -> Policy {
        self.shared.store.policy()
    }

    /// The resource id, the name given to the builder, or `"default"`.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Counts since the limiter was made or, for a resource, since it was last added.
    pub fn stats(&self) -> Stats {
        self.shared.counters.snapshot(&self.shared.store).0
    }

    /// The statistics, and a number that changes when they start from 0 again.
    #[cfg(feature = "metrics")]
    pub(crate) fn stats_and_start(&self) -> (Stats, u64) {
        self.shared.counters.snapshot(&self.shared.store)
    }

    /// The keys that are held, in batches. A key that is held throughout is listed at least once.
    #[cfg(any(feature = "http", feature = "redis"))]
    pub(crate) fn keys(&self) -> impl Iterator<Item = Vec<crate::store::tables::key::HashedKey>> {
        self.shared.store.keys()
    }

    #[cfg(any(feature = "http", feature = "redis", feature = "snapshot"))]
    pub(crate) fn store(&self) -> &crate::store::Store {
        &self.shared.store
    }

    /// A number that no other limiter of this process has.
    #[cfg(any(feature = "http", feature = "snapshot"))]
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.shared.id
    }

    /// Renames the limiter, and returns its lease if it belongs to a registry.
    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn rename(&self, name: &str) -> Option<Arc<Lease>> {
        self.shared.name.set(name);
        self._lease.clone()
    }

    /// Decides one request against the resource as a whole.
    #[inline]
    pub(crate) fn allow_whole(&self, timestamp_seconds: u64) -> bool {
        self.at(Duration::from_secs(timestamp_seconds))
            .check_whole()
            .is_allowed()
    }
}

/// Frees a limiter's keys once the registry and all handles have let go of it. A request may still
/// be reading an old table of resources that lists the limiter. Without this, that request would be
/// the last owner and would have to free them all.
pub(crate) struct Lease(RateLimiter);

impl Lease {
    pub(crate) fn new(limiter: RateLimiter) -> Arc<Self> {
        Arc::new(Self(limiter))
    }

    /// The limiter, as a handle that holds no lease.
    pub(crate) fn limiter(&self) -> &RateLimiter {
        &self.0
    }

    pub(crate) fn into_handle(self: Arc<Self>) -> RateLimiter {
        RateLimiter {
            shared: Arc::clone(&self.0.shared),
            _lease: Some(self),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0.shared) > 1 {
            self.0.replace(self.0.policy());
        }
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter")
            .field("name", &self.name())
            .field("policy", &self.policy())
            .field("len", &self.len())
            .finish()
    }
}
