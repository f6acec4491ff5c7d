//! A key's usage as a snapshot holds it. These types are part of that format, so they cannot change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::clock;
use crate::model::policy::Policy;
use crate::model::rate::Rate;
use crate::model::time::{MAX_TIME_MILLIS, MAX_WINDOW_MILLIS, Moment, Now, When};
use crate::store::shards::eviction::steady_expiry;
use crate::store::state::judge::Judge;
use crate::store::state::lockout::Lockout;
use crate::store::state::plan::PlanList;
use crate::store::state::rules::{Algorithm, Handover, Rules};
use crate::store::state::timeline::Timeline;
use crate::store::state::usage::{State, Usage};
use crate::store::tables::key::HashedKey;
use crate::store::words::frame::RANK_BITS;
use crate::store::words::ring::FIRST_TOTAL;
use crate::store::{Pinned, Store};
use crate::strategies::bit_width;
use crate::strategies::counter::Counter;
use crate::strategies::log::Log;
use crate::strategies::sliding_log::{MILLI, TICK_BITS};
use crate::strategies::token_bucket::TokenBucket;

/// Its times are Unix time, or the caller's for a key that is not on the live clock.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedUsage {
    timeline: u8,
    /// 0 if the key is not locked out.
    lockout_ends_at: u64,
    /// The millisecond of a counter's amount, or a log's floor.
    at: u64,
    state: SavedState,
}

#[derive(Serialize, Deserialize)]
enum SavedState {
    Counter {
        fraction: u32,
        used: u64,
    },
    /// Each entry is its cost, and how many ticks before the end of `at` it came. Oldest first.
    Log {
        is_rounded: bool,
        entries: Vec<(u32, u64)>,
    },
}

/// What there is to save of a key.
pub(crate) enum Export<'g> {
    Nothing,
    /// The key is under a custom strategy, whose state cannot be saved.
    Custom,
    Usage(&'g Policy, SavedUsage),
    /// A bucket that has plans, with the slowest of them.
    UnderPlans(Policy, SavedUsage),
}

/// The policy that usage was saved under.
pub(crate) struct SavedRules(Arc<Rules>);

impl SavedRules {
    pub(crate) fn new(policy: Policy) -> Self {
        Self(Arc::new(Rules::for_one_key(Some(policy))))
    }

    /// For the slowest plan of a bucket. No time is taken off usage that was saved under it, since
    /// the key's next request may bring a faster plan.
    pub(crate) fn of_plan(policy: Policy) -> Self {
        let (_, plans) = PlanList::default().add(policy.clone(), None);
        Self(Arc::new(Rules::for_all(policy, Some(plans))))
    }

    /// Whether a store could have held this usage. The store's arithmetic relies on that, so
    /// anything else in a file is refused.
    pub(crate) fn admits(&self, saved: &SavedUsage) -> bool {
        let is_in_range = matches!(saved.timeline, 0 | 1 | 3)
            && saved.at <= MAX_TIME_MILLIS
            && saved.lockout_ends_at <= MAX_TIME_MILLIS + MAX_WINDOW_MILLIS;
        is_in_range
            && match (&saved.state, self.0.algorithm.counter()) {
                (SavedState::Counter { .. }, Some(_)) => true,
                (SavedState::Log { entries, .. }, None) => {
                    let age = |entry: Option<&(u32, u64)>| entry.map_or(0, |&(_, age)| age / MILLI);
                    let used = entries.iter().try_fold(0_u32, |used, &(cost, _)| {
                        used.checked_add(cost).filter(|_| cost != 0)
                    });
                    let oldest = age(entries.first());
                    entries.is_sorted_by(|a, b| a.1 >= b.1)
                        && oldest <= saved.at
                        && used.is_some_and(|used| {
                            bit_width(oldest - age(entries.last()))
                                + bit_width(u64::from(used) + FIRST_TOTAL)
                                <= RANK_BITS
                        })
                }
                _ => false,
            }
    }

    /// Converts saved usage to this process's clocks. `saved_at` is the Unix time of the save. If
    /// that lies in the future, no time is taken to have passed.
    fn usage(&self, saved: &SavedUsage, saved_at: u64, now: Now) -> Usage<'_> {
        let (rules, timeline) = (&self.0, Timeline::from_bits(saved.timeline.into()));
        let own_time = |time: u64| match timeline {
            Timeline::Live if time != 0 => {
                (time + rules.time(now)).saturating_sub(saved_at.max(now.wall_millis))
            }
            _ => time,
        };
        let at = own_time(saved.at);
        let state = match (&saved.state, rules.algorithm.counter()) {
            (&SavedState::Counter { fraction, used }, Some(counter)) => {
                State::Tally(counter.capped(
                    counter.round(Moment {
                        millis: at,
                        fraction,
                    }),
                    used.into(),
                ))
            }
            (
                SavedState::Log {
                    is_rounded,
                    entries,
                },
                _,
            ) => {
                let mut log = Log::starting_at(at * MILLI, entries.len());
                for &(cost, age) in entries {
                    log.record(end_of(at).saturating_sub(age), cost.into());
                }
                log.is_rounded = *is_rounded;
                State::Log(log)
            }
            _ => return Usage::fresh(rules, timeline),
        };
        let lockout = Lockout {
            ends_at: own_time(saved.lockout_ends_at),
        };
        Usage {
            rules,
            state,
            lineage: None,
            lockout,
            timeline,
        }
    }
}

