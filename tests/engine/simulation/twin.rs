//! A real limiter and its model, given the same operations. The model never evicts.

use std::collections::HashMap;

use ringlimit::{Decision, Denial, Policy, RateLimiter, Reservation, check_all};

use super::account::{Account, Precision};
use crate::support::millis;

/// Eviction trails the requests by this much.
pub const TRAIL_MILLIS: u64 = 1_000;

pub struct Twin {
    real: RateLimiter,
    policy: Policy,
    /// `None` for an exemption.
    overrides: HashMap<u32, Option<Policy>>,
    accounts: HashMap<u32, Account>,
    last_charge: u64,
    /// Allowed, denied and shadow-denied.
    counts: [u64; 3],
}

pub struct Held {
    pub reservation: Reservation,
    key: u32,
    charge: u64,
}

impl Twin {
    pub fn new(policy: Policy) -> Self {
        Self {
            real: RateLimiter::with_policy(policy.clone()),
            policy,
            overrides: HashMap::new(),
            accounts: HashMap::new(),
            last_charge: 0,
            counts: [0; 3],
        }
    }

    pub fn policy_of(&self, key: u32) -> &Policy {
        (self.overrides.get(&key).and_then(Option::as_ref)).unwrap_or(&self.policy)
    }

    pub fn evictions(&self) -> u64 {
        self.real.stats().evictions
    }

    pub fn check(&mut self, key: u32, now: u64, cost: u32) -> Decision {
        let decision = self.real.at(millis(now)).check_n(key, cost);
        self.follow(decision, key, now, cost);
        decision
    }

    pub fn check_many(&mut self, keys: &[u32], now: u64) {
        let decisions = self.real.at(millis(now)).check_many(keys);
        assert_eq!(decisions.len(), keys.len());
        for (&key, decision) in keys.iter().zip(decisions) {
            self.follow(decision, key, now, 1);
        }
    }

    pub fn peek(&mut self, key: u32, now: u64) {
        let denial = self.denial(key, now, 1);
        self.verify(self.real.at(millis(now)).peek(key), key, now, 1, denial);
    }

    pub fn reserve(&mut self, key: u32, now: u64, cost: u32) -> Option<Held> {
        let result = self.real.at(millis(now)).reserve(key, cost);
        let decision = (result.as_ref()).map_or_else(|denied| *denied, Reservation::decision);
        assert_eq!(result.is_ok(), decision.is_allowed());
        self.follow(decision, key, now, cost);
        result.ok().map(|reservation| Held {
            reservation,
            key,
            charge: self.last_charge,
        })
    }

    pub fn refund(&mut self, held: Held, now: u64, units: u32) {
        let at = self.real.at(millis(now));
        let returned = at.refund(held.reservation, units).unwrap();
        let remaining = at.peek(held.key).remaining();
        let account = self.account(held.key);
        if returned == 0 && account.may_be_evicted(held.charge) {
            return self.reset(held.key, now);
        }
        let (expected, slack) = account.refund(held.charge, now, units);
        assert!(
            returned.abs_diff(expected) <= slack,
            "{returned} of {units} came back at {now}, not {expected}\nmodel: {account:?}"
        );
        if slack != 0 {
            assert!(remaining.abs_diff(account.remaining(now)) <= slack);
            self.reset(held.key, now);
        }
        self.peek(held.key, now);
    }

    pub fn reset(&mut self, key: u32, now: u64) {
        let had_state = self.real.reset(key);
        assert!(had_state || self.account(key).is_whole(now));
        self.accounts.remove(&key);
    }

    /// With no time, each key changes over as of its own newest request.
    pub fn update(&mut self, policy: Policy, now: Option<u64>) {
        match now {
            Some(now) => self.real.at(millis(now)).update(policy.clone()).unwrap(),
            None => self.real.update(policy.clone()),
        }
        if policy != self.policy {
            self.policy = policy;
            let mut keys: Vec<u32> = self.accounts.keys().copied().collect();
            keys.retain(|key| !self.overrides.contains_key(key));
            for key in keys {
                self.hand_over(key, now.unwrap_or(0));
            }
        }
    }

    pub fn replace(&mut self, policy: Policy) {
        self.real.replace(policy.clone());
        self.policy = policy;
        self.accounts.clear();
    }

    pub fn set_override(&mut self, key: u32, policy: Policy, now: u64) {
        let at = self.real.at(millis(now));
        at.set_override(key, policy.clone()).unwrap();
        if self.overrides.insert(key, Some(policy.clone())) != Some(Some(policy)) {
            self.hand_over(key, now);
        }
    }

    pub fn exempt(&mut self, key: u32) {
        self.real.exempt(key);
        self.overrides.insert(key, None);
        self.accounts.remove(&key);
    }

    pub fn clear_override(&mut self, key: u32, now: u64) {
        self.real.at(millis(now)).clear_override(key).unwrap();
        match self.overrides.remove(&key) {
            Some(Some(_)) => self.hand_over(key, now),
            Some(None) => drop(self.accounts.insert(key, Account::new(self.policy.clone()))),
            None => {}
        }
    }

