//! A strategy written outside the crate: the weighted two-window estimate.
//!
//! It counts per fixed window, and takes the previous window's requests to have been spread
//! evenly, so that they stop counting little by little. That approximates a sliding window with
//! two counters for each key.
//!
//! Run it with `cargo run --example weighted_window`.

use ringlimit::{Error, Policy, Registry, Strategy, Verdict};

/// Registered as `weighted-window`.
pub struct WeightedWindow;

/// The units admitted in the window that begins at `start`, and in the one before it.
#[derive(Clone, Copy)]
pub struct Counts {
    start: u64,
    previous: u32,
    current: u32,
}

impl Counts {
    /// The counts as seen from the window that holds `now`.
    fn at(state: Option<&Self>, window: u64, now: u64) -> Self {
        let start = now - now % window;
        let (previous, current) = match state {
            Some(counts) if counts.start == start => (counts.previous, counts.current),
            Some(counts) if counts.start + window == start => (counts.current, 0),
            _ => (0, 0),
        };
        Self {
            start,
            previous,
            current,
        }
    }

    /// The units that count at `now`, rounded up.
    fn estimate(self, window: u64, now: u64) -> u64 {
        let overlap = self.start + window - now;
        let weighted = (u128::from(self.previous) * u128::from(overlap)).div_ceil(window.into());
        weighted as u64 + u64::from(self.current)
    }

    /// When the estimate, now above `target`, has fallen to it.
    fn falls_to(self, target: u32, window: u64) -> u64 {
        let (fading, room, gone_at) = match target.checked_sub(self.current) {
            Some(room) => (self.previous, room, self.start + window),
            None => (self.current, target, self.start + 2 * window),
        };
        gone_at - (u128::from(room) * u128::from(window) / u128::from(fading)) as u64
    }
}

impl Strategy for WeightedWindow {
    type State = Counts;

    fn decide(
        &self,
        policy: &Policy,
        state: Option<&Counts>,
        now: u64,
        cost: u32,
    ) -> Verdict<Counts> {
        let (limit, window) = (policy.limit(), policy.window_millis());
        let mut counts = Counts::at(state, window, now);
        let remaining = u64::from(limit).saturating_sub(counts.estimate(window, now)) as u32;
        if cost > limit {
            Verdict::Never { remaining }
        } else if cost > remaining {
            Verdict::Deny {
                remaining,
                retry_at: counts.falls_to(limit - cost, window),
            }
        } else {
            counts.current += cost;
            Verdict::Allow {
                remaining: remaining - cost,
                state: counts,
            }
        }
    }

    fn expires_at(&self, policy: &Policy, counts: &Counts) -> u64 {
        let windows = u64::from(counts.previous != 0).max(2 * u64::from(counts.current != 0));
        counts.start + windows * policy.window_millis()
    }

    /// Optional. The counts hold under another limit, but mean nothing in other windows.
    fn carry_over(&self, old: &Policy, new: &Policy, counts: &Counts, _: u64) -> Option<Counts> {
        (old.window() == new.window()).then_some(*counts)
    }

    /// Optional. Units come back for as long as the window that was charged lasts.
    fn refund(
        &self,
        policy: &Policy,
        counts: &Counts,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Option<(Counts, u32)> {
        let window = policy.window_millis();
        let mut counts = *counts;
        let is_current = charged_at / window == now / window;
        let returned = if is_current { units } else { 0 }.min(counts.current);
        counts.current -= returned;
        Some((counts, returned))
    }
}

/// Spends a quota, then shows it coming back over the next window.
pub fn main() -> Result<(), Error> {
    let registry = Registry::new();
    registry.register_strategy("weighted-window", WeightedWindow)?;
    registry.add_resource("search", "weighted-window", "10/1m")?;

    for second in [0, 60, 75, 90, 180] {
        let passed = (0..20).filter(|_| registry.is_allowed("search", second));
        println!("at {second:>3} s, {} of 20 requests pass", passed.count());
    }
    Ok(())
}
