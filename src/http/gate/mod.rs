//! Decides a request, whichever server it came through.
//!
//! There are two paths. [`Gate::decide`] finishes at once, if all the request's limits are in this
//! process and none holds it. [`Gate::decide_later`] takes the rest.

mod waiting;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::decision::attempt::{Attempt, LimitDecision, charge_alone, has_remote_limit};
use super::decision::delay::queue_ahead;
use super::decision::outcome::Outcome;
use super::request::address::{AddressCounts, AddressStats};
use super::request::head::RequestHead;
use super::request::key::Fault;
use super::request::rule_set::RuleSet;
use super::response::client::Client;
use super::response::quota::Quota;
use super::response::reply::{Refusal, ReplySettings};
use super::settlement::{Clock, OpenCharge, Unsettled};
use crate::rules::routing::ip::Ip;

type Observer = dyn Fn(&Parts, &Outcome<'_>) + Send + Sync;

/// Stands before a service, and answers the requests that its limits refuse.
///
/// Clones share everything. With feature `axum` or `tonic` a gate is a `Layer`, and with feature
/// `actix-web` it is middleware. With feature `pingora`, call `request_filter`. In any other server, call
/// [`admit`](Self::admit).
#[derive(Clone)]
pub struct Gate(pub(crate) Arc<GateState>);

pub(crate) struct GateState {
    pub(crate) rules: RuleSource,
    pub(crate) settings: Settings,
    pub(crate) has_closure: bool,
    pub(crate) counts: AddressCounts,
}

/// Where a gate's present rules are.
pub(crate) enum RuleSource {
    Fixed(Arc<RuleSet>),
    #[cfg(feature = "config")]
    File(Box<super::compile::file::File>),
}

pub(crate) enum Loaded<'a> {
    Fixed(&'a Arc<RuleSet>),
    #[cfg(feature = "config")]
    File(arc_swap::Guard<Arc<RuleSet>>),
}

impl RuleSource {
    #[inline(always)]
    pub(crate) fn load(&self) -> Loaded<'_> {
        match self {
            Self::Fixed(rules) => Loaded::Fixed(rules),
            #[cfg(feature = "config")]
            Self::File(file) => Loaded::File(file.rules.load()),
        }
    }
}

impl Loaded<'_> {
    #[inline(always)]
    pub(crate) fn get(&self) -> &Arc<RuleSet> {
        match self {
            Self::Fixed(rules) => rules,
            #[cfg(feature = "config")]
            Self::File(rules) => rules,
        }
    }
}

/// What only code can set.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) replies: ReplySettings,
    pub(crate) on_denial: Option<Box<Observer>>,
    pub(crate) clock: Option<Clock>,
    pub(crate) omits_client: bool,
    /// Each copies one type from actix-web's extensions to those that closures see.
    #[cfg(feature = "actix-web")]
    pub(crate) actix_extensions: Vec<fn(&actix_web::dev::Extensions, &mut http::Extensions)>,
}

pub(crate) enum Admission {
    Pass,
    Refuse(Box<Response<Bytes>>),
    /// The request needs [`Gate::decide_later`]. Nothing has been charged.
    Wait(Option<Ip>),
}

impl Gate {
    /// Decides a request from `peer`. The error is the reply to send.
    ///
    /// Give the response to [`Quota::respond`], and keep the quota until the body has ended.
    /// A limit with a delay or on Redis needs a Tokio runtime.
    pub async fn admit(
        &self,
        request: &mut Parts,
        peer: Option<IpAddr>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        self.admit_head(request, peer.map(Ip::from)).await
    }

    /// Counts of requests whose address points to a mistake in the setup.
    pub fn address_stats(&self) -> AddressStats {
        self.0.counts.stats()
    }

    /// The meters that are in this process.
    #[cfg(feature = "snapshot")]
    pub(crate) fn local_limiters(&self) -> Vec<crate::RateLimiter> {
        let loaded = self.0.rules.load();
        let meters = loaded
            .get()
            .rules
            .iter()
            .flat_map(|rule| &rule.meters)
            .flat_map(|meters| &meters.all);
        meters
            .filter_map(|meter| meter.engine.local().cloned())
            .collect()
    }

    pub(crate) async fn admit_head(
        &self,
        head: &mut impl RequestHead,
        peer: Option<Ip>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        let mut quota = Quota::default();
        match self.decide(head, peer, &mut quota) {
            Admission::Pass => Ok(quota),
            Admission::Refuse(reply) => Err(reply),
            Admission::Wait(address) => self.decide_later(head, address).await,
        }
    }

    /// Fills `quota` if the request passes.
    #[inline(always)]
    pub(crate) fn decide(
        &self,
        head: &mut impl RequestHead,
        peer: Option<Ip>,
        quota: &mut Quota,
    ) -> Admission {
        self.decide_by(self.0.rules.load().get(), head, peer, quota)
    }