    pub fn sweep(&mut self, now: u64) {
        let before = self.real.len();
        let evicted = self.real.at(millis(now)).sweep();
        let left = self.real.len();
        assert_eq!(before - evicted, left);

        let horizon = now.saturating_sub(TRAIL_MILLIS);
        let accounts = || self.accounts.values();
        let live = accounts().filter(|a| !a.is_whole(horizon)).count();
        let recent = accounts().filter(|a| !a.is_whole(horizon) || a.newest > horizon);
        let at_most = recent.count() + self.overrides.len();
        assert!(
            (live..=at_most).contains(&left),
            "a sweep at {now} left {left} keys, not {live} to {at_most}"
        );
    }

    pub fn verify_statistics(&self) {
        let stats = self.real.stats();
        let counts = [stats.allowed, stats.denied, stats.shadow_denied];
        assert_eq!(counts, self.counts);
        assert_eq!(stats.live_keys, self.real.len());
        assert_eq!(self.real.policy(), self.policy);
    }

    /// One request for several `(twin, key, cost)`, whose costs add up to at most `u32::MAX`.
    pub fn check_all(twins: &mut [Self], parts: &[(usize, u32, u32)], now: u64) {
        let handles: Vec<_> = twins.iter().map(|twin| twin.real.clone()).collect();
        let charges: Vec<_> = (parts.iter())
            .map(|(twin, key, cost)| handles[*twin].at(millis(now)).charge(key, *cost))
            .collect();
        let group = check_all(&charges);

        let mut totals = HashMap::new();
        for &(twin, key, cost) in parts {
            *totals.entry((twin, key)).or_insert(0) += cost;
        }
        let denials: Vec<_> = (parts.iter())
            .map(|&(twin, key, _)| twins[twin].denial(key, now, totals[&(twin, key)]))
            .collect();
        let is_enforced =
            |index: usize| !twins[parts[index].0].policy_of(parts[index].1).is_shadow();
        let broken: Vec<_> = (0..parts.len())
            .filter(|&index| denials[index].is_some() && is_enforced(index))
            .collect();
        assert_eq!(group.is_allowed(), broken.is_empty());
        assert!(group.violations().map(|v| v.index).eq(broken.clone()));
        let waits = broken.iter().map(|&i| group.decisions()[i].retry_after());
        let waits: Option<Vec<_>> = waits.collect();
        assert_eq!(group.retry_after(), waits.and_then(|w| w.into_iter().max()));

        if broken.is_empty() {
            for (&(twin, key), &cost) in &totals {
                twins[twin].spend(key, now, cost);
            }
        }
        for ((&(twin, key, _), denial), &decision) in
            parts.iter().zip(denials).zip(group.decisions())
        {
            twins[twin].verify(decision, key, now, totals[&(twin, key)], denial);
            if broken.is_empty() || denial.is_some() {
                twins[twin].count(key, denial);
            }
        }
    }

    /// Takes the model through a request that the real limiter has decided.
    fn follow(&mut self, decision: Decision, key: u32, now: u64, cost: u32) {
        let denial = self.spend(key, now, cost);
        self.verify(decision, key, now, cost, denial);
        self.count(key, denial);
    }

    fn spend(&mut self, key: u32, now: u64, cost: u32) -> Option<Denial> {
        self.last_charge += 1;
        let (denial, id) = (self.denial(key, now, cost), self.last_charge);
        if denial.is_none() && cost != 0 && !self.is_exempt(key) {
            self.account(key).charge(id, now, cost);
        }
        denial
    }

    fn denial(&mut self, key: u32, now: u64, cost: u32) -> Option<Denial> {
        let denial = self.account(key).denial(now, cost);
        denial.filter(|_| !self.is_exempt(key))
    }

    fn verify(
        &mut self,
        decision: Decision,
        key: u32,
        now: u64,
        cost: u32,
        denial: Option<Denial>,
    ) {
        if self.is_exempt(key) {
            assert!(decision.is_exempt() && !decision.would_deny());
        } else {
            self.account(key).verify(decision, now, cost, denial);
        }
    }

    fn count(&mut self, key: u32, denial: Option<Denial>) {
        let is_shadow = self.policy_of(key).is_shadow();
        self.counts[denial.map_or(0, |_| 1 + usize::from(is_shadow))] += 1;
    }

    fn hand_over(&mut self, key: u32, now: u64) {
        let policy = self.policy_of(key).clone();
        if self.account(key).hand_over(&policy, now) == Precision::Rounded {
            self.real.reset(key);
            self.accounts.remove(&key);
        }
    }

    fn is_exempt(&self, key: u32) -> bool {
        self.overrides.get(&key) == Some(&None)
    }

    fn account(&mut self, key: u32) -> &mut Account {
        let policy = self.policy_of(key).clone();
        (self.accounts.entry(key)).or_insert_with(|| Account::new(policy))
    }
}
