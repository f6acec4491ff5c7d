//! Requests under plans that change at random, each compared with the plain model of its key.

use ringlimit::{ManualClock, Plan, Policy, Rate, RateLimiter, check_all};

use super::account::Account;
use super::dice::{Dice, Scale};
use super::for_seeds;
use crate::support::millis;

/// A policy with the strategy and the window of `base`.
fn like(base: &Policy, dice: &mut Dice, scale: Scale) -> Policy {
    let (other, window) = (dice.policy(base.strategy().clone(), scale), base.window());
    let limit = other.limit().max(1);
    let policy = Policy::new(base.strategy().clone(), Rate { limit, window }).unwrap();
    (policy.clone().with_burst(other.burst())).unwrap_or(policy)
}

#[test]
fn plans_match_the_model_through_updates_and_eviction() {
    let evictions = for_seeds(120, |rng| {
        let mut dice = Dice(rng);
        let scale = *dice
            .0
            .choice(&[Scale::TINY, Scale::EVERYDAY, Scale(1 << 20, 1 << 30)])
            .unwrap();
        let strategy = dice.strategy();
        let mut base = like(&dice.policy(strategy, scale), &mut dice, scale);
        let clock = ManualClock::new();
        let limiter = RateLimiter::builder(base.clone())
            .clock(clock.clone())
            .build()
            .unwrap();
        let mut plans: Vec<Plan> = (0..3)
            .map(|_| limiter.plan(like(&base, &mut dice, scale)).unwrap())
            .collect();
        // Updates go among the plans' policies, so that none is slower than eviction has allowed for.
        plans.push(limiter.plan(base.clone()).unwrap());
        let mut accounts = vec![Account::new(base.clone()); 4];
        for step in 0..300 {
            let (key, plan) = (dice.0.usize(..4), &plans[dice.0.usize(..4)]);
            clock.advance(millis(dice.pause(plan.policy())));
            let (now, cost) = (clock.now().as_millis() as u64, dice.cost(plan.policy()));
            let (policy, decision) = match dice.0.u8(..20) {
                0 => {
                    base = plan.policy().clone();
                    limiter.update(base.clone());
                    continue;
                }
                1 => {
                    limiter.sweep();
                    continue;
                }
                2..6 => (&base, limiter.check_n(key, cost)),
                6..9 => (
                    plan.policy(),
                    check_all(&[plan.charge(&key, cost)]).decisions()[0],
                ),
                _ => (plan.policy(), plan.check_n(key, cost)),
            };
            let account = &mut accounts[key];
            account.policy = policy.clone();
            let denial = account.denial(now, cost);
            if denial.is_none() && cost != 0 {
                account.charge(step, now, cost);
            }
            account.verify(decision, now, cost, denial);
        }
        limiter.stats().evictions
    });
    assert!(evictions > 100, "{evictions}");
}
