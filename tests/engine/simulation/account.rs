//! The model of one key: a queue of what it was charged, written from the rules of decision.
//!
//! Amounts are in parts of `1 / window` of a unit, so a bucket refills `limit` of them each
//! millisecond and nothing is rounded.

use std::collections::VecDeque;
use std::time::Duration;

use ringlimit::{Decision, Denial, Policy, StrategyKind};

/// The debt that an update is documented to carry in full, and the same into a bucket that fills
/// in under 100 ms.
const MAX_CARRIED: u128 = 1 << 52;
const MAX_CARRIED_IF_FAST: u128 = 1 << 40;

#[derive(Clone, Debug)]
struct Charge {
    id: u64,
    at: u64,
    amount: u128,
}

#[derive(Clone, Debug)]
pub struct Account {
    pub policy: Policy,
    /// The time of the newest admitted request or change of policy.
    pub newest: u64,
    charges: VecDeque<Charge>,
    /// What a bucket owed at `newest`.
    debt: u128,
    /// Whether an update left a debt that lies between two that the policy can tell apart.
    is_rounded: bool,
    /// The newest charge since which a bucket has been full.
    last_before_full: u64,
}

/// How closely the rules fix a result. An update rounds a bucket's debt up, which no decision
/// can show until a second update or a refund works on the rounded amount.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Exact,
    Rounded,
}

