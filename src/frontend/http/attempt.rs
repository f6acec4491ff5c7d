//! One try at charging a request to all its limits or to none.
//!
//! Permits are taken first, then the limits in this process are charged, and those on Redis last.
//! So a flood is turned away before it reaches the server.

use std::time::Duration;

use smallvec::SmallVec;

use super::engine::{Backend, Engine};
use super::key::RequestKey;
use super::outcome::Outcome;
use super::rule::{FEW, Match};
use super::settlement::Reserved;
use crate::limiter::Ask;
use crate::model::time::{When, caller_millis};
use crate::strategies::Demand;
use crate::{Decision, Key, Permit};

/// A permit, and the queue whose first request may be waiting for it.
pub(super) struct Slot {
    permit: Option<Permit>,
    waiters: Option<(Engine, RequestKey<'static>)>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.permit = None;
        if let Some((engine, key)) = &self.waiters {
            let queue = engine.queue(key.as_key());
            queue.queues.wake(&queue.key);
        }
    }
}

/// What one limit has said.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub(super) matched: &'a Match<'a>,
    /// `None` for the limit on requests in flight.
    pub(super) engine: Option<&'a Engine>,
    pub(super) decision: Decision,
}

impl<'a> Answer<'a> {
    #[inline(always)]
    pub(super) fn outcome(&self) -> Outcome<'a> {
        let in_flight = || {
            self.matched
                .rule
                .in_flight
                .as_ref()
                .map_or("", |(_, name)| name)
        };
        Outcome {
            limit: self.engine.map_or_else(in_flight, Engine::name),
            key: self.matched.key.as_key(),
            decision: self.decision,
        }
    }
}

#[derive(Default)]
pub(super) struct Attempt<'a> {
    /// Limits that were not reached have none.
    pub(super) answers: SmallVec<[Answer<'a>; FEW]>,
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

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub(super) fn is_allowed(&self) -> bool {
        self.answers
            .iter()
            .all(|answer| answer.decision.is_allowed())
    }

    /// Takes the permits and charges the limits in this process. With `may_undo`, all those charges
    /// are reserved.
    #[inline(always)]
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
        if let [matched] = matches
            && let [engine] = matched.engines()
            && let Some(ask) = ask(matched, engine, may_undo, now).filter(|ask| !ask.is_reserved)
        {
            return self.add(matched, engine, ask.decide(Demand::spend(ask.cost)));
        }
        self.charge_group(matches, may_undo, now);
    }

    #[inline(never)]
    fn charge_group(&mut self, matches: &'a [Match<'a>], may_undo: bool, now: Option<Duration>) {
        let (mut asks, first) = (SmallVec::<[_; FEW]>::new(), self.answers.len());
        for matched in matches {
            for engine in matched.engines() {
                if let Some(ask) = ask(matched, engine, may_undo, now) {
                    asks.push(ask);
                    self.add(matched, engine, Decision::PLACEHOLDER);
                }
            }
        }
        let (answers, reserved) = (&mut self.answers[first..], &mut self.reserved);
        let mut decisions = SmallVec::<[_; FEW]>::from_elem(Decision::PLACEHOLDER, asks.len());
        Ask::decide_all(&asks, &mut decisions, |index, reservation| {
            let charge = Reserved::Local(asks[index].limiter.clone(), reservation);
            reserved.push((answers[index].matched, charge));
        });
        for (answer, decision) in answers.iter_mut().zip(&decisions) {
            answer.decision = *decision;
        }
    }

    /// Asks the limits in this process, and charges nothing.
    pub(super) fn peek_here(&mut self, matches: &'a [Match<'a>], now: Option<Duration>) {
        for (matched, engine) in engines(matches) {
            if let Some(ask) = ask(matched, engine, false, now) {
                self.add(matched, engine, ask.decide(Demand::peek(ask.cost)));
            }
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, matched: &'a Match<'a>, engine: &'a Engine, decision: Decision) {
        let engine = Some(engine);
        self.answers.push(Answer {
            matched,
            engine,
            decision,
        });
    }

    #[inline(always)]
    pub(super) fn holds_anything(&self) -> bool {
        !self.permits.is_empty() || !self.reserved.is_empty()
    }

    /// The permits of a request that has passed. Those of a failed attempt wake nobody, or a request
    /// that is being held would wake itself.
    pub(super) fn take_slots(&mut self) -> Vec<Slot> {
        let slot = |(matched, permit): (&Match<'_>, _)| Slot {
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
                self.answers.push(Answer {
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
) -> Option<Ask<'a>> {
    match &engine.0 {
        Backend::Local(limiter, tier) => Some(Ask {
            limiter,
            tier: tier.as_ref(),
            key: matched.key.as_key(),
            cost: matched.cost,
            when: now.map_or(Some(When::Live), |now| caller_millis(now).map(When::At)),
            is_reserved: may_undo || matched.settlement().is_some(),
        }),
        #[cfg(feature = "redis")]
        Backend::Redis(_) => None,
    }
}
