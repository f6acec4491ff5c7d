//! Seeded runs of random operations, each compared with a plain model.
//!
//! A failure prints its seed. `RINGLIMIT_EFFORT=100` runs a hundred times as many seeds.

mod account;
mod dice;
mod plans;
mod twin;

use std::env;
use std::panic;

use fastrand::Rng;
use ringlimit::{Policy, StrategyKind};

use self::dice::{Dice, LAST_MILLI, Scale};
use self::twin::{Held, TRAIL_MILLIS, Twin};

#[derive(Clone, Copy)]
struct Scenario {
    scale: Scale,
    keys: u32,
    steps: usize,
    /// With eviction, input is at most a second late. Without, it is late by any amount.
    evicts: bool,
}

struct Run {
    scenario: Scenario,
    dice: Dice,
    twins: [Twin; 2],
    held: [Vec<Held>; 2],
    clock: u64,
    /// The latest change of policy. Whether a key with no usage remembers it is left open.
    changed_at: u64,
}

impl Run {
    fn new(scenario: Scenario, mut dice: Dice) -> Self {
        let twins = [(); 2].map(|()| {
            let strategy = dice.strategy();
            Twin::new(dice.policy(strategy, scenario.scale))
        });
        let clock = match dice.0.u8(..4) {
            0 => 0,
            1 => LAST_MILLI - dice.up_to(scenario.scale.1),
            _ => dice.up_to(LAST_MILLI),
        };
        Self {
            scenario,
            dice,
            twins,
            held: [vec![], vec![]],
            clock,
            changed_at: 0,
        }
    }

    fn step(&mut self) {
        let (index, key) = (usize::from(self.dice.one_in(4)), self.key());
        let policy = self.twins[index].policy_of(key).clone();
        let (now, cost) = (self.time(&policy), self.dice.cost(&policy));
        let (twin, held) = (&mut self.twins[index], &mut self.held[index]);
        match self.dice.0.u8(..100) {
            0..6 => twin.peek(key, now),
            6..18 => held.extend(twin.reserve(key, now, cost)),
            18..28 if !held.is_empty() => {
                let age = self.dice.up_to(held.len() as u64 - 1) as usize;
                let held = held.remove(held.len() - 1 - age);
                let units = self.dice.up_to(held.reservation.cost().into()) as u32;
                twin.refund(held, now, units);
            }
            28..36 => self.check_all(now),
            36..39 => {
                let keys: Vec<_> = (0..self.dice.up_to(70)).map(|_| self.key()).collect();
                self.twins[index].check_many(&keys, now);
            }
            39..44 => self.administer(index, key, &policy, now),
            _ => {
                let wait = twin.check(key, now, cost).refill_after().as_millis() as u64;
                if self.dice.one_in(10) {
                    let deadline = (now + wait).saturating_sub(self.dice.0.u64(..2));
                    self.clock = deadline.clamp(self.clock, LAST_MILLI);
                    let _ = twin.check(key, self.clock, cost);
                }
            }
        }
    }

    fn administer(&mut self, index: usize, key: u32, present: &Policy, now: u64) {
        let policy = match self.dice.0.u8(..10) {
            0 => present.clone(),
            1 => present.clone().with_shadow(!present.is_shadow()),
            2 => {
                let strategy = self.dice.strategy();
                self.dice.policy(strategy, self.scenario.scale)
            }
            _ => (self.dice).policy(present.strategy().clone(), self.scenario.scale),
        };
        let twin = &mut self.twins[index];
        match self.dice.0.u8(..20) {
            0 => return twin.replace(policy),
            1 => return twin.exempt(key),
            2..4 => return twin.reset(key, self.clock),
            4..7 if self.scenario.evicts => return twin.sweep(now),
            4..7 => return twin.update(policy, None),
            7..10 => twin.set_override(key, policy, now),
            10..14 => twin.clear_override(key, now),
            _ => twin.update(policy, Some(now)),
        }
        self.changed_at = now;
    }

