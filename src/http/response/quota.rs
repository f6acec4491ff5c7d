//! What an admitted request holds until its response has ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::response::Parts;

use super::quota_headers::{QuotaHeaders, ResponseHeaders};
use crate::Decision;
use crate::http::Headers;
use crate::http::decision::attempt::{HeldPermit, LimitDecision};
use crate::http::decision::told::Told;
use crate::http::settlement::Unsettled;

/// What an admitted request holds until its response has ended: the quota headers to send, the
/// charges to settle, and its permits, which are freed when this is dropped.
///
/// In Pingora, keep one for each gate in the request's `CTX`.
#[derive(Default)]
pub struct Quota {
    quota_headers: Option<QuotaHeaders>,
    held: Option<Box<Kept>>,
}

struct Kept {
    /// A handler may share them, to keep them past the response.
    permits: Option<Arc<[HeldPermit]>>,
    unsettled: Option<Arc<Unsettled>>,
    /// If a charge is unsettled, what it takes to make the quota headers again.
    told: Vec<KeptDecision>,
    style: (Headers, Option<Duration>),
}

struct KeptDecision {
    name: Box<str>,
    id: u64,
    decision: Decision,
}

impl Told for KeptDecision {
    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn decision(&self) -> &Decision {
        &self.decision
    }
}

impl Quota {
    /// Adds the quota headers to a response, and settles the charges that depend on its head.
    pub fn respond(&mut self, response: &mut Parts) {
        self.settle(response);
        self.write_to(&mut response.headers);
    }

    /// Settles the charges whose `cost_header` or gRPC status comes as a trailer.
    pub fn trailers(&self, trailers: &HeaderMap) {
        if let Some(unsettled) = self.unsettled() {
            unsettled.settle_by_trailers(trailers);
        }
    }

    #[inline(always)]
    pub(crate) fn unsettled(&self) -> Option<&Arc<Unsettled>> {
        self.held.as_ref()?.unsettled.as_ref()
    }

    #[inline(always)]
    pub(crate) fn permits(&self) -> Option<&Arc<[HeldPermit]>> {
        self.held.as_ref()?.permits.as_ref()
    }

    /// Settles the charges that depend on the response's head, and updates the quota headers. True if
    /// the quota must be kept until the body ends.
    pub(crate) fn settle(&mut self, response: &Parts) -> bool {
        let Some(Kept {
            permits,
            unsettled,
            told,
            style,
        }) = self.held.as_deref_mut()
        else {
            return false;
        };
        let awaits_trailers =
            (unsettled.as_ref()).is_some_and(|own| own.settle_by_response(response));
        let changes = unsettled.iter().flat_map(|own| own.changes());
        let changes = Vec::from_iter(changes.filter(|_| self.quota_headers.is_some()));
        for &(place, [reserved, cost]) in &changes {
            told[place].decision = told[place].decision.settled(reserved, cost);
        }
        if !changes.is_empty() {
            QuotaHeaders::fill(&mut self.quota_headers, told, style.0, style.1);
        }
        awaits_trailers || permits.is_some()
    }

    #[cfg(any(feature = "actix-web", feature = "tower-service"))]
    #[inline(always)]
    pub(crate) fn holds_anything(&self) -> bool {
        self.held.is_some()
    }

    /// `style` is which headers to send, and the Unix time if the gate has a clock of its own.
    pub(crate) fn hold(
        &mut self,
        permits: Vec<HeldPermit>,
        unsettled: Option<Unsettled>,
        decisions: &[LimitDecision<'_>],
        style: (Headers, Option<Duration>),
    ) {
        let keep = |decided: &LimitDecision<'_>| KeptDecision {
            name: decided.name().into(),
            id: decided.id(),
            decision: decided.decision,
        };
        self.held = Some(Box::new(Kept {
            permits: (!permits.is_empty()).then(|| permits.into()),
            told: decisions
                .iter()
                .filter(|_| unsettled.is_some())
                .map(keep)
                .collect(),
            unsettled: unsettled.map(Arc::new),
            style,
        }));
    }

    /// `now` gives the Unix time, if the gate has a clock of its own.
    #[inline(always)]
    pub(crate) fn describe(
        &mut self,
        decisions: &[LimitDecision<'_>],
        headers: Headers,
        now: Option<Duration>,
    ) {
        QuotaHeaders::fill(&mut self.quota_headers, decisions, headers, now);
    }

    /// Adds the headers, once.
    #[inline(always)]
    pub(crate) fn write_to(&mut self, headers: &mut impl ResponseHeaders) {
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
