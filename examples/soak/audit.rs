//! The rule that no window ever held more than its limit.
//!
//! A racing request may be decided at a later time than its own, so each is known only to lie in
//! a span. The audit adds up those that lie wholly within some stretch of time, which can never
//! accuse a correct limiter. It uses nothing that the limiter reports but its verdicts.

use ringlimit::{Policy, StrategyKind};

/// The longest stretch that is examined, in windows. Older requests are forgotten.
const REACH: u64 = 3;

/// Units that were admitted and not refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Admission {
    pub key: u64,
    /// Changes whenever the key's usage is forgotten on purpose.
    pub life: u64,
    pub earliest: u64,
    pub latest: u64,
    pub units: u32,
    /// Tokens that a refund put into a bucket in this span, which it may then admit again.
    pub credit: u32,
}

impl Admission {
    /// A credit must outlast every admission that it could explain.
    fn kept_from(&self) -> u64 {
        if self.credit == 0 {
            self.earliest
        } else {
            self.latest
        }
    }
}

#[derive(Default)]
pub struct Audit {
    recent: Vec<Admission>,
    pub admissions: u64,
    /// How often a stretch held exactly what it may. One more unit there would have been caught.
    pub full_stretches: u64,
}

impl Audit {
    pub fn record(&mut self, admissions: Vec<Admission>) {
        self.admissions += admissions.len() as u64;
        self.recent.extend(admissions);
    }

    /// Checks all that is recorded against the most generous policy that the keys ever had.
    pub fn check(&mut self, policy: &Policy, now: u64) -> Result<(), String> {
        let reach = REACH * policy.window_millis();
        self.recent.sort_unstable();
        for (index, first) in self.recent.iter().enumerate() {
            let stretch = self.recent[index..].iter().take_while(|next| {
                (next.key, next.life) == (first.key, first.life)
                    && next.earliest < first.earliest + reach
            });
            let (start, mut end, mut units) = (first.earliest, 0, 0);
            for next in stretch {
                (end, units) = (next.latest.max(end), units + u64::from(next.units));
                let allowed = allowance(policy, start, end);
                self.full_stretches += u64::from(units == allowed);
                if units > allowed && units > allowed + self.credit(first.key, start, end) {
                    return Err(format!(
                        "key {} was admitted {units} units from {start} to {end} ms, \
                         where {policy} allows {allowed}",
                        first.key
                    ));
                }
            }
        }
        self.recent
            .retain(|admission| admission.kept_from() + reach > now);
        Ok(())
    }

    /// All that may have been credited to a key from `start` to `end`.
    fn credit(&self, key: u64, start: u64, end: u64) -> u64 {
        let first = self.recent.partition_point(|entry| entry.key < key);
        (self.recent[first..]
            .iter()
            .take_while(|entry| entry.key == key))
        .filter(|entry| entry.earliest <= end && entry.latest >= start)
        .map(|entry| u64::from(entry.credit))
        .sum()
    }
}

/// The most that a policy admits from `start` to `end`, both included.
fn allowance(policy: &Policy, start: u64, end: u64) -> u64 {
    let (limit, window) = (u64::from(policy.limit()), policy.window_millis());
    match policy.strategy() {
        StrategyKind::SlidingWindow => limit * ((end - start) / window + 1),
        StrategyKind::TokenBucket => u64::from(policy.burst()) + limit * (end - start) / window,
        // The weighted window is never more generous than a fixed one.
        _ => limit * (end / window - start / window + 1),
    }
}
