//! What can go wrong outside the request path.

use std::time::Duration;

/// Why a call was refused. A call that returns an error has changed nothing.
///
/// Text that came from the caller is quoted and escaped in the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The window is out of range or not a whole number of milliseconds.
    #[error("window must be whole milliseconds from 1 ms to 10^9 s, not {0:?}")]
    InvalidWindow(Duration),

    /// The lockout is out of range or not a whole number of milliseconds.
    #[error("lockout must be whole milliseconds from 1 ms to 10^9 s, not {0:?}")]
    InvalidLockout(Duration),

    /// The policy cannot follow the calendar.
    #[error("invalid calendar window: {0}")]
    InvalidCalendar(&'static str),

    /// The system's time zone database has no zone of this name.
    #[error(r#"unknown time zone {0:?}; write a name such as "Asia/Tokyo""#)]
    UnknownTimeZone(String),

    /// A time zone was named on a system that has no database of them.
    #[error(
        "time zone {0:?} needs the system's time zone database, which is missing; install tzdata"
    )]
    NoTimeZoneDatabase(String),

    /// A plan does not have its limiter's strategy and window, or that strategy is a custom one.
    #[error(r#"plan "{plan}" must have the window and the built-in strategy of "{policy}""#)]
    PlanMismatch {
        /// The plan's policy.
        plan: String,
        /// The limiter's policy.
        policy: String,
    },

    /// A resource that exists, or that still has handles, was given another clock.
    #[error("resource {0:?} cannot change its clock")]
    OtherClock(String),

    /// The policy is too large for a log or a bucket to count exactly.
    #[error(
        "limit or burst {units} times window {window:?} (in ms) exceeds 2^60: \
         lower one of them, or use a fixed window"
    )]
    PolicyTooLarge {
        /// The larger of the limit and the burst.
        units: u32,
        /// The window.
        window: Duration,
    },

    /// A burst was given for a strategy other than the token bucket.
    #[error("only token-bucket has a burst, not {strategy:?}")]
    BurstNotSupported {
        /// The name of the policy's strategy.
        strategy: String,
    },

    /// A burst of 0 was given.
    #[error("burst must be at least 1; to deny everything, set the limit to 0")]
    ZeroBurst,

    /// Limits given as text could not be read.
    #[error(r#"invalid limits {text:?}: {cause}; write "5,2" (5 per 2 s) or "100/1m""#)]
    InvalidLimits {
        /// The text as given.
        text: String,
        /// What is wrong with it.
        cause: &'static str,
    },

    /// A key given as text could not be read.
    #[error("invalid key {text:?}: {cause}")]
    InvalidKey {
        /// The text as given.
        text: String,
        /// What is wrong with it.
        cause: &'static str,
    },

    /// No strategy has this name.
    #[error("unknown strategy {name:?}; known strategies: {}", known.join(", "))]
    UnknownStrategy {
        /// The name as given.
        name: String,
        /// The names that are accepted.
        known: Vec<String>,
    },

    /// A strategy's name is empty or holds more than letters, digits and `-_.`.
    #[error("strategy name {0:?} must be made of letters, digits, '-', '_' and '.'")]
    InvalidStrategyName(String),

    /// A strategy of this name exists already.
    #[error("a strategy named {0:?} exists already")]
    DuplicateStrategy(String),

    /// A resource id is empty or only white space.
    #[error("resource id is blank")]
    BlankResourceId,

    /// No resource has this id.
    #[error("unknown resource {0:?}")]
    UnknownResource(String),

    /// `max_keys` was set to 0.
    #[error("max_keys must be at least 1")]
    ZeroMaxKeys,

    /// `max_bytes` was set to 0.
    #[error("max_bytes must be at least 1")]
    ZeroMaxBytes,

    /// A caller's timestamp lies past 10^13 seconds.
    #[error("timestamp {0:?} is past 10^13 s; was it given in the wrong unit?")]
    TimeOutOfRange(Duration),

    /// A refund is larger than its reservation.
    #[error("cannot refund {units} units of a reservation of {reserved}")]
    RefundTooLarge {
        /// The units asked for.
        units: u32,
        /// The cost of the reservation.
        reserved: u32,
    },

    /// A custom strategy denied the units by which a settled cost exceeds its reservation.
    #[error("the custom strategy has no room for {units} units more than were reserved")]
    ExcessNotRecorded {
        /// The excess.
        units: u32,
    },

    /// A reservation was handed to a limiter that did not make it.
    #[error("the reservation was made by another limiter")]
    ForeignReservation,

    /// The custom strategy does not implement [`Strategy::refund`](crate::Strategy::refund).
    #[error("strategy {0:?} does not implement refunds")]
    RefundNotSupported(String),
}
