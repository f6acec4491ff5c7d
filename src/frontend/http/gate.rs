//! Decides a request, whichever server it came through.
//!
//! There are two paths. [`Gate::decide`] finishes at once, if all the request's limits are in this
//! process and none holds it. [`Gate::decide_later`] takes the rest.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Response};
use smallvec::SmallVec;

use super::address::{Address, AddressCounts, AddressStats};
use super::attempt::{Attempt, engines};
use super::client::Client;
use super::delay::queue_ahead;
use super::engine::Engine;
use super::key::RequestKey;
use super::outcome::Outcome;
use super::published::Published;
use super::quota::Quota;
use super::reply::{Refusal, Replies};
use super::rule::{FEW, Fault, Matches};
use super::rules::Rules;
use super::settlement::{Clock, Unsettled};
use crate::limiter::{InTask, Waiter};
use crate::{Decision, Key};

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

/// A request's head, as a server has it.
pub(super) trait Head: Send {
    fn parts(&self) -> &Parts;

    fn extensions(&mut self) -> &mut Extensions;
}

impl Head for Parts {
    #[inline(always)]
    fn parts(&self) -> &Parts {
        self
    }

    #[inline(always)]
    fn extensions(&mut self) -> &mut Extensions {
        &mut self.extensions
    }
}

pub(super) enum Step {
    Pass,
    Refuse(Box<Response<Bytes>>),
    /// It is for [`Gate::decide_later`]. Nothing has been charged.
    Wait(Option<Address>),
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
        self.admit_head(request, peer).await
    }

    /// Counts of requests whose address points to a mistake in the setup.
    pub fn address_stats(&self) -> AddressStats {
        self.0.counts.stats()
    }

    pub(super) async fn admit_head(
        &self,
        head: &mut impl Head,
        peer: Option<IpAddr>,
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
    pub(super) fn decide(
        &self,
        head: &mut impl Head,
        peer: Option<IpAddr>,
        quota: &mut Quota,
    ) -> Step {
        let (shared, mut client) = (&*self.0, Client::default());
        let loaded = shared.rules.load();
        let rules = &**loaded.rules();
        let address = peer.map(|peer| {
            (rules.options.addresses).client(peer, &head.parts().headers, &shared.counts)
        });
        client.address = address.map(|address| address.full);
        if rules.has_closure || shared.settings.has_closure() {
            shared.tell(head, client.clone());
        }
        {
            let (request, mut matches) = (head.parts(), Matches::new());
            if let Err(fault) = rules.find(request, address.as_ref(), &mut matches) {
                return Step::Refuse(shared.reject(rules, request, &fault));
            }
            if engines(&matches).any(|(_, engine)| !engine.is_local())
                || queue_ahead(&matches).is_some()
            {
                return Step::Wait(address);
            }
            let (mut attempt, now) = (Attempt::default(), shared.now());
            attempt.charge_here(&matches, false, now);
            if !attempt.is_allowed() && attempt.hold(Duration::ZERO).is_some() {
                return Step::Wait(address);
            }
            if let Err(reply) =
                shared.conclude(rules, request, &mut attempt, now, quota, &mut client)
            {
                return Step::Refuse(reply);
            }
        }
        shared.tell(head, client);
        Step::Pass
    }

    /// Each attempt goes by the rules of its own moment.
    pub(super) async fn decide_later(
        &self,
        head: &mut impl Head,
        address: Option<Address>,
    ) -> Result<Quota, Box<Response<Bytes>>> {
        let (shared, mut quota, mut client) = (&*self.0, Quota::default(), Client::default());
        client.address = address.map(|address| address.full);
        let queue = OnceLock::<(Engine, RequestKey<'static>)>::new();
        let mut waiter = Waiter::<InTask>::new(false);
        loop {
            let loaded = shared.rules.load();
            let (rules, request, now) = (Arc::clone(loaded.rules()), head.parts(), shared.now());
            let (pause, timeout) = {
                let mut matches = Matches::new();
                (rules.find(request, address.as_ref(), &mut matches))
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
                drop(loaded);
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
                        break shared.conclude(
                            &rules,
                            request,
                            &mut attempt,
                            now,
                            &mut quota,
                            &mut client,
                        )?;
                    }
                }
            };
            if let Some((engine, key)) = queue.get() {
                waiter
                    .retry(engine.queue(key.as_key()), pause, timeout)
                    .await;
            }
        }
        shared.tell(head, client);
        Ok(quota)
    }
}

