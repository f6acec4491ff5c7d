//! Decides a request, whichever server it came through.

use std::cell::LazyCell;
use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use smallvec::SmallVec;

use super::address::{AddressStats, Addresses};
use super::limit::Limit;
use super::outcome::Outcome;
use super::part::{FEW, Part, RequestKey};
use super::quota::{Headers, Quota};
use super::reply::{MakeBody, Refusal, Reply, missing_peer};
use crate::{Decision, Key, KeyRef, RateLimiter, check_all};

type Observer = dyn Fn(&Parts, &Outcome<'_>) + Send + Sync;

/// Stands before a service, and answers the requests that its limits refuse.
///
/// Clones share everything. With feature `tower` a gate is a `Layer`; with feature `pingora`,
/// call `request_filter`.
#[derive(Clone, Debug)]
pub struct Gate(Arc<Settings>);

#[derive(Default)]
pub(super) struct Settings {
    pub(super) limits: Vec<Limit>,
    /// The limiter, if [`Gate::decide_plainly`] applies.
    #[cfg(feature = "tower")]
    plain: Option<RateLimiter>,
    pub(super) addresses: Addresses,
    pub(super) headers: Headers,
    pub(super) body: Option<Box<MakeBody>>,
    pub(super) on_denial: Option<Box<Observer>>,
    pub(super) clock: Option<Box<dyn Fn() -> Duration + Send + Sync>>,
}

pub(super) enum Verdict {
    Pass(Quota),
    Refuse(Reply),
}

/// The parts that were asked, with their decisions.
pub(super) type Answers = Vec<(Part<'static>, Decision)>;

/// Answers that Redis has yet to give, for [`Gate::resume`].
pub(super) type Pending = Pin<Box<dyn Future<Output = Answers> + Send>>;

pub(super) enum Step {
    Decided(Verdict),
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis waits"))]
    Waiting(Pending),
}

impl Gate {
    pub(super) fn with(settings: Settings) -> Self {
        #[cfg(feature = "tower")]
        let settings = Settings {
            plain: match (&*settings.limits, &settings.clock) {
                ([limit], None) => limit.plain_limiter().cloned(),
                _ => None,
            },
            ..settings
        };
        Self(Arc::new(settings))
    }

    /// Counts of requests whose address points to a mistake in the setup.
    pub fn address_stats(&self) -> AddressStats {
        self.0.addresses.stats()
    }

    /// Decides for the usual gate: one limiter in this process, by address, at a cost of 1.
    /// That needs only the headers, so a server can leave the request where it is.
    /// `None` leaves the request to [`decide`](Self::decide), with nothing charged or counted.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(super) fn decide_plainly(
        &self,
        headers: &http::HeaderMap,
        peer: Option<IpAddr>,
    ) -> Option<Outcome<'_>> {
        let limiter = self.0.plain.as_ref()?;
        let address = self
            .0
            .addresses
            .client(Some(peer?), headers)?
            .key_in(limiter);
        Some(Outcome {
            limit: limiter.name(),
            key: KeyRef::Ip(address),
            decision: limiter.check(address),
        })
    }

    /// The headers for an outcome of [`decide_plainly`](Self::decide_plainly).
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(super) fn quota(&self, outcome: &Outcome<'_>) -> Quota {
        Quota::of(std::slice::from_ref(outcome), self.0.headers, None)
    }

    pub(super) fn decide(&self, request: &Parts, peer: Option<IpAddr>) -> Step {
        let settings = &*self.0;
        if let [limit] = &*settings.limits
            && let Some(verdict) = limit.with_limiter(request, |limiter| {
                settings.decide_alone(limit, limiter, request, peer)
            })
        {
            return Step::Decided(verdict);
        }
        settings.decide_any(request, peer)
    }

    #[cfg(feature = "tower")]
    pub(super) fn conclude(&self, request: &Parts, outcome: Outcome<'_>) -> Verdict {
        self.0.conclude(request, &[outcome], None)
    }

    /// Finishes a request that had to wait.
    pub(super) fn resume(&self, request: &Parts, answers: &Answers) -> Verdict {
        let outcomes: SmallVec<[_; FEW]> = (answers.iter())
            .map(|(part, decision)| part.outcome(*decision))
            .collect();
        self.0.conclude(request, &outcomes, self.0.now())
    }
}

