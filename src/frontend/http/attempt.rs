//! One try at charging a request to all its limits or to none.
//!
//! Permits are taken first, then the limits in this process are charged, and those on Redis last.
//! So a flood is turned away before it reaches the server.

use std::time::Duration;

use smallvec::SmallVec;

use super::engine::{Engine, EngineKind};
use super::key::RequestKey;
use super::outcome::Outcome;
use super::rule::{FEW, Match};
use super::settlement::Reserved;
use crate::limiter::LocalRequest;
use crate::model::time::When;
use crate::strategies::Demand;
use crate::{Decision, Denial, Key, Permit};

/// A permit, and the queue to wake when it is freed.
pub(super) struct HeldPermit {
    permit: Option<Permit>,
    waiters: Option<(Engine, RequestKey<'static>)>,
}

impl Drop for HeldPermit {
    fn drop(&mut self) {
        self.permit = None;
        if let Some((engine, key)) = &self.waiters {
            let queue = engine.queue(key.as_key());
            queue.queues.wake(&queue.key);
        }
    }
}

/// One limit's decision on a request.
#[derive(Clone, Copy)]
pub(super) struct LimitDecision<'a> {
    pub(super) matched: &'a Match<'a>,
    /// `None` for the limit on requests in flight.
    pub(super) engine: Option<&'a Engine>,
    pub(super) decision: Decision,
}

impl<'a> LimitDecision<'a> {
    pub(super) fn name(&self) -> &'a str {
        let in_flight = || (self.matched.rule.in_flight.as_ref()).map_or("", |(_, name)| name);
        self.engine.map_or_else(in_flight, Engine::name)
    }

    /// A number that identifies the limit, and so its name, within this process.
    #[inline(always)]
    pub(super) fn id(&self) -> u64 {
        let in_flight =
            || (self.matched.rule.in_flight.as_ref()).map_or(0, |(permits, _)| permits.id());
        self.engine.map_or_else(in_flight, Engine::id)
    }

    /// Whether the limit could not judge the request, which is no fault of the client.
    #[inline(always)]
    pub(super) fn is_server_fault(&self) -> bool {
        !matches!(
            self.decision.denial(),
            None | Some(Denial::OverLimit | Denial::NeverFits)
        )
    }

    /// Whether the client is told of this limit: it binds the client, and its figures are real.
    #[inline(always)]
    pub(super) fn is_advertised(&self) -> bool {
        !(self.decision.is_shadow() || self.decision.is_exempt() || self.is_server_fault())
    }

    pub(super) fn outcome(&self) -> Outcome<'a> {
        Outcome {
            limit: self.name(),
            key: self.matched.key.as_key(),
            decision: self.decision,
        }
    }
}

#[derive(Default)]
pub(super) struct Attempt<'a> {
    /// One for each limit that has been asked.
    pub(super) decisions: SmallVec<[LimitDecision<'a>; FEW]>,
    permits: Vec<(&'a Match<'a>, Permit)>,
    pub(super) reserved: Vec<(&'a Match<'a>, Reserved)>,
}

/// Each limiter of a request, with the match that it belongs to.
#[inline(always)]
pub(super) fn engines<'a>(
    matches: &'a [Match<'a>],
) -> impl Iterator<Item = (&'a Match<'a>, &'a Engine)> {
    (matches.iter()).flat_map(|matched| {
        matched
            .engines()
            .iter()
            .map(move |engine| (matched, engine))
    })
}

