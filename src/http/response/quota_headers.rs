//! The headers that tell a client where it stands.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::labels::Labels;
use super::text::{Pieces, join, whole_seconds};
use crate::http::Headers;
use crate::http::decision::told::Told;

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STATE: HeaderName = HeaderName::from_static("ratelimit");
const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

#[derive(Debug)]
pub(crate) enum QuotaHeaders {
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

/// The headers of a response. If its map is full, the response goes out without quota headers.
pub(crate) trait ResponseHeaders {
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

impl QuotaHeaders {
    /// `now` gives the Unix time, if the gate has a clock of its own.
    #[inline(always)]
    pub(crate) fn fill(
        fields: &mut Option<Self>,
        decisions: &[impl Told],
        headers: Headers,
        now: Option<Duration>,
    ) {
        match headers {
            Headers::Ietf => ietf(fields, decisions),
            Headers::Legacy => *fields = legacy(decisions, Duration::ZERO),
            Headers::LegacyUnixTime => *fields = legacy(decisions, now.unwrap_or_else(unix_time)),
            Headers::None => {}
        }
    }

    /// Adds the headers. If the origin has sent quota headers too, the client never sees more quota
    /// than the origin allows.
    pub(crate) fn write_to(self, headers: &mut impl ResponseHeaders) {
        match self {
            Self::Ietf { policy, state } => {
                headers.add(POLICY, policy);
                if let Some(state) = state {
                    headers.add(STATE, state);
                }
            }
            // The legacy headers hold one value each, so keep the origin's if it has less left.
            Self::Legacy {
                limit,
                remaining,
                reset,
            } => match headers.set(REMAINING, remaining.into()) {
                Some(origin) if parse(&origin).is_some_and(|left| left <= remaining) => {
                    headers.set(REMAINING, origin);
                }
                _ => {
                    headers.set(LIMIT, limit.into());
                    headers.set(RESET, reset.into());
                }
            },
        }
    }
}

/// A refusal gives the state of the broken limits alone, because `Retry-After` must not point
/// earlier than any time that the state names.
#[inline(never)]
fn ietf(fields: &mut Option<QuotaHeaders>, decisions: &[impl Told]) {
    let is_allowed = decisions
        .iter()
        .all(|decided| decided.decision().is_allowed());
    Labels::with(decisions, |labels| {
        let Some(policy) = labels.policy.clone() else {
            return;
        };
        let mut pieces = Pieces::new();
        for (decided, start) in decisions.iter().zip(&labels.states) {
            let decision = decided.decision();
            if decided.is_advertised() && (is_allowed || !decision.is_allowed()) {
                let start = if pieces.is_empty() {
                    &start[", ".len()..]
                } else {
                    start
                };
                pieces.push((start, Some(decision.remaining().into())));
                if let seconds @ 1.. = whole_seconds(decision.refill_after()) {
                    pieces.push((";t=", Some(seconds)));
                }
            }
        }
        let state =
            (!pieces.is_empty()).then(|| HeaderValue::from_maybe_shared(join(&pieces)).ok());
        *fields = Some(QuotaHeaders::Ietf {
            policy,
            state: state.flatten(),
        });
    });
}

#[inline]
fn legacy(decisions: &[impl Told], now: Duration) -> Option<QuotaHeaders> {
    let advertised = decisions.iter().filter(|decided| decided.is_advertised());
    let tightest = (advertised.map(|decided| decided.decision()))
        .min_by_key(|d| (d.is_allowed(), d.remaining(), Reverse(d.reset_after())))?;
    Some(QuotaHeaders::Legacy {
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