impl Settings {
    #[inline(always)]
    fn now(&self) -> Option<Duration> {
        self.clock.as_ref().map(|clock| clock())
    }

    /// One limit in this process, which needs no list and no group.
    fn decide_alone(
        &self,
        limit: &Limit,
        limiter: &RateLimiter,
        request: &Parts,
        peer: Option<IpAddr>,
    ) -> Verdict {
        let cost = limit.cost_of(request);
        if cost == 0 {
            return Verdict::Pass(Quota::default());
        }
        let own_key = limit.key_of(request);
        let key = match &own_key {
            Some(key) => key.as_key(),
            None => match self.addresses.client(peer, &request.headers) {
                Some(client) => KeyRef::Ip(client.key_in(limiter)),
                None => return Verdict::Refuse(missing_peer(request)),
            },
        };
        self.charge_one(request, limiter, key, cost)
    }

    fn charge_one(
        &self,
        request: &Parts,
        limiter: &RateLimiter,
        key: KeyRef<'_>,
        cost: u32,
    ) -> Verdict {
        let now = self.now();
        let outcome = Outcome {
            limit: limiter.name(),
            key,
            decision: match now {
                Some(now) => limiter.at(now).check_n(key, cost),
                None => limiter.check_n(key, cost),
            },
        };
        self.conclude(request, &[outcome], now)
    }

    fn decide_any(&self, request: &Parts, peer: Option<IpAddr>) -> Step {
        let Some(parts) = self.parts(request, peer) else {
            return Step::Decided(Verdict::Refuse(missing_peer(request)));
        };
        if let [part] = &*parts
            && let Some(limiter) = part.engine.local()
        {
            return Step::Decided(self.charge_one(request, limiter, part.key.as_key(), part.cost));
        }
        let now = self.now();
        #[cfg(feature = "redis")]
        if parts.iter().any(|part| part.engine.local().is_none()) {
            return Step::Waiting(super::remote::ask(parts, now));
        }
        let charges: SmallVec<[_; FEW]> = (parts.iter())
            .filter_map(|part| {
                let limiter = part.engine.local()?;
                Some(match now {
                    Some(now) => limiter.at(now).charge(&part.key, part.cost),
                    None => limiter.charge(&part.key, part.cost),
                })
            })
            .collect();
        let outcomes: SmallVec<[_; FEW]> = (parts.iter().zip(check_all(&charges).decisions()))
            .map(|(part, decision)| part.outcome(*decision))
            .collect();
        Step::Decided(self.conclude(request, &outcomes, now))
    }

    /// All charges of a request, or `None` if one needs the peer and there is none.
    fn parts<'a>(
        &'a self,
        request: &'a Parts,
        peer: Option<IpAddr>,
    ) -> Option<SmallVec<[Part<'a>; FEW]>> {
        let client = LazyCell::new(|| self.addresses.client(peer, &request.headers));
        let mut parts = SmallVec::new();
        for limit in &self.limits {
            let cost = limit.cost_of(request);
            if cost == 0 {
                continue;
            }
            let own_key = limit.key_of(request);
            for engine in limit.engines(request) {
                let key = match &own_key {
                    Some(key) => key.clone(),
                    None => RequestKey::address(engine.key_of((*client)?)),
                };
                parts.push(Part { engine, key, cost });
            }
        }
        Some(parts)
    }

    #[inline(always)]
    fn conclude(
        &self,
        request: &Parts,
        outcomes: &[Outcome<'_>],
        now: Option<Duration>,
    ) -> Verdict {
        let quota = Quota::of(outcomes, self.headers, now);
        if outcomes.iter().any(|outcome| outcome.decision.would_deny()) {
            return self.conclude_denied(request, outcomes, quota);
        }
        Verdict::Pass(quota)
    }

    #[inline(never)]
    fn conclude_denied(&self, request: &Parts, outcomes: &[Outcome<'_>], quota: Quota) -> Verdict {
        if let Some(observe) = &self.on_denial {
            (outcomes
                .iter()
                .filter(|outcome| outcome.decision.would_deny()))
            .for_each(|outcome| observe(request, outcome));
        }
        if outcomes.iter().all(|outcome| outcome.decision.is_allowed()) {
            return Verdict::Pass(quota);
        }
        Verdict::Refuse(Refusal::new(outcomes).reply(request, quota, self.body.as_deref()))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("limits", &self.limits)
            .field("headers", &self.headers)
            .finish_non_exhaustive()
    }
}
