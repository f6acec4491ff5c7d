//! Brings a key's usage past a run of updates in one [`Leap`].

use super::lockout::Lockout;
use super::rules::Rules;
use super::rules::leap::{Effect, Leap};
use super::timeline::Timeline;
use super::usage::{State, Usage};
use crate::model::time::{Moment, Now};
use crate::strategies::sliding_log::{TICK_BITS, ticks};
use crate::sync::Guard;

impl<'a> Usage<'a> {
    /// Applies the leap that `previous` caches, if it suits this usage. The usage has just left
    /// `previous` in an update at the time `at`.
    pub(super) fn leap(&mut self, previous: &'a Rules, at: Now, goal: u64, guard: &'a Guard) {
        // If a key has had times from a caller, a live update takes effect at the key's own time.
        let keeps_own_time = at.is_live && self.timeline != Timeline::Live;
        let update_millis = match self.rules.algorithm.counter() {
            Some(counter) => counter.round(counter.time(at)).millis,
            None => at.steady.millis,
        };
        if !keeps_own_time && self.floor_millis() > update_millis {
            return;
        }
        let Some(leap) = Leap::after(previous, at, goal, guard) else {
            return;
        };
        let counters = (self.rules.algorithm.counter()).zip(leap.to.algorithm.counter());
        match (&mut self.state, leap.effect, counters) {
            (
                State::Log(entries),
                Effect::Log {
                    shortest,
                    strictest,
                },
                _,
            ) => {
                entries.drop_expired(&shortest, 0);
                let mut since = entries.floor();
                if !keeps_own_time {
                    entries.drop_expired(&strictest.0, strictest.1);
                    since = since.max(ticks(leap.at.steady));
                }
                if !at.is_live {
                    entries.raise_floor(since);
                }
                (self.lineage.iter_mut()).for_each(|lineage| lineage.since = since >> TICK_BITS);
            }
            (State::Tally(tally), Effect::Window(unit), _) if !keeps_own_time => {
                (tally.at, tally.used) = (unit.at, tally.used * unit.used);
                if let Some(lineage) = &mut self.lineage {
                    lineage.since = unit.at.millis;
                    if unit.used == 0 {
                        lineage.carried_from = unit.at.millis;
                    }
                }
            }
            (
                State::Tally(tally),
                Effect::Bucket {
                    start,
                    end,
                    refill,
                    parts,
                },
                Some((old, new)),
            ) => {
                let (mut at, mut owed) = (tally.at, u128::from(tally.used));
                owed *= u128::from(parts / old.per_unit());
                if !keeps_own_time {
                    let millis = at.millis + (end - start);
                    (at, owed) = (Moment { millis, ..at }, owed.saturating_sub(refill));
                }
                *tally = new.capped(
                    new.round(at),
                    owed.div_ceil((parts / new.per_unit()).into()),
                );
            }
            _ => {}
        }
        if leap.ends_lockouts {
            self.lockout = Lockout::NONE;
        }
        self.rules = &leap.to;
    }
}
