//! Random policies, costs and times that favour the edges of their ranges.

use fastrand::Rng;
use ringlimit::{Policy, Rate, StrategyKind};

use crate::support::{LAST_SECOND, millis};

pub const LAST_MILLI: u64 = LAST_SECOND * 1_000;
const MAX_WINDOW_MILLIS: u64 = 1_000_000_000_000;
const MAX_UNIT_MILLIS: u64 = 1 << 60;

/// The largest limit and window, in milliseconds, to draw.
#[derive(Clone, Copy)]
pub struct Scale(pub u32, pub u64);

impl Scale {
    pub const TINY: Self = Self(6, 12);
    pub const EVERYDAY: Self = Self(300, 60_000);
    pub const FULL: Self = Self(u32::MAX, MAX_WINDOW_MILLIS);
}

pub struct Dice(pub Rng);

impl Dice {
    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    /// From 0 to `max`, with every order of magnitude as likely as any other.
    pub fn up_to(&mut self, max: u64) -> u64 {
        let magnitude = max >> self.0.u32(..=max.max(1).ilog2());
        match self.0.u8(..8) {
            0 => max,
            1 => magnitude,
            2 => (magnitude.next_power_of_two() - self.0.u64(..2)).min(max),
            _ => self.0.u64(..=magnitude),
        }
    }

    pub fn strategy(&mut self) -> StrategyKind {
        use StrategyKind::{FixedWindow, SlidingWindow, TokenBucket};
        (self.0.choice([SlidingWindow, FixedWindow, TokenBucket])).unwrap()
    }

    pub fn policy(&mut self, strategy: StrategyKind, Scale(units, window): Scale) -> Policy {
        let mut draw = || self.up_to(units.into()).max(1) as u32;
        let (limit, burst) = (draw(), draw());
        let limit = if self.one_in(40) { 0 } else { limit };
        let has_burst = strategy == StrategyKind::TokenBucket && self.0.bool();
        let longest = match strategy {
            StrategyKind::FixedWindow => window,
            _ if has_burst => window.min(MAX_UNIT_MILLIS / u64::from(limit.max(burst))),
            _ => window.min(MAX_UNIT_MILLIS / u64::from(limit.max(1))),
        };
        let window = millis(self.up_to(longest).max(1));
        let mut policy = Policy::new(strategy, Rate { limit, window }).unwrap();
        if has_burst {
            policy = policy.with_burst(burst).unwrap();
        }
        policy.with_shadow(self.one_in(8))
    }

    pub fn cost(&mut self, policy: &Policy) -> u32 {
        match self.0.u8(..20) {
            0 => 0,
            1 => policy.burst().saturating_add(1),
            2 => self.up_to(u32::MAX.into()) as u32,
            3..10 => self.up_to(policy.burst().into()) as u32,
            _ => 1,
        }
    }

    /// A pause between requests: none, about the policy's pace, or near the end of its window.
    pub fn pause(&mut self, policy: &Policy) -> u64 {
        let window = policy.window_millis();
        match self.0.u8(..40) {
            0 => window - 1 + self.0.u64(..3),
            1..5 => self.up_to(window),
            5..20 => self.up_to(window.div_ceil(policy.limit().max(1).into())),
            20..24 => 1,
            _ => 0,
        }
    }
}
