//! One key's state as a plain value that one thread owns. Every rare change is made on this.

use std::sync::Arc;

use super::judge::{Judge, with_counter};
use super::lineage::Lineage;
use super::lockout::{Lockout, shortfall};
use super::plan::PreparedPlan;
use super::receipt::{Charged, Decided, Receipt};
use super::rules::{Algorithm, Handover, Rules};
use super::timeline::Timeline;
use crate::clock;
use crate::model::error::Error;
use crate::model::time::{Moment, Now};
use crate::strategies::counter::{Counter, Tally, carry_tally};
use crate::strategies::custom::CustomState;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{TICK_BITS, ticks};
use crate::strategies::{Assessment, Demand};
use crate::sync::Guard;

/// The variant always matches the algorithm of the usage's rules.
pub(crate) enum State<'a> {
    Tally(Tally),
    Log(Log),
    Custom(CustomState<'a>),
    Exempt,
}

pub(crate) struct Usage<'a> {
    pub(crate) rules: &'a Arc<Rules>,
    pub(crate) state: State<'a>,
    pub(crate) lineage: Option<Lineage>,
    pub(crate) lockout: Lockout,
    pub(crate) timeline: Timeline,
}

impl<'a> Usage<'a> {
    /// The usage of a key that has had no request.
    #[inline(always)]
    pub(crate) fn fresh(rules: &'a Arc<Rules>, timeline: Timeline) -> Self {
        let tally = |at| {
            let at = Moment::at(at);
            State::Tally(Tally { at, used: 0 })
        };
        let state = match rules.algorithm {
            // If the wall clock has been set back, a key that was evicted must not start in a
            // window that it may have used already.
            Algorithm::FixedWindow(_) | Algorithm::Calendar(_) if timeline == Timeline::Live => {
                tally(clock::highest_wall_millis())
            }
            Algorithm::FixedWindow(_) | Algorithm::Calendar(_) | Algorithm::TokenBucket(_) => {
                tally(0)
            }
            Algorithm::SlidingLog(_) => State::Log(Log::default()),
            Algorithm::Custom(_) => State::Custom(CustomState {
                floor: 0,
                state: None,
            }),
            Algorithm::Exempt => State::Exempt,
        };
        Self {
            rules,
            state,
            lineage: None,
            lockout: Lockout::NONE,
            timeline,
        }
    }

    /// Applies each change of policy between this usage's rules and `target`, if `target` is among
    /// their successors. It may apply some later ones too.
    #[inline]
    pub(crate) fn catch_up(&mut self, target: &'a Arc<Rules>, guard: &'a Guard) {
        while self.rules.serial < target.serial
            && let previous = self.rules
            && let Some((next, handover)) = previous.successor()
        {
            if self.rules.epoch != target.epoch {
                return self.hand_over(target, Handover::Afresh);
            }
            self.hand_over(next, *handover);
            if self.rules.serial < target.serial {
                match *handover {
                    Handover::Carry(at) if !self.has_nothing_to_carry() => {
                        self.leap(previous, at, target.serial, guard);
                    }
                    _ => return self.hand_over(target, Handover::Afresh),
                }
            }
        }
    }

    /// Brings this usage under the newest of its rules' successors.
    #[inline]
    pub(crate) fn catch_up_fully(&mut self, guard: &'a Guard) {
        self.catch_up(self.rules.latest(guard), guard);
    }