impl Account {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            newest: 0,
            charges: VecDeque::new(),
            debt: 0,
            is_rounded: false,
            last_before_full: 0,
        }
    }

    pub fn denial(&self, now: u64, cost: u32) -> Option<Denial> {
        if cost > self.capacity() {
            Some(Denial::NeverFits)
        } else {
            (cost > self.remaining(now)).then_some(Denial::OverLimit)
        }
    }

    pub fn remaining(&self, now: u64) -> u32 {
        let free = self.amount(self.capacity()).saturating_sub(self.used(now));
        (free / self.amount(1)) as u32
    }

    pub fn is_whole(&self, now: u64) -> bool {
        self.used(now) == 0
    }

    pub fn charge(&mut self, id: u64, now: u64, cost: u32) {
        let amount = self.amount(cost);
        self.advance(now);
        self.debt += amount;
        self.charges.push_back(Charge {
            id,
            at: self.newest,
            amount,
        });
    }

    /// Whether the key may have been evicted since a charge, which only a bucket's refund can show.
    pub fn may_be_evicted(&self, id: u64) -> bool {
        self.is_bucket() && id <= self.last_before_full
    }

    /// Gives the whole units returned, and by how many rounding may have moved that.
    pub fn refund(&mut self, id: u64, now: u64, units: u32) -> (u32, u32) {
        let Some(index) = self.charges.iter().position(|charge| charge.id == id) else {
            return (0, 0);
        };
        let charge = &self.charges[index];
        let slack = u32::from(self.is_bucket() && self.is_rounded);
        let returned = (self.amount(units))
            .min(self.left_of(charge, now))
            .min(self.used(now));
        self.charges[index].amount -= returned;
        self.debt = self.debt.saturating_sub(returned);
        ((returned / self.amount(1)) as u32, slack)
    }

    /// Puts the key under `policy` as of `now`.
    pub fn hand_over(&mut self, policy: &Policy, now: u64) -> Precision {
        if policy.strategy() != self.policy.strategy() {
            *self = Self::new(policy.clone());
            return Precision::Exact;
        }
        self.advance(now);
        let (old, new) = (self.amount(1), u128::from(policy.window_millis()));
        let keeps_times = *policy.strategy() == StrategyKind::SlidingWindow;
        self.charges = (self.charges.iter())
            .map(|charge| Charge {
                at: if keeps_times { charge.at } else { self.newest },
                amount: (self.left_of(charge, self.newest) * new).div_ceil(old),
                ..*charge
            })
            .collect();
        let (was_rounded, scaled) = (self.is_rounded, self.debt * new);
        let finest = gcd(policy.limit().max(1).into(), new);
        self.is_rounded = !scaled.is_multiple_of(old * finest);
        self.debt = scaled.div_ceil(old);
        self.policy = policy.clone();
        self.advance(now);
        let is_fast = self.amount(policy.burst()) < 100 * u128::from(policy.limit());
        let is_capped = self.debt > MAX_CARRIED || (is_fast && self.debt > MAX_CARRIED_IF_FAST);
        if self.is_bucket() && (was_rounded || is_capped) {
            Precision::Rounded
        } else {
            Precision::Exact
        }
    }

    /// Holds a decision against this account as it stands after the request.
    #[track_caller]
    pub fn verify(&self, decision: Decision, now: u64, cost: u32, denial: Option<Denial>) {
        let (policy, remaining) = (&self.policy, self.remaining(now));
        let holds = |is_right: bool, what: &str| {
            assert!(
                is_right,
                "wrong {what} for cost {cost} at {now}: {decision:?}\nmodel: {self:?}"
            );
        };
        // Quota only grows with time, so a wait is right if it is enough and one less is not.
        let is_shortest = |wait: Duration, is_enough: &dyn Fn(u64) -> bool| {
            let end = now + wait.as_millis() as u64;
            is_enough(end) && (end == now || !is_enough(end - 1))
        };
        let over_limit = denial == Some(Denial::OverLimit);
        let wanted = if over_limit {
            cost.into()
        } else {
            u64::from(remaining) + 1
        };
        let has_refilled = |at| u64::from(self.remaining(at)) >= wanted || self.is_whole(at);
        let (refill, reset) = (decision.refill_after(), decision.reset_after());
        let retry = (over_limit && !policy.is_shadow()).then_some(refill);

        holds(decision.denial() == denial, "denial");
        let is_allowed = denial.is_none() || policy.is_shadow();
        holds(decision.is_allowed() == is_allowed, "verdict");
        holds(decision.remaining() == remaining, "remaining");
        holds(is_shortest(refill, &has_refilled), "refill_after");
        holds(decision.retry_after() == retry, "retry_after");
        holds(is_shortest(reset, &|at| self.is_whole(at)), "reset_after");
        let terms = (decision.limit(), decision.window(), decision.is_shadow());
        let expected = (policy.limit(), policy.window(), policy.is_shadow());
        holds(terms == expected, "terms");
        holds(!decision.is_exempt() && !decision.is_degraded(), "flags");
    }

    /// Moves on to `now`, and forgets for good what has expired by then.
    fn advance(&mut self, now: u64) {
        self.debt = self.used(now);
        self.is_rounded &= self.debt != 0;
        if let Some(last) = self.charges.back().filter(|_| self.debt == 0) {
            self.last_before_full = last.id;
        }
        self.newest = self.newest.max(now);
        while (self.charges.front()).is_some_and(|charge| self.left_of(charge, now) == 0) {
            self.charges.pop_front();
        }
    }

    fn used(&self, now: u64) -> u128 {
        if self.is_bucket() {
            self.after_refill(self.debt, self.newest, now)
        } else {
            (self.charges.iter()).map(|c| self.left_of(c, now)).sum()
        }
    }

    fn left_of(&self, charge: &Charge, now: u64) -> u128 {
        let (now, window) = (now.max(self.newest), self.policy.window_millis());
        match self.policy.strategy() {
            StrategyKind::SlidingWindow if now < charge.at + window => charge.amount,
            StrategyKind::FixedWindow if now / window == charge.at / window => charge.amount,
            StrategyKind::TokenBucket => charge.amount,
            _ => 0,
        }
    }

    /// Debt carried into a limit of 0 still runs out, at one token a window.
    fn after_refill(&self, debt: u128, since: u64, now: u64) -> u128 {
        let rate = u128::from(self.policy.limit().max(1));
        debt.saturating_sub(u128::from(now.saturating_sub(since)) * rate)
    }

    fn capacity(&self) -> u32 {
        match self.policy.limit() {
            0 => 0,
            _ => self.policy.burst(),
        }
    }

    fn amount(&self, units: u32) -> u128 {
        u128::from(units) * u128::from(self.policy.window_millis())
    }

    fn is_bucket(&self) -> bool {
        *self.policy.strategy() == StrategyKind::TokenBucket
    }
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
