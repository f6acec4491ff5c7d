//! What can go wrong outside a decision.

use std::time::Duration;

use crate::model::policy::Policy;

/// Why a call was refused. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the [`Builder`](super::Builder) cannot be used.
    #[error("invalid Redis {setting}: {cause}")]
    InvalidSetting {
        /// The setting's name.
        setting: &'static str,
        /// What is wrong with it.
        cause: String,
    },

    /// No server accepted the connection and the script.
    #[error("cannot use the Redis server at {address}: {cause}")]
    Connect {
        /// The last server tried.
        address: String,
        /// What went wrong there.
        cause: String,
    },

    /// The policy has a custom strategy, which the server cannot run.
    #[error(
        "custom strategy {0:?} runs only in process; \
         Redis takes sliding-window-log, fixed-window-counter and token-bucket"
    )]
    CustomStrategy(String),

    /// The bucket needs numbers that are too large for the server's Lua to hold exactly.
    #[error(
        "Redis cannot decide \"{0}\" exactly in Lua's 53 bits: \
         choose a rounder limit, a shorter window or a smaller burst"
    )]
    PolicyTooLarge(Policy),

    /// A caller's time lies past 2^48 ms, in the year 10889.
    #[error("timestamp {0:?} is past 2^48 ms; was it given in the wrong unit?")]
    TimeOutOfRange(Duration),

    /// The limits given to [`check_all`](super::check_all) cannot be decided together.
    #[error("these limits cannot be decided together: {0}")]
    InvalidGroup(&'static str),

    /// The server gave no answer to a reset or a refund, which may or may not have taken effect.
    #[error("the Redis server did not answer")]
    Unavailable,

    /// A call that the in-process limiter refuses as well.
    #[error(transparent)]
    Limiter(#[from] crate::model::error::Error),
}

impl Error {
    pub(super) fn setting(setting: &'static str, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self::InvalidSetting { setting, cause }
    }
}