    pub(crate) fn hand_over(&mut self, next: &'a Arc<Rules>, handover: Handover) {
        let now = match handover {
            Handover::Carry(now) if self.rules.carries_over_to(next.policy.as_ref()) => now,
            _ => return *self = Self::fresh(next, self.timeline),
        };
        let now = match self.timeline {
            Timeline::Live if now.is_live => now,
            // This key has had times from a caller, so the live time of the update means nothing to
            // it. The change takes effect at the key's own newest request.
            _ if now.is_live => Now::at(0),
            timeline => {
                self.timeline = timeline.max(Timeline::Near);
                now
            }
        };
        match (&mut self.state, &self.rules.algorithm, &next.algorithm) {
            (State::Tally(tally), old, new) => {
                if let (Some(old), Some(new)) = (old.counter(), new.counter()) {
                    *tally = carry_tally(*tally, old, new, now, |millis| {
                        (self.lineage.iter_mut())
                            .for_each(|lineage| lineage.hand_over(old, millis));
                    });
                }
            }
            (State::Log(entries), Algorithm::SlidingLog(old), _) => {
                entries.drop_expired(old, ticks(now.steady));
                // On the live clock no later request can be earlier than this, so only a caller's
                // time needs a floor.
                if !now.is_live {
                    entries.raise_floor(ticks(now.steady));
                }
                if let Some(lineage) = &mut self.lineage {
                    lineage.since = now.steady.millis.max(entries.floor() >> TICK_BITS);
                }
            }
            (State::Custom(custom), Algorithm::Custom(old), Algorithm::Custom(new)) => {
                old.carry_over(custom, now.steady.millis.max(custom.floor), new);
                if custom.state.is_none() {
                    self.lineage = None;
                }
            }
            _ => {}
        }
        if !next.envelope.has_lockout {
            self.lockout = Lockout::NONE;
        }
        self.rules = next;
    }

    /// Whether the usage is empty, so that the remaining changes of policy can be skipped. A key
    /// with a caller's times never is, because its newest time still serves as a floor.
    fn has_nothing_to_carry(&self) -> bool {
        let is_empty = match &self.state {
            State::Tally(tally) => tally.used == 0,
            State::Log(entries) => entries.entries().len() == 0,
            State::Custom(_) | State::Exempt => false,
        };
        is_empty && self.timeline == Timeline::Live && self.lockout == Lockout::NONE
    }

    pub(crate) fn start_lineage(&mut self) {
        if self.lineage.is_none() {
            self.lineage = Some(Lineage::new(self.rules));
        }
    }

    /// The units that count, rounded up. A custom strategy does not tell.
    #[cfg(any(feature = "http", feature = "redis", feature = "snapshot"))]
    pub(crate) fn units(&self, plan: Option<&PreparedPlan>, now: Now) -> u64 {
        match (&self.state, &self.rules.algorithm) {
            (State::Tally(tally), _) => with_counter!(
                Judge::new(self.rules, plan),
                counter => (counter.advance(*tally, counter.time(now)).1).div_ceil(counter.per_unit()),
                _ => 0
            ),
            (State::Log(entries), Algorithm::SlidingLog(log)) => entries.used(log, now),
            _ => 0,
        }
    }

    /// Decides a request and records it if it is charged.
    #[inline(always)]
    pub(crate) fn decide<R: Receipt>(
        &mut self,
        plan: Option<&PreparedPlan>,
        demand: Demand,
        now: Now,
    ) -> Decided<R> {
        if R::NEEDS_LINEAGE {
            self.start_lineage();
        }
        let judge = Judge::new(self.rules, plan);
        let assessment = if R::OVERDRAWS {
            self.overdraw(judge, demand.cost, now)
        } else if judge.lockout_millis() == 0 && self.lockout == Lockout::NONE {
            self.assess(judge, demand, now)
        } else {
            self.assess_with_lockout(judge, demand, now)
        };
        Decided::new(judge, self.lineage.as_ref(), assessment, demand)
            .during(self.lockout.left(self.rules, now))
    }

    #[inline(never)]
    fn assess_with_lockout(&mut self, judge: Judge<'_>, demand: Demand, now: Now) -> Assessment {
        let left = self.lockout.left(self.rules, now);
        let assessment = self.assess(judge, left.restrict(demand), now);
        let short = shortfall(assessment.denial, assessment.remaining, demand.cost);
        if assessment.charged_at.is_some() {
            self.lockout = Lockout::NONE;
        } else if demand.may_lock
            && let Some(lockout) =
                (self.lockout).started_by(short, judge, self.lineage.as_ref(), now)
        {
            self.lockout = lockout;
        }
        (self.lockout.left(self.rules, now)).overrule(assessment, demand.cost)
    }