    fn check_all(&mut self, now: u64) {
        let count = self.dice.0.u32(1..=6);
        let part = |_| {
            let (index, key) = (self.dice.0.usize(..2), self.key());
            let cost = self.dice.cost(self.twins[index].policy_of(key));
            (index, key, cost.min(u32::MAX / count))
        };
        let parts: Vec<_> = (0..count).map(part).collect();
        Twin::check_all(&mut self.twins, &parts, now);
    }

    fn key(&mut self) -> u32 {
        self.dice.up_to(u64::from(self.scenario.keys) - 1) as u32
    }

    fn time(&mut self, policy: &Policy) -> u64 {
        let pause = if self.dice.one_in(300) {
            self.dice.up_to(LAST_MILLI / 16)
        } else {
            self.dice.pause(policy)
        };
        self.clock = (self.clock + pause).min(LAST_MILLI);
        let lateness = match (self.dice.one_in(5), self.scenario.evicts) {
            (false, _) => 0,
            (true, true) => self.dice.up_to(TRAIL_MILLIS),
            (true, false) if self.dice.one_in(4) => self.dice.up_to(self.clock),
            (true, false) => self.dice.up_to(2 * policy.window_millis()),
        };
        self.clock.saturating_sub(lateness).max(self.changed_at)
    }
}

/// Runs `case` once for each seed, and adds up what it returns.
pub fn for_seeds(seeds: u64, case: impl Fn(Rng) -> u64 + panic::RefUnwindSafe) -> u64 {
    let effort = env::var("RINGLIMIT_EFFORT").map_or(1, |text| text.parse().unwrap());
    let run = |seed| {
        let outcome = panic::catch_unwind(|| case(Rng::with_seed(seed)));
        outcome.unwrap_or_else(|_| panic!("seed {seed} failed"))
    };
    (0..seeds * effort).map(run).sum()
}

/// Gives the number of keys evicted.
fn simulate(seeds: u64, scenario: Scenario) -> u64 {
    for_seeds(seeds, |rng| {
        let mut run = Run::new(scenario, Dice(rng));
        (0..scenario.steps).for_each(|_| run.step());
        run.twins.iter().for_each(Twin::verify_statistics);
        run.twins.iter().map(Twin::evictions).sum()
    })
}

fn few_keys(scale: Scale) -> Scenario {
    Scenario {
        scale,
        keys: 3,
        steps: 250,
        evicts: false,
    }
}

fn many_keys(scale: Scale) -> Scenario {
    Scenario {
        scale,
        keys: 500,
        steps: 2_500,
        evicts: true,
    }
}

#[test]
fn every_operation_matches_the_model_under_tiny_policies() {
    simulate(150, few_keys(Scale::TINY));
}

#[test]
fn every_operation_matches_the_model_under_everyday_policies() {
    simulate(150, few_keys(Scale::EVERYDAY));
}

#[test]
fn every_operation_matches_the_model_over_the_whole_range() {
    simulate(400, few_keys(Scale::FULL));
}

#[test]
fn eviction_changes_no_decision_for_input_up_to_a_second_late() {
    for scale in [Scale::TINY, Scale::EVERYDAY, Scale::FULL] {
        assert!(simulate(5, many_keys(scale)) > 500);
    }
}

#[test]
fn a_log_matches_the_model_as_its_ring_grows_wraps_and_shrinks() {
    let denials = for_seeds(25, |rng| {
        let mut dice = Dice(rng);
        let scale = if dice.0.bool() {
            Scale::FULL
        } else {
            Scale::EVERYDAY
        };
        let policy = dice.policy(StrategyKind::SlidingWindow, scale);
        let (limit, window) = (u64::from(policy.limit()), policy.window_millis());
        let (mut twin, mut now, mut denials) = (Twin::new(policy), 0, 0);
        for _phase in 0..8 {
            let entries = dice.up_to(200).max(1);
            let max_cost = dice.up_to(3 * limit / entries).clamp(1, u32::MAX.into());
            for _ in 0..200 {
                now += dice.0.u64(..=(2 * window).div_ceil(entries));
                let decision = twin.check(0, now, dice.0.u32(1..=max_cost as u32));
                denials += u64::from(decision.would_deny());
            }
        }
        denials
    });
    assert!(denials > 1_000);
}
