//! A policy made ready for the script, and the script's report made into a ruling.

use super::error::Error;
use super::keys::Namespace;
use crate::model::decision::Terms;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::{Clock, Moment};
use crate::store::rules::unique_id;
use crate::strategies::counter::{Counter, Tally};
use crate::strategies::fixed_window::FixedWindow;
use crate::strategies::sliding_log::{Live, SlidingLog};
use crate::strategies::token_bucket::TokenBucket;
use crate::strategies::{Demand, Ruling};

/// The largest integer that Lua holds together with all below it.
const MAX_EXACT: u64 = (1 << 53) - 1;

/// This process's Unix time.
pub(super) fn local_millis() -> u64 {
    Clock::precise().exactly().millis
}

/// A time of this process or of the caller.
#[derive(Clone, Copy)]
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
}

/// A key's usage before the request, as the script found it.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) fits: bool,
    /// Tells this usage from any that the key had before a reset. 0 until a reservation needs it.
    pub(super) lineage: u32,
    /// In the strategy's measure. For a refund or a reset, how much was taken away.
    pub(super) used: u64,
    /// The time of the newest charge. For a log that is this request's, if it was charged.
    pub(super) at: u64,
    /// The time of the log entry whose expiry the request waits for.
    pub(super) frees_at: u64,
}

impl Live for Report {
    fn used(&self) -> u64 {
        self.used
    }

    fn newest_at(&self) -> u64 {
        self.at
    }

    fn frees(&self, _: u64) -> u64 {
        self.frees_at
    }
}

enum Engine {
    Log(SlidingLog),
    Counter(Box<dyn Counter + Send + Sync>),
}

pub(super) struct Rules {
    pub(super) id: u64,
    pub(super) policy: Policy,
    pub(super) terms: Terms,
    pub(super) namespace: Namespace,
    /// The script's `capacity`, `span`, `per_milli` and `per_nano`.
    pub(super) measures: [u64; 4],
    /// When the limiter took up this policy.
    pub(super) since: Time,
    /// The same from one policy to the next for as long as the strategy is.
    pub(super) epoch: u64,
    /// A time, and what all earlier policies had let drain by then. See [`Counter::drained`].
    drained_before: (u64, u128),
    engine: Engine,
}

impl Rules {
    pub(super) fn new(
        prefix: &str,
        name: &str,
        policy: Policy,
        since: Time,
    ) -> Result<Self, Error> {
        let mut measures = [policy.limit().into(), policy.window_millis(), 0, 0];
        let (strategy, engine) = match policy.strategy() {
            StrategyKind::SlidingWindow => ("log", Engine::Log(SlidingLog::new(&policy))),
            StrategyKind::FixedWindow => {
                let window = FixedWindow::new(&policy);
                ("fixed", Engine::Counter(Box::new(window)))
            }
            StrategyKind::TokenBucket => {
                let bucket = TokenBucket::new(&policy);
                if bucket.max_used() > MAX_EXACT {
                    return Err(Error::PolicyTooLarge(policy));
                }
                measures = bucket.measures();
                ("bucket", Engine::Counter(Box::new(bucket)))
            }
            StrategyKind::Custom(custom) => {
                return Err(Error::CustomStrategy(custom.name().to_owned()));
            }
        };
        let id = unique_id();
        Ok(Self {
            id,
            terms: Terms::of(&policy),
            namespace: Namespace::new(prefix, strategy, name),
            policy,
            measures,
            since,
            epoch: id,
            drained_before: (0, 0),
            engine,
        })
    }

    /// These rules as the successor of `previous`.
    pub(super) fn after(mut self, previous: &Self) -> Self {
        if self.policy.strategy() == previous.policy.strategy() {
            self.epoch = previous.epoch;
            self.drained_before = (self.since.millis, previous.drained_by(self.since.millis));
        }
        self
    }

    /// `None` for the log.
    pub(super) fn counter(&self) -> Option<&dyn Counter> {
        match &self.engine {
            Engine::Log(_) => None,
            Engine::Counter(counter) => Some(&**counter),
        }
    }

    /// What a counter has let drain up to `time`, under these rules and all earlier ones.
    pub(super) fn drained_by(&self, time: u64) -> u128 {
        let (since, drained) = self.drained_before;
        drained.saturating_add(self.counter().map_or(0, |c| c.drained(since, time)))
    }

    pub(super) fn assess(&self, report: Report, now: Moment, demand: Demand) -> Ruling {
        let Report { at, used, .. } = report;
        match &self.engine {
            Engine::Log(log) => log.assess(&report, now.millis.max(at), demand),
            Engine::Counter(counter) => counter.assess(Tally { at, used }, now, demand).0,
        }
    }
}
