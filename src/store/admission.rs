//! Requests for keys that are not in the table: the first insert and the key cap.

use std::sync::atomic::Ordering::Relaxed;

use super::cell::Cell;
use super::horizon::trailing;
use super::image::Image;
use super::probe::Probe;
use super::receipt::{Answer, Receipt};
use super::usage::Usage;
use super::{Found, Keys, Store};
use crate::model::decision::Denial;
use crate::model::time::When;
use crate::strategies::Demand;
use crate::sync::SHARDS;

/// Reminders that each insert acts on. More than one, so that a backlog shrinks.
const EVICTIONS_PER_INSERT: usize = 3;

/// Keys that one request examines in a shard to make room, which bounds its pause.
const SEARCH_FOR_ROOM: usize = 1_024;

/// What a new key gets when the limiter holds `max_keys` live keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// It is denied with [`Denial::KeyCapReached`].
    #[default]
    Deny,
    /// It passes and nothing is recorded. The decision is marked degraded.
    AllowUntracked,
}

impl Store {
    pub(crate) fn set_cap(&self, max_keys: usize, when_full: WhenFull) {
        (self.allows_untracked).store(when_full == WhenFull::AllowUntracked, Relaxed);
        self.max_keys.store(max_keys, Relaxed);
    }

    #[inline(never)]
    pub(super) fn decide_absent<'g, R: Receipt>(
        &self,
        keys: &'g Keys<'_>,
        probe: Probe<'_>,
        demand: Demand,
        when: When,
    ) -> (Answer<R>, Found<'g>) {
        let shard = Self::shard_of(&probe);
        // What the last search for room gave, if there was one.
        let mut found_room = None;
        loop {
            let mut locked = self.lock(shard);
            if let Some(cell) = keys.cell(&probe) {
                drop(locked);
                match cell.decide(demand, when) {
                    Some(answer) => return (answer, Some(cell)),
                    None => continue,
                }
            }

            let ledger = &*locked.ledger;
            let own_rules = ledger.override_for(&probe);
            let rules = own_rules.unwrap_or(&ledger.rules);
            let (terms, now) = (rules.terms, rules.clock.read(when));
            let floor = if probe.is_whole() {
                0
            } else {
                ledger.horizon.floor
            };
            let mut usage = Usage::fresh(rules, floor);
            let answer = usage.decide::<R>(demand, now);
            if demand.cost == 0 || answer.decision.would_deny() {
                return (answer, None);
            }

            let cap = match own_rules {
                None if !probe.is_whole() => self.max_keys.load(Relaxed),
                _ => usize::MAX,
            };
            if !demand.spends && (found_room == Some(true) || self.len() < cap) {
                return (answer, None);
            }
            if demand.spends && (probe.is_whole() || self.count_in(cap)) {
                // An exempt key gets a cell too, so that its later requests take no lock.
                let (cell, expires_at) = (Cell::new(Image::of(&usage)), usage.expires_at());
                let cell = locked.insert(keys, &probe, cell, expires_at);
                self.note_time_line(when);
                locked.ledger.horizon.observe_insert(now.millis, when);
                let horizon = locked.ledger.horizon.get();
                locked.evict(keys, horizon, EVICTIONS_PER_INSERT);
                return (answer, Some(cell));
            }

            if found_room == Some(false) {
                locked.ledger.refusals += u64::from(demand.spends);
                let decision = if self.allows_untracked.load(Relaxed) {
                    answer.decision.degraded()
                } else {
                    terms.refusal(Denial::KeyCapReached)
                };
                return (decision.into(), None);
            }
            // Even if this finds no room, another thread may add the key meanwhile.
            drop(locked);
            found_room = Some(self.seek_room(&probe, now.millis, when, demand));
        }
    }

    #[inline]
    fn count_in(&self, cap: usize) -> bool {
        let one_more = |keys| (keys < cap).then_some(keys + 1);
        self.population
            .fetch_update(Relaxed, Relaxed, one_more)
            .is_ok()
    }

    #[inline]
    fn note_time_line(&self, when: When) {
        if !matches!(when, When::At(_)) && !self.is_live.load(Relaxed) {
            self.is_live.store(true, Relaxed);
        }
    }

    fn earliest_expiry(&self) -> u64 {
        let expiries = self.shards.iter().map(|shard| shard.earliest_expiry());
        expiries.min().unwrap_or(u64::MAX)
    }

    /// Evicts an expired key or, for a peek, says whether there is one.
    fn seek_room(&self, probe: &Probe<'_>, now: u64, when: When, demand: Demand) -> bool {
        let own = Self::shard_of(probe);
        let search = |horizon| {
            (own..own + SHARDS)
                .map(|shard| shard % SHARDS)
                .filter(|&shard| self.shards[shard].earliest_expiry() <= horizon)
                .any(|shard| {
                    let (keys, mut locked) = (self.pin(shard), self.lock(shard));
                    if demand.spends {
                        (0..SEARCH_FOR_ROOM).any(|_| locked.evict(&keys, horizon, 1) != 0)
                    } else {
                        (0..SEARCH_FOR_ROOM).any(|_| locked.finds_expired(&keys, horizon))
                    }
                })
        };
        if !matches!(when, When::At(_)) {
            return search(trailing(now));
        }
        // A horizon of 0 renews outdated reminders, so that the leap is judged on true times.
        search(0) || {
            let verdict = self.leaps.judge(now, self.earliest_expiry(), probe.hash());
            if demand.spends {
                self.leaps.remember(&verdict);
            }
            verdict.is_believed && search(trailing(now))
        }
    }
}
