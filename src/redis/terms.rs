//! A policy made ready for the script, and the script's report made into an assessment.

use std::time::Duration;

use super::error::Error;
use crate::clock;
use crate::model::decision::PolicyInfo;
use crate::model::id::unique_id;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::{Moment, NANOS_PER_MILLI, Now, When};
use crate::store::state::lockout::LockoutLeft;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::envelope::is_fast_bucket;
use crate::strategies::fixed_window::{CalendarWindow, FixedWindow};
use crate::strategies::sliding_log::{LogSummary, MILLI, SlidingLog};
use crate::strategies::token_bucket::TokenBucket;
use crate::strategies::{Assessment, Demand};

/// The largest integer that Lua holds together with all below it.
const MAX_EXACT: u64 = (1 << 53) - 1;

/// This process's Unix time.
pub(super) fn local_millis() -> u64 {
    clock::now().steady.millis
}

/// A time of this process or of the caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Time {
    pub(super) millis: u64,
    pub(super) is_live: bool,
}

impl Time {
    pub(super) fn given_or_now(at: Option<u64>) -> Self {
        Self {
            millis: at.unwrap_or_else(local_millis),
            is_live: at.is_none(),
        }
    }

    pub(super) fn when(self) -> When {
        if self.is_live {
            When::Live
        } else {
            When::At(self.millis)
        }
    }

    pub(super) fn earlier_by(self, age: Duration) -> Self {
        Self {
            millis: self.millis.saturating_sub(age.as_millis() as u64),
            is_live: self.is_live && age.is_zero(),
        }
    }
}

/// The time at which the script decided.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ServerTime {
    pub(super) millis: u64,
    /// How far into that millisecond.
    pub(super) nanos: u32,
}

impl ServerTime {
    pub(super) fn at(millis: u64) -> Self {
        Self { millis, nanos: 0 }
    }
}

/// A key's usage before the request, as the script found it.
#[derive(Clone, Copy)]
pub(super) struct UsageReport {
    /// How many of the repeated calls that this answers were admitted. Each caller gets a copy with
    /// 0 or 1.
    pub(super) passed: u32,
    /// Tells this usage from any that the key had before a reset. 0 until a reservation needs it.
    pub(super) lineage: u32,
    /// Units that identical calls were charged just before this one, and that `used` leaves out.
    pub(super) earlier: u32,
    /// The usage, in the strategy's own measure. For a refund or a reset, it is how much was taken
    /// away.
    pub(super) used: u64,
    /// The time of the newest charge. For a log that is this request's, if it was charged.
    pub(super) at: u64,
    /// The time of the log entry whose expiry the request waits for.
    pub(super) frees_at: u64,
    /// The milliseconds that are left of the key's lockout.
    pub(super) locked_for: u64,
}

enum ServerAlgorithm {
    Log(SlidingLog),
    Counter(Box<dyn Counter + Send + Sync>),
}

/// The strategies, in the order of the script's numbers for them, by their names in version 1.
pub(super) const STRATEGIES: [&str; 3] = ["log", "fixed", "bucket"];

/// A meter's id, by which a user's value knows it: the window, ten bits for a calendar, and two for
/// the strategy. Ids are in the order of their windows.
pub(super) fn meter_id(strategy: u64, window_millis: u64, calendar: u64) -> u64 {
    window_millis.min((1 << 40) - 1) << 12 | calendar << 2 | strategy
}

pub(super) struct Terms {
    pub(super) id: u64,
    pub(super) policy: Policy,
    pub(super) info: PolicyInfo,
    /// See [`meter_id`].
    pub(super) meter: u64,
    /// The script's `capacity`, `span`, `per_milli` and `per_nano`. A fast bucket has them a
    /// million times finer than in process, so that a nanosecond's refill is a whole number.
    pub(super) measures: [u64; 4],
    /// The lowest limit of the policies that judge this meter, if there are others.
    pub(super) lowest_limit: Option<u32>,
    /// When the limiter took up this policy.
    pub(super) since: Time,
    /// Whether the limiter had another policy before.
    pub(super) is_update: bool,
    /// It stays the same from one policy to the next, until the strategy changes.
    pub(super) epoch: u64,
    algorithm: ServerAlgorithm,
}

impl Terms {
    pub(super) fn new(policy: Policy, since: Time) -> Result<Self, Error> {
        let mut measures = [policy.limit().into(), policy.window_millis(), 0, 0];
        let (strategy, algorithm) = match policy.strategy() {
            StrategyKind::SlidingWindow => (0, ServerAlgorithm::Log(SlidingLog::new(&policy))),
            _ if let Some(window) = CalendarWindow::of(&policy) => {
                (1, ServerAlgorithm::Counter(window))
            }
            StrategyKind::FixedWindow => (
                1,
                ServerAlgorithm::Counter(Box::new(FixedWindow::new(&policy))),
            ),
            StrategyKind::TokenBucket => {
                let bucket = TokenBucket::new(&policy, None);
                let [capacity, per_token, per_milli] = bucket.measures();
                measures = if is_fast_bucket(&policy) {
                    let scaled = |measure| measure * u64::from(NANOS_PER_MILLI);
                    [
                        scaled(capacity),
                        scaled(per_token),
                        scaled(per_milli),
                        per_milli,
                    ]
                } else {
                    [capacity, per_token, per_milli, 0]
                };
                if measures[0] + measures[3] * u64::from(NANOS_PER_MILLI) > MAX_EXACT {
                    return Err(Error::PolicyTooLarge(policy));
                }
                (2, ServerAlgorithm::Counter(Box::new(bucket)))
            }
            StrategyKind::Custom(custom) => {
                return Err(Error::CustomStrategy(custom.name().to_owned()));
            }
        };
        let calendar = policy.calendar().map_or(0, |calendar| {
            let zone = u64::from(crc32fast::hash(calendar.zone().as_bytes()) % 511 + 1);
            zone << 1 | u64::from(calendar.is_in_months)
        });
        let id = unique_id();
        Ok(Self {
            id,
            info: PolicyInfo::of(&policy),
            meter: meter_id(strategy, policy.window_millis(), calendar),
            policy,
            measures,
            lowest_limit: None,
            since,
            is_update: false,
            epoch: id,
            algorithm,
        })
    }