/// The last tick of a millisecond.
fn end_of(millis: u64) -> u64 {
    millis << TICK_BITS | (MILLI - 1)
}

/// A policy with the rate of a bucket's slowest plan, if it has plans.
fn slowest_plan_of(bucket: &TokenBucket, policy: &Policy) -> Option<Policy> {
    let (limit, window) = (bucket.slowest_limit()?, policy.window());
    Policy::new(policy.strategy().clone(), Rate { limit, window }).ok()
}

impl Store {
    /// Whether the store's keys are exported [under plans](Export::UnderPlans).
    pub(crate) fn is_a_bucket_with_plans(&self) -> bool {
        (self.rules().algorithm.counter()).is_some_and(Counter::drains_by_plan)
    }
}

impl<'g> Pinned<'g> {
    /// Copies a key's usage. It takes no lock and changes nothing.
    pub(crate) fn export(self, key: &HashedKey) -> Export<'g> {
        let Some(view) = self.find(key).and_then(|entry| entry.view()) else {
            return Export::Nothing;
        };
        if matches!(view.rules().algorithm, Algorithm::Custom(_)) {
            return Export::Custom;
        }
        let (mut usage, now) = (view.read(), clock::now());
        usage.catch_up_fully(self.guard);
        let Some(policy) = usage
            .rules
            .policy
            .as_ref()
            .filter(|_| !usage.has_ended(now))
        else {
            return Export::Nothing;
        };
        let unix_time = |time: u64| match usage.timeline {
            Timeline::Live if time != 0 => {
                (time + now.wall_millis).saturating_sub(usage.rules.time(now))
            }
            _ => time,
        };
        let (at, mut slowest_plan) = (usage.floor_millis(), None);
        let state = match &usage.state {
            &State::Tally(mut tally) => {
                let fraction = tally.at.fraction;
                if let Algorithm::TokenBucket(bucket) = &usage.rules.algorithm
                    && let Some(slowest) = slowest_plan_of(bucket, policy)
                {
                    tally = bucket.carry_over(tally, tally.at, &TokenBucket::new(&slowest, None));
                    slowest_plan = Some(slowest);
                }
                SavedState::Counter {
                    fraction,
                    used: tally.used,
                }
            }
            State::Log(log) => {
                let mut before = 0;
                let entries = log.entries().map(|entry| {
                    let cost = entry.total - std::mem::replace(&mut before, entry.total);
                    (cost as u32, end_of(at) - entry.at)
                });
                SavedState::Log {
                    is_rounded: log.is_rounded,
                    entries: entries.collect(),
                }
            }
            State::Custom(_) | State::Exempt => return Export::Nothing,
        };
        let saved = SavedUsage {
            timeline: usage.timeline as u8,
            lockout_ends_at: unix_time(usage.lockout.ends_at),
            at: unix_time(at),
            state,
        };
        match slowest_plan {
            Some(plan) => Export::UnderPlans(plan, saved),
            None => Export::Usage(policy, saved),
        }
    }

    /// Raises a key's usage to at least the saved usage, which `rules` must
    /// [admit](SavedRules::admits). False if the key's present policy has another strategy, or if there
    /// is no room for the key.
    pub(crate) fn import(
        self,
        key: &HashedKey,
        rules: &SavedRules,
        saved: &SavedUsage,
        saved_at: u64,
    ) -> bool {
        loop {
            let mut locked = self.lock(key.shard());
            let (own_rules, now) = (self.store.overrides.get(key), clock::now());
            let present = own_rules.clone().unwrap_or_else(|| self.store.rules());
            if !rules.0.carries_over_to(present.policy.as_ref()) {
                return false;
            }
            let mut usage = rules.usage(saved, saved_at, now);
            usage.hand_over(
                &present,
                Handover::Carry(clock::read(self.store.resolve(When::Live))),
            );
            if usage.has_ended(now) {
                return true;
            }
            if let Some(entry) = self.find(key) {
                drop(locked);
                match self.amend(entry, |own| own.raise_to(&usage, now)) {
                    Some(()) => return true,
                    None => continue,
                }
            }
            if own_rules.is_some() {
                self.store.budget.add_key();
            } else if !key.is_whole() && !self.store.budget.try_add_key() {
                return false;
            }
            let expires_at = steady_expiry(usage.expires_at(), &present, usage.timeline, now);
            locked.insert(key, &usage, expires_at);
            return true;
        }
    }
}

impl Usage<'_> {
    /// Whether the live clock shows that none of this usage counts any more.
    fn has_ended(&self, now: Now) -> bool {
        let is_empty = self.units(None, Now::at(0)) == 0 && self.lockout == Lockout::NONE;
        is_empty || (self.timeline == Timeline::Live && self.expires_at() <= self.rules.time(now))
    }

    /// Raises this usage to that of `other`. The two may count the same requests, so adding them
    /// would be wrong.
    fn raise_to(&mut self, other: &Usage<'_>, mut now: Now) {
        if !other.rules.carries_over_to(self.rules.policy.as_ref()) {
            return;
        }
        self.timeline = self.timeline.max(other.timeline);
        if self.timeline != Timeline::Live {
            now = Now::at(self.floor_millis().max(other.floor_millis()));
        }
        let missing = other.units(None, now).saturating_sub(self.units(None, now));
        if missing != 0 {
            self.overdraw(
                Judge::new(self.rules, None),
                missing.try_into().unwrap_or(u32::MAX),
                now,
            );
        }
        self.lockout.ends_at = self.lockout.ends_at.max(other.lockout.ends_at);
    }
}
