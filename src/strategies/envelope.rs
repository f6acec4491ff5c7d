//! The range of limits that may judge one state. They all have the same strategy and window.

use crate::model::policy::Policy;
use crate::model::rate::gcd;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Envelope {
    /// The most units that any of them admits at once.
    pub(crate) capacity: u64,
    /// The lowest limit and the highest.
    pub(super) slowest: u64,
    pub(super) fastest: u64,
    /// The largest number that divides the window and all the limits.
    pub(super) common: u64,
    /// Whether any of them [is a fast bucket](is_fast_bucket).
    pub(super) is_fast: bool,
    pub(crate) has_lockout: bool,
}

impl Envelope {
    pub(crate) fn of(policy: &Policy) -> Self {
        // A limit of 0 holds no tokens. It still refills as if it were 1, so that debt from an
        // earlier policy runs out.
        let limit = u64::from(policy.limit().max(1));
        Self {
            capacity: policy.capacity().into(),
            slowest: limit,
            fastest: limit,
            common: gcd(limit, policy.window_millis()),
            is_fast: is_fast_bucket(policy),
            has_lockout: policy.lockout_millis() != 0,
        }
    }

    pub(crate) fn with(self, other: Self) -> Self {
        let has_lockout = self.has_lockout || other.has_lockout;
        match (self, other) {
            // A limit of 0 never changes a state, so the state need not suit it.
            (Self { capacity: 0, .. }, rest) | (rest, Self { capacity: 0, .. }) => Self {
                has_lockout,
                ..rest
            },
            _ => Self {
                capacity: self.capacity.max(other.capacity),
                slowest: self.slowest.min(other.slowest),
                fastest: self.fastest.max(other.fastest),
                common: gcd(self.common, other.common),
                is_fast: self.is_fast || other.is_fast,
                has_lockout,
            },
        }
    }
}

/// A bucket that refills in less time than this is *fast*. It is full so often that rounding the
/// moment at which it was last full would change its rate.
const FAST_REFILL_MILLIS: u64 = 100;

/// Whether an empty bucket fills so soon that parts of a millisecond matter to its rate.
pub(crate) fn is_fast_bucket(policy: &Policy) -> bool {
    let token_millis = u64::from(policy.capacity()).saturating_mul(policy.window_millis());
    token_millis != 0 && token_millis / u64::from(policy.limit()) < FAST_REFILL_MILLIS
}
