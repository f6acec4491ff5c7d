//! Why calls fail, how long they take, and telling the operator.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock;

/// Each cause is logged at most once in this time, as it may come with every call.
const WARNING_PAUSE_MILLIS: u64 = 10_000;

/// Why a request was decided without the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The server cannot be reached, has fallen silent, or is no longer a primary.
    Down,
    /// The server answered with an error, for lack of memory or of a permission, say.
    Refused,
    /// The server answers, but so many calls were waiting that this one was not sent in time.
    Overloaded,
    /// The server answers, but this reply did not come in time.
    Late,
}

impl Cause {
    /// Every cause.
    pub const ALL: &[Self] = &[Self::Down, Self::Refused, Self::Overloaded, Self::Late];

    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Refused => "refused",
            Self::Overloaded => "overloaded",
            Self::Late => "late",
        }
    }

    /// Whether the server admits nothing meanwhile, which leaves room for each process's share.
    pub(in crate::redis) fn is_outage(self) -> bool {
        matches!(self, Self::Down | Self::Refused)
    }
}

#[derive(Default)]
pub(in crate::redis) struct Health {
    next_warning_millis: [AtomicU64; Cause::ALL.len()],
    round_trips: AtomicU64,
    round_trip_micros: AtomicU64,
}

impl Health {
    pub(in crate::redis) fn warn(&self, cause: Cause, detail: impl Display) {
        let now = clock::now().steady.millis;
        let claim = |next| (now >= next).then_some(now + WARNING_PAUSE_MILLIS);
        let next = &self.next_warning_millis[cause as usize];
        if next.fetch_update(Relaxed, Relaxed, claim).is_ok() {
            // Escaped, as part of it comes from the server.
            let detail = detail.to_string();
            log::warn!(
                "Redis calls fail ({}): {}",
                cause.name(),
                detail.escape_debug()
            );
        }
    }

    pub(super) fn count_round_trip(&self, time: Duration) {
        self.round_trips.fetch_add(1, Relaxed);
        (self.round_trip_micros).fetch_add(time.as_micros() as u64, Relaxed);
    }

    /// How many batches have been answered, and the sum of their times.
    pub(in crate::redis) fn round_trips(&self) -> (u64, Duration) {
        let micros = self.round_trip_micros.load(Relaxed);
        (
            self.round_trips.load(Relaxed),
            Duration::from_micros(micros),
        )
    }
}
