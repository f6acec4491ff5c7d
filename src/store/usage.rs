//! One key's state as a plain value that one thread owns. Every rare change is made on this.

use std::sync::Arc;

use super::receipt::{Answer, Lineage, Receipt, Ticket};
use super::rules::{Engine, Handover, Rules};
use crate::model::error::Error;
use crate::model::time::{Moment, When};
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::custom::Opaque;
use crate::strategies::sliding_log::Log;
use crate::strategies::{Demand, Ruling};

/// Always of the kind that its rules' engine works on.
pub(super) enum State<'a> {
    Tally(Tally),
    Log(Log),
    Opaque(Opaque<'a>),
    Exempt,
}

pub(super) struct Usage<'a> {
    pub(super) rules: &'a Arc<Rules>,
    pub(super) state: State<'a>,
    pub(super) lineage: Option<Lineage>,
}

impl<'a> Usage<'a> {
    /// No usage, and no request decided before `floor`.
    #[inline]
    pub(super) fn fresh(rules: &'a Arc<Rules>, floor: u64) -> Self {
        let state = match rules.engine {
            Engine::FixedWindow(_) | Engine::TokenBucket(_) => {
                State::Tally(Tally { at: floor, used: 0 })
            }
            Engine::SlidingLog(_) => State::Log(Log::starting_at(floor, 0)),
            Engine::Custom(_) => State::Opaque(Opaque { floor, state: None }),
            Engine::Exempt => State::Exempt,
        };
        Self {
            rules,
            state,
            lineage: None,
        }
    }

    /// Goes through every change of policy since the state was written.
    pub(super) fn catch_up(&mut self) {
        while let Some((next, handover)) = self.rules.successor() {
            self.hand_over(next, *handover);
        }
    }

    pub(super) fn hand_over(&mut self, next: &'a Arc<Rules>, handover: Handover) {
        let at = match handover {
            Handover::CarryAt(at) if self.rules.carries_over_to(next.policy.as_ref()) => {
                at.max(self.floor())
            }
            _ => return *self = Self::fresh(next, 0),
        };
        match (&mut self.state, &self.rules.engine, &next.engine) {
            (State::Tally(tally), old, new) => {
                if let (Some(old), Some(new)) = (old.counter(), new.counter()) {
                    *tally = old.carry_over(*tally, at, new);
                    if let Some(lineage) = &mut self.lineage {
                        lineage.advance(old, at);
                    }
                }
            }
            (State::Log(entries), Engine::SlidingLog(old), Engine::SlidingLog(new)) => {
                entries.advance(old, at);
                entries.advance(new, at);
            }
            (State::Opaque(opaque), Engine::Custom(old), Engine::Custom(new)) => {
                old.carry_over(opaque, at, new);
                if opaque.state.is_none() {
                    self.lineage = None;
                }
            }
            _ => {}
        }
        self.rules = next;
    }

    pub(super) fn start_lineage(&mut self) {
        if self.lineage.is_none() {
            self.lineage = Some(Lineage::new(self.rules, self.floor()));
        }
    }

    /// Decides a request and records it if it is charged.
    #[inline]
    pub(super) fn decide<R: Receipt>(&mut self, demand: Demand, now: Moment) -> Answer<R> {
        if R::NEEDS_LINEAGE {
            self.start_lineage();
        }
        let ruling = match (&mut self.state, &self.rules.engine) {
            (State::Tally(tally), Engine::FixedWindow(c)) => count(c, tally, now, demand),
            (State::Tally(tally), Engine::TokenBucket(c)) => count(c, tally, now, demand),
            (State::Log(entries), Engine::SlidingLog(log)) => {
                entries.decide(log, now.millis, demand)
            }
            (State::Opaque(opaque), Engine::Custom(c)) => c.decide(opaque, now.millis, demand),
            _ => Ruling::EXEMPT,
        };
        answer(self.rules, self.lineage.as_ref(), ruling, now, demand)
    }

    /// Gives back up to `units` of a charge, and says how many whole units that came to.
    pub(super) fn refund(&mut self, ticket: &Ticket, units: u32, when: When) -> Result<u32, Error> {
        if !ticket.belongs_to(self.rules, self.lineage.as_ref()) {
            return Ok(0);
        }
        let (now, charged_at) = (self.rules.clock.read(when), ticket.charged.at);
        match (&mut self.state, &self.rules.engine) {
            (State::Tally(tally), engine) => {
                let (outstanding, since) = ticket.outstanding(self.lineage.as_ref());
                let refund = |c: &dyn Counter| c.refund(tally, outstanding, since, now, units);
                Ok(engine.counter().map_or(0, refund))
            }
            (State::Log(entries), Engine::SlidingLog(log)) => {
                Ok(entries.refund(log, charged_at, now.millis, units))
            }
            (State::Opaque(opaque), Engine::Custom(custom)) => {
                custom.refund(opaque, charged_at, now.millis, units)
            }
            _ => Ok(0),
        }
    }

    /// From when this decides like no state at all.
    #[inline]
    pub(super) fn expires_at(&self) -> u64 {
        match (&self.state, &self.rules.engine) {
            (State::Tally(tally), engine) => {
                let counter = engine.counter().filter(|_| tally.used != 0);
                counter.map_or(tally.at, |counter| counter.expires_at(*tally))
            }
            (State::Log(entries), Engine::SlidingLog(log)) => entries.expires_at(log),
            (State::Opaque(opaque), Engine::Custom(custom)) => custom.expires_at(opaque),
            _ => u64::MAX,
        }
    }

    /// No request is decided before this time.
    #[inline]
    pub(super) fn floor(&self) -> u64 {
        match &self.state {
            State::Tally(tally) => tally.at,
            State::Log(entries) => entries.floor(),
            State::Opaque(opaque) => opaque.floor,
            State::Exempt => 0,
        }
    }
}

#[inline]
fn count(counter: &impl Counter, tally: &mut Tally, now: Moment, demand: Demand) -> Ruling {
    let (ruling, charged) = counter.assess(*tally, now, demand);
    if ruling.charged_at.is_some() {
        *tally = charged;
    }
    ruling
}

#[inline(always)]
pub(super) fn answer<R: Receipt>(
    rules: &Rules,
    lineage: Option<&Lineage>,
    ruling: Ruling,
    now: Moment,
    demand: Demand,
) -> Answer<R> {
    Answer {
        decision: ruling.decision(rules.terms, now.millis),
        receipt: (ruling.charged_at).map(|at| R::issue(rules, lineage, at, demand.cost)),
    }
}
