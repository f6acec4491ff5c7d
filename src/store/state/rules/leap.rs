//! A *leap* sums up a run of updates, so that a key which has missed them all catches up in one step.
//!
//! An update treats each key differently only because their times differ. Once a key has taken one
//! update it stands at that update's time, and the following ones do the same to every such key. So
//! the rules that the first update replaced cache a leap over the rest, which grows as more come.

use std::sync::Arc;

use super::{Algorithm, Handover, Rules};
use crate::model::rate::gcd;
use crate::model::time::Now;
use crate::strategies::counter::{Counter, Tally, carry_tally};
use crate::strategies::sliding_log::{SlidingLog, ticks};
use crate::sync::{Guard, MIN_LEAP};

/// The most parts into which a leap divides a token.
const MAX_PARTS: u64 = 1 << 62;

#[derive(Clone)]
pub(crate) struct Leap {
    pub(crate) to: Arc<Rules>,
    /// The time of the last update.
    pub(crate) at: Now,
    pub(crate) ends_lockouts: bool,
    pub(crate) effect: Effect,
}

/// What the updates do to usage.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Log {
        /// The log with the shortest window, which expires the most entries at the key's own time.
        shortest: SlidingLog,
        /// The log and the time of its update, in ticks, that together expire the most entries.
        strictest: (SlidingLog, u64),
    },
    /// What becomes of one unit that was used at the first update.
    Window(Tally),
    /// The bucket refills `refill / parts` tokens, in the whole milliseconds from `start` to `end`.
    Bucket {
        start: u64,
        end: u64,
        refill: u128,
        parts: u64,
    },
}

impl Leap {
    /// The leap from the successor of `rules`, which took over at the time `at`, towards the rules
    /// with the serial number `goal`. It may end before those or after them.
    pub(crate) fn after<'g>(
        rules: &'g Rules,
        at: Now,
        goal: u64,
        guard: &'g Guard,
    ) -> Option<&'g Self> {
        let (first, _) = rules.successor()?;
        let cached = rules.leap.load(guard);
        let reached = cached.map_or(first.serial, |leap| leap.to.serial);
        if reached + MIN_LEAP > goal {
            return cached;
        }
        let mut leap = cached.cloned().or_else(|| Self::empty(first, at))?;
        while leap.to.serial < goal && leap.extend().is_some() {}
        if leap.to.serial == reached {
            return cached;
        }
        Some(rules.leap.replace(leap, guard))
    }

    fn empty(rules: &Arc<Rules>, at: Now) -> Option<Self> {
        let effect = match &rules.algorithm {
            &Algorithm::SlidingLog(log) => Effect::Log {
                shortest: log,
                strictest: (log, 0),
            },
            Algorithm::TokenBucket(bucket) => Effect::Bucket {
                start: at.steady.ceil_millis(),
                end: at.steady.ceil_millis(),
                refill: 0,
                parts: bucket.per_unit(),
            },
            algorithm => Effect::Window(Tally {
                at: algorithm.counter()?.time(at),
                used: 1,
            }),
        };
        Some(Self {
            to: Arc::clone(rules),
            at,
            ends_lockouts: false,
            effect,
        })
    }

    /// Adds the next update. `None` if there is none, or if it cannot be summed up with the others.
    fn extend(&mut self) -> Option<()> {
        let old = &*self.to;
        let (new, &Handover::Carry(now)) = old.successor().map(|(new, how)| (new, how))? else {
            return None;
        };
        if now.is_live != self.at.is_live || now.steady < self.at.steady {
            return None;
        }
        self.effect = match (self.effect, &old.algorithm, &new.algorithm) {
            (
                Effect::Log {
                    shortest,
                    strictest,
                },
                &Algorithm::SlidingLog(log),
                _,
            ) => {
                let options = [strictest, (log, ticks(now.steady))].into_iter();
                Effect::Log {
                    shortest: std::cmp::min_by_key(shortest, log, |log| log.window),
                    strictest: options.max_by_key(|(log, at)| log.expired_through(*at))?,
                }
            }
            (
                Effect::Bucket {
                    start,
                    end,
                    refill,
                    parts,
                },
                Algorithm::TokenBucket(old),
                Algorithm::TokenBucket(new),
            ) if old.drains_by_plan() == new.drains_by_plan() => {
                let finer_by = new.per_unit() / gcd(parts, new.per_unit());
                let parts = parts.checked_mul(finer_by).filter(|&n| n <= MAX_PARTS)?;
                let new_end = match old.drains_by_plan() {
                    true => end,
                    false => end.max(now.steady.millis),
                };
                let [_, per_token, per_milli] = old.measures();
                let more = (u128::from(new_end - end) * u128::from(per_milli))
                    .saturating_mul((parts / per_token).into());
                Effect::Bucket {
                    start,
                    end: new_end,
                    refill: refill.saturating_mul(finer_by.into()).saturating_add(more),
                    parts,
                }
            }
            (Effect::Window(unit), old, new) => Effect::Window(carry_tally(
                unit,
                old.counter()?,
                new.counter()?,
                now,
                |_| (),
            )),
            _ => return None,
        };
        self.ends_lockouts |= !new.envelope.has_lockout;
        (self.at, self.to) = (now, Arc::clone(new));
        Some(())
    }
}
