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
use super::attempt::{Answer, Attempt, charge_alone, engines};
use super::client::Client;
use super::delay::queue_ahead;
use super::engine::Engine;
use super::head::Head;
use super::key::RequestKey;
use super::outcome::Outcome;
use super::published::Published;
use super::quota::Quota;
use super::reply::{Refusal, Replies};
use super::rule::Fault;
use super::rules::Rules;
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
    pub(super) replies: Replies,
    pub(super) on_denial: Option<Box<Observer>>,
    pub(super) clock: Option<Clock>,
    pub(super) omits_client: bool,
}

pub(super) enum Step {
    Pass,
    Refuse(Box<Response<Bytes>>),
    /// It is for [`Gate::decide_later`]. Nothing has been charged.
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
        head: &mut impl Head,
        peer: Option<Ip>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        let mut quota = Quota::default();
        match self.decide(head, peer, &mut quota) {
            Step::Pass => Ok(quota),
            Step::Refuse(reply) => Err(reply),
            Step::Wait(address) => self.decide_later(head, address).await,
        }
    }

    /// Fills `quota` if the request passes.
    #[inline(always)]
    pub(super) fn decide(&self, head: &mut impl Head, peer: Option<Ip>, quota: &mut Quota) -> Step {
        let (shared, loaded) = (&*self.0, self.0.rules.load());
        let rules = &**loaded.rules();
        let address = peer.map(
            #[inline(always)]
            |peer| (rules.options.addresses).client(peer, head.headers(), &shared.counts),
        );
        if shared.has_closure {
            shared.tell(head, Client::new(address, &[], quota));
        }
        let (request, now, mut client) = (&*head, shared.now(), None);
        let step = rules.with_matches(
            request,
            address,
            #[inline(always)]
            |matches| {
                let (one, mut attempt);
                let answers = if let Some(answer) = charge_alone(matches, now) {
                    one = [answer];
                    &one[..]
                } else {
                    if engines(matches).any(|(_, engine)| !engine.is_local())
                        || queue_ahead(matches).is_some()
                    {
                        return Step::Wait(address);
                    }
                    attempt = Attempt::default();
                    attempt.charge_here(matches, false, now);
                    if attempt.hold(Duration::ZERO).is_some() {
                        return Step::Wait(address);
                    }
                    shared.keep(&mut attempt, quota);
                    &attempt.answers
                };
                if let Err(reply) = shared.conclude(rules, request, answers, now, quota) {
                    return Step::Refuse(reply);
                }
                if !shared.settings.omits_client {
                    client = Some(Client::new(address, answers, quota));
                }
                Step::Pass
            },
        );
        let step = step.unwrap_or_else(|fault| Step::Refuse(shared.reject(rules, request, &fault)));
        if let Some(client) = client {
            shared.tell(head, client);
        }
        step
    }

    /// Each attempt goes by the rules of its own moment.
    pub(super) async fn decide_later(
        &self,
        head: &mut impl Head,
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
                // All policies are settled now, so a reload need not wait for the server.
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
                match attempt.hold(waiter.slept).filter(|_| !waiter.is_shut_out) {
                    Some(hold) => {
                        let (engine, key) = (&hold.matched.engines()[0], hold.matched.key.as_key());
                        queue.get_or_init(|| (engine.clone(), RequestKey::owned(key)));
                        (hold.pause, hold.timeout)
                    }
                    None => {
                        shared.keep(&mut attempt, &mut quota);
                        shared.conclude(&rules, request, &attempt.answers, now, &mut quota)?;
                        break Client::new(address, &attempt.answers, &quota);
                    }
                }
            };
            if let Some((engine, key)) = queue.get() {
                waiter
                    .retry(engine.queue(key.as_key()), pause, timeout)
                    .await;
            }
        };
        shared.tell(head, client);
        Ok(quota)
    }
}

impl Shared {
    #[inline(always)]
    fn now(&self) -> Option<Duration> {
        self.settings.clock.as_ref().map(|clock| clock())
    }

    #[inline(always)]
    fn tell(&self, head: &mut impl Head, client: Client) {
        if !self.settings.omits_client {
            client.insert_into(head.extensions());
        }
    }

    #[cold]
    fn reject(
        &self,
        rules: &Rules,
        request: &impl Head,
        fault: &Fault<'_>,
    ) -> Box<Response<Bytes>> {
        if let Fault::NoPeer = fault {
            self.counts.report_missing();
        }
        (self.settings.replies).rejection(request, fault, &rules.options.allowed_origins)
    }

    /// Counts the request, and fills in what its response is owed. The error is the refusal.
    #[inline(always)]
    fn conclude(
        &self,
        rules: &Rules,
        request: &impl Head,
        answers: &[Answer<'_>],
        now: Option<Duration>,
        quota: &mut Quota,
    ) -> Result<(), Box<Response<Bytes>>> {
        let is_allowed = answers.iter().all(|answer| answer.decision.is_allowed());
        let mut would_deny = false;
        for Answer {
            engine, decision, ..
        } in answers
        {
            would_deny |= decision.would_deny();
            // As in `check_all`, a denied request counts only at the limits that it broke.
            if let Some(engine) = engine.filter(|_| is_allowed || decision.would_deny()) {
                engine.count(decision);
            }
        }
        quota.describe(answers, rules.options.headers, now);
        if would_deny
            && let Some((observe, parts)) = self.settings.on_denial.as_ref().zip(request.parts())
        {
            let denials = answers.iter().filter(|answer| answer.decision.would_deny());
            denials.for_each(|answer| observe(parts, &answer.outcome()));
        }
        if !is_allowed {
            let (refusal, origins) = (Refusal::new(answers), &rules.options.allowed_origins);
            return Err((self.settings.replies).refusal(request, &refusal, quota, origins));
        }
        Ok(())
    }

    /// Hands on the permits, and the charges that are to be settled, if the request has passed.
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
        quota.hold(attempt.take_slots(), unsettled);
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