impl Settings {
    #[inline(always)]
    fn has_closure(&self) -> bool {
        self.on_denial.is_some() || self.replies.has_closure()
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
    fn reject(&self, rules: &Rules, request: &Parts, fault: &Fault<'_>) -> Box<Response<Bytes>> {
        if let Fault::NoPeer = fault {
            self.counts.report_missing();
        }
        (self.settings.replies).rejection(request, fault, &rules.options.allowed_origins)
    }

    /// Counts the request, and fills in what its response and its handler are owed. The error is
    /// the refusal.
    #[inline(always)]
    fn conclude(
        &self,
        rules: &Rules,
        request: &Parts,
        attempt: &mut Attempt<'_>,
        now: Option<Duration>,
        quota: &mut Quota,
        client: &mut Client,
    ) -> Result<(), Box<Response<Bytes>>> {
        let (is_allowed, mut would_deny) = (attempt.is_allowed(), false);
        for answer in &attempt.answers {
            let decision = &answer.decision;
            would_deny |= decision.would_deny();
            // As in `check_all`, a denied request counts only at the limits that it broke.
            if let Some(engine) = answer
                .engine
                .filter(|_| is_allowed || decision.would_deny())
            {
                engine.count(decision);
            }
            if Outcome::advertises(decision)
                && client
                    .quota
                    .is_none_or(|least: Decision| decision.remaining() < least.remaining())
            {
                client.quota = Some(*decision);
            }
        }
        if would_deny || rules.options.headers != super::Headers::None {
            let mut outcomes = SmallVec::<[_; FEW]>::new();
            attempt
                .answers
                .iter()
                .for_each(|answer| outcomes.push(answer.outcome()));
            quota.describe(&outcomes, rules.options.headers, now);
            if would_deny {
                self.deny(rules, request, &outcomes, quota)?;
            }
        }
        if attempt.holds_anything() {
            self.keep(attempt, quota, client);
        }
        Ok(())
    }

    /// Passes only if each limit that would deny is a shadow.
    #[inline(never)]
    fn deny(
        &self,
        rules: &Rules,
        request: &Parts,
        outcomes: &[Outcome<'_>],
        quota: &mut Quota,
    ) -> Result<(), Box<Response<Bytes>>> {
        if let Some(observe) = &self.settings.on_denial {
            let denials = outcomes
                .iter()
                .filter(|outcome| outcome.decision.would_deny());
            denials.for_each(|outcome| observe(request, outcome));
        }
        if outcomes.iter().all(|outcome| outcome.decision.is_allowed()) {
            return Ok(());
        }
        let (refusal, origins) = (Refusal::new(outcomes), &rules.options.allowed_origins);
        Err(self
            .settings
            .replies
            .refusal(request, &refusal, quota, origins))
    }

    /// Hands on the permits, and the charges that are to be settled.
    #[inline(never)]
    fn keep(&self, attempt: &mut Attempt<'_>, quota: &mut Quota, client: &mut Client) {
        let reserved = attempt.reserved.drain(..);
        let charges = Vec::from_iter(
            reserved
                .filter_map(|(matched, charge)| Some((Arc::clone(matched.settlement()?), charge))),
        );
        let unsettled = (!charges.is_empty())
            .then(|| Arc::new(Unsettled::new(charges, self.settings.clock.clone())));
        client.unsettled.extend(unsettled.clone());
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
