//! Decides a request, whichever server it came through.
//!
//! There are two paths. [`Gate::decide`] finishes at once, if all the request's limits are in this
//! process and none holds it. [`Gate::decide_later`] takes the rest.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::address::{AddressCounts, AddressStats};
use super::attempt::{Attempt, LimitDecision, charge_alone, engines};
use super::client::Client;
use super::delay::queue_ahead;
use super::engine::Engine;
use super::head::RequestHead;
use super::key::RequestKey;
use super::outcome::Outcome;
use super::published::Published;
use super::quota::Quota;
use super::reply::{Refusal, ReplySettings};
use super::rule::Fault;
use super::rules::RuleSet;
use super::settlement::{Clock, Unsettled};
use crate::Key;
use crate::frontend::routing::ip::Ip;
use crate::limiter::{InTask, Waiter};

type Observer = dyn Fn(&Parts, &Outcome<'_>) + Send + Sync;

/// Stands before a service, and answers the requests that its limits refuse.
///
/// Clones share everything. With feature `axum` or `tonic` a gate is a `Layer`; with feature
/// `pingora`, call `request_filter`; in any other server, call [`admit`](Self::admit).
#[derive(Clone)]
pub struct Gate(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) rules: Published,
    pub(super) settings: Settings,
    pub(super) has_closure: bool,
    pub(super) counts: AddressCounts,
    #[cfg(feature = "config")]
    pub(super) file: Option<super::file::File>,
}

/// What only code can set.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) replies: ReplySettings,
    pub(super) on_denial: Option<Box<Observer>>,
    pub(super) clock: Option<Clock>,
    pub(super) omits_client: bool,
}

pub(super) enum Admission {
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

    pub(super) async fn admit_head(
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
    pub(super) fn decide(
        &self,
        head: &mut impl RequestHead,
        peer: Option<Ip>,
        quota: &mut Quota,
    ) -> Admission {
        let (shared, loaded) = (&*self.0, self.0.rules.load());
        let rules = &**loaded.rules();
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
                    if engines(matches).any(|(_, engine)| !engine.is_local())
                        || queue_ahead(matches).is_some()
                    {
                        return Admission::Wait(address);
                    }
                    attempt = Attempt::default();
                    attempt.charge_here(matches, false, now);
                    if attempt.hold(Duration::ZERO).is_some() {
                        return Admission::Wait(address);
                    }
                    shared.keep(&mut attempt, quota);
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

    /// Decides a request that has to wait, for Redis or in a queue. Each attempt uses the rules
    /// that are in force when it starts.
    pub(super) async fn decide_later(
        &self,
        head: &mut impl RequestHead,
        address: Option<Ip>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        let (shared, mut quota) = (&*self.0, Quota::default());
        let queue = OnceLock::<(Engine, RequestKey<'static>)>::new();
        let mut waiter = Waiter::<InTask>::new(false);
        let client = loop {
            let loaded = shared.rules.load();
            let (rules, request, now) = (Arc::clone(loaded.rules()), &*head, shared.now());
            let (pause, timeout) = {
                let matches = (rules.matches_among(request, address, |_| true))
                    .map_err(|fault| shared.reject(&rules, request, &fault))?;
                let (mut attempt, ahead) = (
                    Attempt::default(),
                    queue_ahead(&matches).filter(|_| !waiter.is_first),
                );
                let may_undo = engines(&matches).any(|(_, engine)| !engine.is_local());
                match ahead {
                    Some(_) => attempt.peek_here(&matches, now),
                    None => attempt.charge_here(&matches, may_undo, now),
                }
                #[cfg(feature = "redis")]
                let remote = super::remote::Remote::new(&matches);
                // The request has fixed all its policies now, so a reload need not wait for the
                // server's reply.
                loaded.release();
                #[cfg(feature = "redis")]
                match ahead {
                    Some(_) => remote.peek(&mut attempt).await,
                    None => remote.charge(&mut attempt, now).await,
                }
                if let Some(ahead) = ahead {
                    attempt.wait_behind(ahead);
                    if attempt.is_allowed() {
                        waiter.is_first = true;
                        continue;
                    }
                }
                match attempt
                    .hold(waiter.slept)
                    .filter(|_| !waiter.found_queue_full)
                {
                    Some(hold) => {
                        let (engine, key) = (&hold.matched.engines()[0], hold.matched.key.as_key());
                        queue.get_or_init(|| (engine.clone(), RequestKey::owned(key)));
                        (hold.pause, hold.timeout)
                    }
                    None => {
                        shared.keep(&mut attempt, &mut quota);
                        shared.finish(&rules, request, &attempt.decisions, now, &mut quota)?;
                        break Client::new(address, &attempt.decisions, &quota);
                    }
                }
            };
            if let Some((engine, key)) = queue.get() {
                waiter
                    .retry(engine.queue(key.as_key()), pause, timeout)
                    .await;
            }
        };
        shared.insert_client(head, client);
        Ok(quota)
    }
}

impl Shared {
    #[inline(always)]
    fn now(&self) -> Option<Duration> {
        self.settings.clock.as_ref().map(|clock| clock())
    }

    #[inline(always)]
    fn insert_client(&self, head: &mut impl RequestHead, client: Client) {
        if !self.settings.omits_client {
            client.insert_into(head.extensions());
        }
    }

    #[cold]
    fn reject(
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
    fn finish(
        &self,
        rules: &RuleSet,
        request: &impl RequestHead,
        decisions: &[LimitDecision<'_>],
        now: Option<Duration>,
        quota: &mut Quota,
    ) -> Result<(), Box<Response<Bytes>>> {
        let is_allowed = decisions
            .iter()
            .all(|decided| decided.decision.is_allowed());
        let mut would_deny = false;
        for LimitDecision {
            engine, decision, ..
        } in decisions
        {
            would_deny |= decision.would_deny();
            // As in `check_all`, a denied request counts only at the limits that it broke.
            if let Some(engine) = engine.filter(|_| is_allowed || decision.would_deny()) {
                engine.count(decision);
            }
        }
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
    fn keep(&self, attempt: &mut Attempt<'_>, quota: &mut Quota) {
        if !attempt.holds_anything() || !attempt.is_allowed() {
            return;
        }
        let reserved = attempt.reserved.drain(..);
        let charges = Vec::from_iter(
            reserved
                .filter_map(|(matched, charge)| Some((Arc::clone(matched.settlement()?), charge))),
        );
        let unsettled = (!charges.is_empty())
            .then(|| Arc::new(Unsettled::new(charges, self.settings.clock.clone())));
        quota.hold(attempt.take_held_permits(), unsettled);
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loaded = self.0.rules.load();
        let limiters = loaded.rules().rules.iter().flat_map(|rule| &rule.tiers[0]);
        f.debug_tuple("Gate")
            .field(&Vec::from_iter(limiters))
            .finish()
    }
}