    /// Records `units` whether or not they fit. Only a custom strategy may still refuse them.
    pub(crate) fn overdraw(&mut self, judge: Judge<'_>, units: u32, now: Now) -> Assessment {
        match (&mut self.state, &self.rules.algorithm) {
            (State::Tally(tally), _) => {
                with_counter!(judge, counter => *tally = counter.overdraw(*tally, now, units), _ => ());
            }
            (State::Log(entries), Algorithm::SlidingLog(log)) => entries.overdraw(log, now, units),
            _ => return self.assess(judge, Demand::spend(units), now),
        }
        let charged_at = Some(self.floor_millis());
        Assessment {
            charged_at,
            ..self.assess(judge, Demand::peek(0), now)
        }
    }

    #[inline(always)]
    fn assess(&mut self, judge: Judge<'_>, demand: Demand, now: Now) -> Assessment {
        match (&mut self.state, &self.rules.algorithm) {
            (State::Tally(tally), _) => {
                with_counter!(judge, counter => count(counter, tally, now, demand), _ => Assessment::EXEMPT)
            }
            (State::Log(entries), Algorithm::SlidingLog(log)) => {
                entries.decide(&log.under(judge.allowance()), now, demand)
            }
            (State::Custom(custom), Algorithm::Custom(strategy)) => {
                strategy.decide(custom, now.steady.millis, demand)
            }
            _ => Assessment::EXEMPT,
        }
    }

    /// Gives back up to `units` of a charge, and says how many whole units that came to.
    pub(crate) fn refund(
        &mut self,
        plan: Option<&PreparedPlan>,
        charged: &Charged,
        units: u32,
        now: Now,
    ) -> Result<u32, Error> {
        if !charged.belongs_to(self.rules, self.lineage.as_ref()) {
            return Ok(0);
        }
        let (judge, lineage) = (Judge::new(self.rules, plan), &mut self.lineage);
        match (&mut self.state, &self.rules.algorithm) {
            (State::Tally(tally), _) => Ok(
                with_counter!(judge, counter => charged.refund(counter, tally, lineage.as_ref(), units, now), _ => 0),
            ),
            (State::Log(entries), Algorithm::SlidingLog(log)) => {
                let since = lineage.as_mut().map_or(u64::MAX, |lineage| {
                    lineage.has_refunds = true;
                    lineage.since
                });
                Ok(entries.refund(log, charged.part(units), since, now))
            }
            (State::Custom(custom), Algorithm::Custom(strategy)) => {
                strategy.refund(custom, charged.at, now.steady.millis, units)
            }
            _ => Ok(0),
        }
    }

    /// The millisecond from which this usage has no effect on any decision, so that the key can be
    /// evicted.
    #[inline(always)]
    pub(crate) fn expires_at(&self) -> u64 {
        let usage_ends_at = match (&self.state, &self.rules.algorithm) {
            (State::Tally(tally), _) if tally.used == 0 => tally.at.millis,
            (State::Tally(tally), Algorithm::FixedWindow(c)) => c.expires_at(*tally),
            (State::Tally(tally), Algorithm::TokenBucket(c)) => c.expires_at(*tally),
            (State::Tally(tally), Algorithm::Calendar(c)) => c.expires_at(*tally),
            (State::Log(entries), Algorithm::SlidingLog(log)) => entries.expires_at(log),
            (State::Custom(custom), Algorithm::Custom(strategy)) => strategy.expires_at(custom),
            _ => u64::MAX,
        };
        usage_ends_at.max(self.lockout.ends_at)
    }

    /// No request is decided before this millisecond.
    #[inline(always)]
    pub(crate) fn floor_millis(&self) -> u64 {
        match &self.state {
            State::Tally(tally) => tally.at.millis,
            State::Log(entries) => entries.floor() >> TICK_BITS,
            State::Custom(custom) => custom.floor,
            State::Exempt => 0,
        }
    }
}

#[inline(always)]
fn count(counter: &impl Counter, tally: &mut Tally, now: Now, demand: Demand) -> Assessment {
    let (assessment, charged) = counter.assess(*tally, now, demand);
    if assessment.charged_at.is_some() {
        *tally = charged;
    }
    assessment
}