/// Decides a request that has one limiter, in this process, and that holds nothing afterwards. For
/// any other it returns `None` and charges nothing. This is 30 to 70 ns faster than an [`Attempt`].
#[inline(always)]
pub(super) fn charge_alone<'a>(
    matches: &'a [Match<'a>],
    now: Option<Duration>,
) -> Option<LimitDecision<'a>> {
    let ([matched], [engine]) = (matches, matches.first()?.engines()) else {
        return None;
    };
    let holds_nothing = matched.rule.in_flight.is_none() && matched.delay().is_zero();
    let ask = ask(matched, engine, false, now).filter(|ask| holds_nothing && !ask.is_reserved)?;
    let demand = Demand::spend(matched.cost);
    // The limiter's fast path is compiled for each type of key, which saves about 5 ns.
    let decision = match &matched.key {
        RequestKey::Address(address) => ask.decide(address.as_ipv6(), demand),
        RequestKey::Text(text) => ask.decide(*text, demand),
        key => ask.decide(key, demand),
    };
    let engine = Some(engine);
    Some(LimitDecision {
        matched,
        engine,
        decision,
    })
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub(super) fn is_allowed(&self) -> bool {
        self.decisions
            .iter()
            .all(|decided| decided.decision.is_allowed())
    }

    /// Takes the permits and charges the limits in this process. With `may_undo`, all those charges
    /// are reserved.
    pub(super) fn charge_here(
        &mut self,
        matches: &'a [Match<'a>],
        may_undo: bool,
        now: Option<Duration>,
    ) {
        if matches
            .iter()
            .any(|matched| matched.rule.in_flight.is_some())
            && !self.take_permits(matches)
        {
            return;
        }
        let (mut charges, first) = (SmallVec::<[_; FEW]>::new(), self.decisions.len());
        for matched in matches {
            for engine in matched.engines() {
                if let Some(ask) = ask(matched, engine, may_undo, now) {
                    charges.push(ask.charge(matched.key.as_key(), matched.cost));
                    self.add(matched, engine, Decision::PLACEHOLDER);
                }
            }
        }
        let (decisions, reserved) = (&mut self.decisions[first..], &mut self.reserved);
        let mut results = SmallVec::<[_; FEW]>::from_elem(Decision::PLACEHOLDER, charges.len());
        LocalRequest::decide_all(&charges, &mut results, |index, reservation| {
            let LimitDecision {
                matched, engine, ..
            } = decisions[index];
            if let Some(Engine(EngineKind::Local(limiter, _))) = engine {
                reserved.push((matched, Reserved::Local(limiter.clone(), reservation)));
            }
        });
        for (decided, decision) in decisions.iter_mut().zip(&results) {
            decided.decision = *decision;
        }
    }

    /// Asks the limits in this process, and charges nothing.
    pub(super) fn peek_here(&mut self, matches: &'a [Match<'a>], now: Option<Duration>) {
        for (matched, engine) in engines(matches) {
            if let Some(ask) = ask(matched, engine, false, now) {
                self.add(
                    matched,
                    engine,
                    ask.decide(&matched.key, Demand::peek(matched.cost)),
                );
            }
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, matched: &'a Match<'a>, engine: &'a Engine, decision: Decision) {
        let engine = Some(engine);
        self.decisions.push(LimitDecision {
            matched,
            engine,
            decision,
        });
    }

    #[inline(always)]
    pub(super) fn holds_anything(&self) -> bool {
        !self.permits.is_empty() || !self.reserved.is_empty()
    }

    /// Takes the permits of a request that has passed. Only these wake a queue when they are freed.
    /// If the permits of a failed attempt did, a delayed request would keep waking itself.
    pub(super) fn take_held_permits(&mut self) -> Vec<HeldPermit> {
        let slot = |(matched, permit): (&Match<'_>, _)| HeldPermit {
            permit: Some(permit),
            waiters: (!matched.delay().is_zero()).then(|| {
                (
                    matched.engines()[0].clone(),
                    RequestKey::owned(matched.key.as_key()),
                )
            }),
        };
        self.permits.drain(..).map(slot).collect()
    }

    /// False if a limit that is enforced has no permit to give.
    #[inline(never)]
    fn take_permits(&mut self, matches: &'a [Match<'a>]) -> bool {
        // A rule that chooses its limiters has a match for each of them.
        for matches in matches.chunk_by(|one, other| std::ptr::eq(one.rule, other.rule)) {
            let (matched, engine, key) = (
                &matches[0],
                &matches[0].engines()[0],
                matches[0].key.as_key(),
            );
            let Some((in_flight, _)) = matched
                .rule
                .in_flight
                .as_ref()
                .filter(|_| !matched.is_preflight)
            else {
                continue;
            };
            if let Some(permit) = in_flight.try_acquire(key) {
                self.permits.push((matched, permit));
            } else if let Some(policy) = engine
                .override_of(key)
                .unwrap_or_else(|| Some(engine.policy()))
            {
                let (engine, decision) = (
                    None,
                    Decision::of_full_slots(in_flight.limit(), policy.is_shadow()),
                );
                self.decisions.push(LimitDecision {
                    matched,
                    engine,
                    decision,
                });
            }
        }
        self.is_allowed()
    }
}

/// `None` if the limiter is not in this process.
#[inline(always)]
fn ask<'a>(
    matched: &'a Match<'a>,
    engine: &'a Engine,
    may_undo: bool,
    now: Option<Duration>,
) -> Option<LocalRequest<'a>> {
    match &engine.0 {
        EngineKind::Local(limiter, tier) => Some(LocalRequest {
            limiter,
            tier: tier.as_ref(),
            when: When::given_or_live(now),
            is_reserved: may_undo || matched.settlement().is_some(),
        }),
        #[cfg(feature = "redis")]
        EngineKind::Redis(_) => None,
    }
}