    /// As [`decide`](Self::decide), by rules that the caller has just loaded.
    #[inline(always)]
    pub(crate) fn decide_by(
        &self,
        rules: &RuleSet,
        head: &mut impl RequestHead,
        peer: Option<Ip>,
        quota: &mut Quota,
    ) -> Admission {
        let shared = &*self.0;
        let address = peer.map(
            #[inline(always)]
            |peer| (rules.options.addresses).client(peer, head.headers(), &shared.counts),
        );
        if shared.has_closure {
            shared.insert_client(head, Client::new(address, &[], quota));
        }
        let (request, now, mut client) = (&*head, shared.now(), None);
        let step = rules.with_matches(
            request,
            address,
            #[inline(always)]
            |matches| {
                let (one, mut attempt);
                let decisions = if let Some(decided) = charge_alone(matches, now) {
                    one = [decided];
                    &one[..]
                } else {
                    if has_remote_limit(matches) || queue_ahead(matches, |_| false).is_some() {
                        return Admission::Wait(address);
                    }
                    attempt = Attempt::default();
                    attempt.charge_here(matches, false, now);
                    if !attempt.is_allowed()
                        && (attempt.hold(Duration::ZERO).is_some()
                            || attempt.has_spared_a_lockout())
                    {
                        return Admission::Wait(address);
                    }
                    shared.keep(&mut attempt, rules, now, quota);
                    &attempt.decisions
                };
                if let Err(reply) = shared.finish(rules, request, decisions, now, quota) {
                    return Admission::Refuse(reply);
                }
                if !shared.settings.omits_client {
                    client = Some(Client::new(address, decisions, quota));
                }
                Admission::Pass
            },
        );
        let step =
            step.unwrap_or_else(|fault| Admission::Refuse(shared.reject(rules, request, &fault)));
        if let Some(client) = client {
            shared.insert_client(head, client);
        }
        step
    }
}

impl GateState {
    #[inline(always)]
    pub(crate) fn now(&self) -> Option<Duration> {
        self.settings.clock.as_ref().map(|clock| clock())
    }

    #[inline(always)]
    pub(crate) fn insert_client(&self, head: &mut impl RequestHead, client: Client) {
        if !self.settings.omits_client {
            client.insert_into(head.extensions());
        }
    }

    #[cold]
    pub(crate) fn reject(
        &self,
        rules: &RuleSet,
        request: &impl RequestHead,
        fault: &Fault<'_>,
    ) -> Box<Response<Bytes>> {
        if let Fault::NoPeer = fault {
            self.counts.report_missing();
        }
        (self.settings.replies).rejection(request, fault, &rules.options.allowed_origins)
    }

    /// Counts the request in the statistics and prepares its quota headers. If it is refused, the
    /// error is the reply.
    #[inline(always)]
    pub(crate) fn finish(
        &self,
        rules: &RuleSet,
        request: &impl RequestHead,
        decisions: &[LimitDecision<'_>],
        now: Option<Duration>,
        quota: &mut Quota,
    ) -> Result<(), Box<Response<Bytes>>> {
        let (is_allowed, would_deny) = count(decisions);
        quota.describe(decisions, rules.options.headers, now);
        if would_deny
            && let Some((observe, parts)) = self.settings.on_denial.as_ref().zip(request.parts())
        {
            let denials = decisions
                .iter()
                .filter(|decided| decided.decision.would_deny());
            denials.for_each(|decided| observe(parts, &decided.outcome()));
        }
        if !is_allowed {
            let (refusal, origins) = (Refusal::new(decisions), &rules.options.allowed_origins);
            return Err((self.settings.replies).refusal(request, &refusal, quota, origins));
        }
        Ok(())
    }

    /// If the request has passed, moves its permits and its unsettled charges into `quota`.
    #[inline]
    pub(crate) fn keep(
        &self,
        attempt: &mut Attempt<'_>,
        rules: &RuleSet,
        now: Option<Duration>,
        quota: &mut Quota,
    ) {
        if !attempt.holds_anything() || !attempt.is_allowed() {
            return;
        }
        let (permits, decisions) = (attempt.take_held_permits(), &attempt.decisions);
        let charges = Vec::from_iter(attempt.reserved.drain(..).filter_map(
            |(matched, limit, reserved)| {
                let is_own = |decided: &LimitDecision<'_>| {
                    decided.limit.is_some_and(|own| std::ptr::eq(own, limit))
                };
                Some(OpenCharge::new(
                    Arc::clone(matched.settlement()?),
                    reserved,
                    decisions.iter().position(is_own)?,
                    matched.cost,
                ))
            },
        ));
        let unsettled =
            (!charges.is_empty()).then(|| Unsettled::new(charges, self.settings.clock.clone()));
        quota.hold(permits, unsettled, decisions, (rules.options.headers, now));
    }
}

/// Adds a request to the statistics. Says whether it passes, and whether any limit would deny it.
#[inline(always)]
pub(crate) fn count(decisions: &[LimitDecision<'_>]) -> (bool, bool) {
    let (is_allowed, mut would_deny) = (
        decisions
            .iter()
            .all(|decided| decided.decision.is_allowed()),
        false,
    );
    for decided in decisions {
        would_deny |= decided.decision.would_deny();
        // As in `check_all`, a denied request counts only at the limits that it broke.
        if is_allowed || decided.decision.would_deny() {
            decided.count();
        }
    }
    (is_allowed, would_deny)
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loaded = self.0.rules.load();
        let limiters = loaded
            .get()
            .rules
            .iter()
            .flat_map(|rule| &rule.meters)
            .flat_map(|meters| &meters.all)
            .map(|meter| &meter.engine);
        f.debug_tuple("Gate")
            .field(&Vec::from_iter(limiters))
            .finish()
    }
}