    /// These terms as the successor of `previous`.
    pub(super) fn after(mut self, previous: &Self) -> Self {
        if self.policy.strategy() == previous.policy.strategy() {
            (self.epoch, self.is_update) = (previous.epoch, true);
        }
        if self.policy == previous.policy {
            (self.since, self.is_update) = (previous.since, previous.is_update);
        }
        self
    }

    /// The strategy's place in [`STRATEGIES`].
    pub(super) fn strategy(&self) -> u64 {
        self.meter % 4
    }

    /// Whether stored usage goes on counting, but for a different time than under `previous`.
    pub(super) fn changes_pace_of(&self, previous: &Self) -> bool {
        let timing = |terms: &Self| {
            let pace = terms.measures[1] as f64
                / terms.slowest_refill().max(f64::from(terms.strategy() != 2));
            (pace, terms.policy.calendar().cloned())
        };
        self.epoch == previous.epoch && timing(self) != timing(previous)
    }

    /// The debt that a bucket sheds in a millisecond under its slowest plan. 0 for a window.
    pub(super) fn slowest_refill(&self) -> f64 {
        let limit = self.policy.limit().max(1);
        let lowest = self
            .lowest_limit
            .map_or(limit, |lowest| lowest.clamp(1, limit));
        self.measures[2] as f64 * f64::from(lowest) / f64::from(limit)
    }

    /// `None` for the log.
    pub(super) fn counter(&self) -> Option<&dyn Counter> {
        match &self.algorithm {
            ServerAlgorithm::Log(_) => None,
            ServerAlgorithm::Counter(counter) => Some(&**counter),
        }
    }

    /// The policy without its lockout, for in-process limiters that only track usage for the
    /// server.
    pub(super) fn counting_policy(&self) -> Policy {
        self.policy.clone().without_lockout()
    }

    /// What one unit of cost comes to in the script.
    pub(super) fn per_unit(&self) -> u64 {
        self.counter().map_or(1, |counter| counter.per_unit()) * self.scale()
    }

    /// How many times finer the script's counter is than the one in process.
    fn scale(&self) -> u64 {
        let [.., per_nano] = self.measures;
        if per_nano == 0 {
            1
        } else {
            NANOS_PER_MILLI.into()
        }
    }

    pub(super) fn assess(
        &self,
        report: UsageReport,
        time: ServerTime,
        demand: Demand,
    ) -> Assessment {
        let now = Now::at(time.millis);
        let by_usage = match &self.algorithm {
            ServerAlgorithm::Log(log) => {
                let entries = LogSummary {
                    used: report.used + u64::from(report.earlier),
                    awaited_at: if report.used == 0 {
                        report.at
                    } else {
                        report.frees_at
                    } * MILLI,
                    newest_at: report.at * MILLI,
                };
                log.assess(&entries, time.millis.max(report.at) * MILLI, now, demand)
            }
            ServerAlgorithm::Counter(counter) => {
                let mut tally = self.tally(report, time);
                if report.earlier != 0 {
                    (_, tally) = counter.assess(tally, now, Demand::spend(report.earlier));
                }
                counter.assess(tally, now, demand).0
            }
        };
        LockoutLeft(report.locked_for).overrule(by_usage, demand.cost)
    }

    /// The units that counted before the request, rounded up.
    #[cfg(feature = "http")]
    pub(super) fn used(&self, report: UsageReport, time: ServerTime) -> u64 {
        self.counter().map_or(report.used, |counter| {
            let (_, owed) = counter.advance(self.tally(report, time), Moment::at(time.millis));
            owed.div_ceil(counter.per_unit())
        })
    }

    /// A counter's usage in the measure that the strategy has in process.
    fn tally(&self, UsageReport { at, used, .. }: UsageReport, time: ServerTime) -> Tally {
        let ([_, _, per_milli, per_nano], at) = (self.measures, ServerTime::at(at));
        if per_nano == 0 {
            let at = Moment::at(at.millis);
            return Tally { at, used };
        }
        let time = time.max(at);
        let refilled = (time.millis - at.millis).saturating_mul(per_milli);
        let owed = (used.saturating_sub(refilled)).saturating_sub(u64::from(time.nanos) * per_nano);
        Tally {
            at: Moment::at(time.millis),
            used: owed.div_ceil(self.scale()),
        }
    }
}
