//! The limits that `--limit` gives.

use std::time::Duration;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use ringlimit::{Error, Policy, Rate, StrategyKind};

/// The limits to compare. There is at least one, and they share a strategy.
pub struct Limits {
    pub policies: Vec<Policy>,
    /// The policies' windows, each once.
    pub windows: Vec<Window>,
    /// Set if a bucket's size does not follow its limit.
    pub burst: Option<u32>,
}

impl Limits {
    pub fn new(
        strategy: &StrategyKind,
        texts: &[String],
        burst: Option<u32>,
    ) -> Result<Self, Error> {
        let (mut policies, mut windows) = (Vec::new(), Vec::new());
        for text in texts {
            let policy = Policy::parse(strategy.name(), text)?;
            if !windows.contains(&Window::of(&policy)) {
                windows.push(Window::of(&policy));
            }
            policies.push(burst.into_iter().try_fold(policy, Policy::with_burst)?);
        }
        Ok(Self {
            policies,
            windows,
            burst,
        })
    }

    pub fn strategy(&self) -> &StrategyKind {
        self.policies[0].strategy()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub millis: u64,
    /// The number of calendar months in UTC, if the window is in months.
    pub months: Option<u64>,
}

impl Window {
    pub fn of(policy: &Policy) -> Self {
        Self {
            millis: policy.window_millis(),
            months: policy.months(),
        }
    }

    /// Such as "10s".
    pub fn name(&self) -> String {
        self.months
            .map_or_else(|| span_name(self.millis), |months| format!("{months}mo"))
    }

    /// The end of the fixed window that holds a time.
    pub fn end_after(&self, millis: u64) -> u64 {
        let Some(months) = self.months.map(|months| months as i64) else {
            return (millis / self.millis + 1) * self.millis;
        };
        let end = || {
            let [epoch, day] = [0, millis as i64].map(|millis| {
                Some(
                    Timestamp::from_millisecond(millis)
                        .ok()?
                        .to_zoned_datetime(TimeZone::UTC),
                )
            });
            let month = i64::from(day.as_ref()?.year() - 1970) * 12 + i64::from(day?.month() - 1);
            Some(
                epoch?
                    .checked_add(((month / months + 1) * months).months())
                    .ok()?
                    .timestamp()
                    .as_millisecond() as u64,
            )
        };
        end().unwrap_or(u64::MAX)
    }
}

/// A length of time as a limit spells it.
pub fn span_name(millis: u64) -> String {
    let window = Duration::from_millis(millis);
    Rate { limit: 0, window }.to_string().replace("0/", "")
}
