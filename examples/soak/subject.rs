//! A resource under test: its policies, its clock, and when its usage was forgotten on purpose.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use ringlimit::{Builder, InFlight, Policy, Rate, RateLimiter, Registry, StrategyKind};

use crate::Outcome;

/// Keys share this many counts of resets, which only makes their lives shorter.
const STRIPES: usize = 1_024;

/// How far the limiter's live clock and ours may differ, since each floors its own anchor.
const LIVE_SLACK_MILLIS: u64 = 2;

pub enum Clock {
    /// Moved on by the workers.
    Given(AtomicU64),
    /// Unix time at an instant.
    Live(Duration, Instant),
}

impl Clock {
    pub fn live() -> Outcome<Self> {
        Ok(Self::Live(
            SystemTime::UNIX_EPOCH.elapsed()?,
            Instant::now(),
        ))
    }

    pub fn now(&self) -> u64 {
        match self {
            Self::Given(millis) => millis.load(SeqCst),
            Self::Live(unix, anchor) => (*unix + anchor.elapsed()).as_millis() as u64,
        }
    }

    pub fn advance(&self, by: u64) {
        if let Self::Given(millis) = self {
            millis.fetch_add(by, SeqCst);
        }
    }

    pub fn slack(&self) -> u64 {
        match self {
            Self::Given(_) => 0,
            Self::Live(..) => LIVE_SLACK_MILLIS,
        }
    }
}

/// Counts the operations that may forget usage, as they begin and as they end.
#[derive(Default)]
pub struct Resets {
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Resets {
    pub fn during(&self, forget: impl FnOnce()) {
        self.begun.fetch_add(1, SeqCst);
        forget();
        self.ended.fetch_add(1, SeqCst);
    }
}

pub struct Subject {
    pub id: String,
    /// The first is the most generous.
    pub policies: Vec<Policy>,
    pub clock: Clock,
    max_keys: usize,
    pub for_all_keys: Resets,
    by_key: Vec<Resets>,
    pub in_flight: InFlight,
    /// How many threads hold a permit of the key 0, by their own count.
    pub running: AtomicU64,
}

impl Subject {
    pub fn new(
        strategy: StrategyKind,
        limits: &str,
        clock: Clock,
        max_keys: usize,
    ) -> Outcome<Self> {
        let Rate { limit, window } = limits.parse()?;
        let policy = |limit, window| Policy::new(strategy.clone(), Rate { limit, window });
        let generous = policy(limit, window)?;
        let mut policies = vec![
            generous.clone(),
            generous.clone().with_shadow(true),
            generous.clone().with_lockout(window / 4)?,
            policy(limit / 2, window)?,
        ];
        // The weighted window starts afresh when its window changes.
        if !matches!(strategy, StrategyKind::Custom(_)) {
            policies.push(policy(limit, 2 * window)?);
        }
        Ok(Self {
            id: generous.to_string(),
            policies,
            clock,
            max_keys,
            for_all_keys: Resets::default(),
            by_key: (0..STRIPES).map(|_| Resets::default()).collect(),
            in_flight: InFlight::new(2),
            running: AtomicU64::new(0),
        })
    }

    /// Adds this resource to the registry, or starts it afresh.
    pub fn add_to(&self, registry: &Registry) {
        (registry.add_limiter(&self.id, self.settings())).expect("the settings are valid");
    }

    pub fn for_key(&self, key: u64) -> &Resets {
        &self.by_key[key as usize % STRIPES]
    }

    /// Read before a request. It equals [`life_after`](Self::life_after), read after the
    /// request, unless a reset overlapped it.
    pub fn life_before(&self, key: u64) -> u64 {
        self.for_all_keys.ended.load(SeqCst) + self.for_key(key).ended.load(SeqCst)
    }

    pub fn life_after(&self, key: u64) -> u64 {
        self.for_all_keys.begun.load(SeqCst) + self.for_key(key).begun.load(SeqCst)
    }

    /// Whether a request at this time may have come too late, to a key that had been evicted as
    /// of a later time: by a sweep, which trails by a second, or at the cap, which does not.
    pub fn may_have_evicted_since(&self, time: u64) -> bool {
        let trail = if self.max_keys < Builder::DEFAULT_MAX_KEYS {
            0
        } else {
            1_000
        };
        matches!(self.clock, Clock::Given(_)) && self.clock.now() > time + trail
    }

    fn settings(&self) -> Builder {
        RateLimiter::builder(self.policies[0].clone()).max_keys(self.max_keys)
    }
}
