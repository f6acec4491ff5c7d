//! The headers that tell a client where it stands.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Headers;
use super::outcome::Outcome;
use super::text::{Text, number, whole_seconds};

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STATE: HeaderName = HeaderName::from_static("ratelimit");
const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

#[derive(Debug)]
pub(super) enum Fields {
    Ietf {
        policy: HeaderValue,
        state: Option<HeaderValue>,
    },
    Legacy {
        limit: u32,
        remaining: u32,
        reset: u64,
    },
}

/// The headers of a response. One whose map is full goes out without the quota.
pub(super) trait ResponseHeaders {
    fn add(&mut self, name: HeaderName, value: HeaderValue);

    /// Gives the value that was there.
    fn set(&mut self, name: HeaderName, value: HeaderValue) -> Option<HeaderValue>;
}

impl ResponseHeaders for HeaderMap {
    #[inline]
    fn add(&mut self, name: HeaderName, value: HeaderValue) {
        let _ = self.try_append(name, value);
    }

    #[inline]
    fn set(&mut self, name: HeaderName, value: HeaderValue) -> Option<HeaderValue> {
        self.try_insert(name, value).ok()?
    }
}

impl Fields {
    /// `now` gives the Unix time, if the gate has a clock of its own.
    #[inline(always)]
    pub(super) fn of(
        outcomes: &[Outcome<'_>],
        headers: Headers,
        now: Option<Duration>,
    ) -> Option<Self> {
        match headers {
            Headers::Ietf => ietf(outcomes),
            Headers::Legacy => legacy(outcomes, Duration::ZERO),
            Headers::LegacyUnixTime => legacy(outcomes, now.unwrap_or_else(unix_time)),
            Headers::None => None,
        }
    }

    /// What the origin said of its own limits is never loosened.
    pub(super) fn write_to(self, headers: &mut impl ResponseHeaders) {
        match self {
            Self::Ietf { policy, state } => {
                headers.add(POLICY, policy);
                if let Some(state) = state {
                    headers.add(STATE, state);
                }
            }
            // These are not lists, so only the tighter of the two quotas can stand.
            Self::Legacy {
                limit,
                remaining,
                reset,
            } => match headers.set(REMAINING, number(remaining.into())) {
                Some(origin) if parse(&origin).is_some_and(|left| left <= remaining) => {
                    headers.set(REMAINING, origin);
                }
                _ => {
                    headers.set(LIMIT, number(limit.into()));
                    headers.set(RESET, number(reset));
                }
            },
        }
    }
}

/// A refusal gives the state of the broken limits alone, because `Retry-After` must not point
/// earlier than any time that the state names.
fn ietf(outcomes: &[Outcome<'_>]) -> Option<Fields> {
    let is_allowed = outcomes.iter().all(|outcome| outcome.decision.is_allowed());
    let advertised =
        || (outcomes.iter().enumerate()).filter(|(_, outcome)| outcome.is_advertised());
    let policy = Text::of(outcomes, 0, |text| {
        for (index, Outcome { decision, .. }) in advertised() {
            text.next_item().push_name(outcomes, index);
            text.push(";q=").push_number(decision.limit().into());
            if decision.window().is_zero() {
                text.push(r#";qu="concurrent-requests""#);
            } else if decision.window().subsec_nanos() == 0 {
                // The field has no way to say a fraction of a second.
                text.push(";w=").push_number(decision.window().as_secs());
            }
        }
    });
    let state = Text::of(outcomes, 0, |text| {
        for (index, Outcome { decision, .. }) in advertised() {
            if is_allowed || !decision.is_allowed() {
                text.next_item().push_name(outcomes, index);
                text.push(";r=").push_number(decision.remaining().into());
                if let seconds @ 1.. = whole_seconds(decision.refill_after()) {
                    text.push(";t=").push_number(seconds);
                }
            }
        }
    });
    let header = |text: Bytes| {
        HeaderValue::from_maybe_shared(text)
            .ok()
            .filter(|value| !value.is_empty())
    };
    Some(Fields::Ietf {
        policy: header(policy)?,
        state: header(state),
    })
}

#[inline]
fn legacy(outcomes: &[Outcome<'_>], now: Duration) -> Option<Fields> {
    let advertised = outcomes.iter().filter(|outcome| outcome.is_advertised());
    let tightest = (advertised.map(|outcome| &outcome.decision))
        .min_by_key(|d| (d.is_allowed(), d.remaining(), Reverse(d.reset_after())))?;
    Some(Fields::Legacy {
        limit: tightest.limit(),
        remaining: tightest.remaining(),
        reset: whole_seconds(now.saturating_add(tightest.reset_after())),
    })
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn parse(value: &HeaderValue) -> Option<u32> {
    value.to_str().ok()?.parse().ok()
}
