//! What an admitted request holds until its response has ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::response::Parts;

use super::Headers;
use super::attempt::{HeldPermit, LimitDecision};
use super::quota_headers::{QuotaHeaders, ResponseHeaders};
use super::settlement::Unsettled;

/// What an admitted request holds until its response has ended: the quota headers to send, the
/// charges to settle, and its permits, which are freed when this is dropped.
///
/// In Pingora, keep one for each gate in the request's `CTX`.
#[derive(Default)]
pub struct Quota {
    quota_headers: Option<QuotaHeaders>,
    held: Option<Box<Held>>,
}

struct Held {
    slots: Vec<HeldPermit>,
    unsettled: Option<Arc<Unsettled>>,
}

impl Quota {
    /// Adds the quota headers to a response, and settles the charges that depend on its head.
    pub fn respond(&mut self, response: &mut Parts) {
        self.settle(response);
        self.write_to(&mut response.headers);
    }

    /// Settles the charges whose `cost_header` comes as a trailer.
    pub fn trailers(&self, trailers: &HeaderMap) {
        if let Some(unsettled) = self.unsettled() {
            unsettled.settle_by_trailers(trailers);
        }
    }

    #[inline(always)]
    pub(super) fn unsettled(&self) -> Option<&Arc<Unsettled>> {
        self.held.as_ref()?.unsettled.as_ref()
    }

    /// Settles the charges that depend on the response's head. True if the quota must be kept until
    /// the body ends.
    pub(super) fn settle(&self, response: &Parts) -> bool {
        self.held.as_ref().is_some_and(|held| {
            let awaits_trailers = held
                .unsettled
                .as_ref()
                .is_some_and(|own| own.settle_by_response(response));
            awaits_trailers || !held.slots.is_empty()
        })
    }

    #[cfg(feature = "tower-service")]
    #[inline(always)]
    pub(super) fn holds_anything(&self) -> bool {
        self.held.is_some()
    }

    pub(super) fn hold(&mut self, slots: Vec<HeldPermit>, unsettled: Option<Arc<Unsettled>>) {
        self.held = Some(Box::new(Held { slots, unsettled }));
    }

    /// `now` gives the Unix time, if the gate has a clock of its own.
    #[inline(always)]
    pub(super) fn describe(
        &mut self,
        decisions: &[LimitDecision<'_>],
        headers: Headers,
        now: Option<Duration>,
    ) {
        QuotaHeaders::fill(&mut self.quota_headers, decisions, headers, now);
    }

    /// Adds the headers, once.
    #[inline(always)]
    pub(super) fn write_to(&mut self, headers: &mut impl ResponseHeaders) {
        // Testing first saves 10 ns, because `take` copies the whole value even if it is `None`.
        if self.quota_headers.is_some()
            && let Some(quota_headers) = self.quota_headers.take()
        {
            quota_headers.write_to(headers);
        }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quota")
            .field("fields", &self.quota_headers)
            .finish_non_exhaustive()
    }
}
