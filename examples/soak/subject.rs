//! A resource under test: its policies, its clock, and when its usage was forgotten on purpose.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use ringlimit::{
    Builder, InFlight, ManualClock, Policy, Rate, RateLimiter, Registry, StrategyKind,
};

use crate::Outcome;

/// Keys share this many counts of resets, which only makes their lives shorter.
const STRIPES: usize = 1_024;

/// How far the limiter's live clock and ours may differ, since each floors its own anchor.
const LIVE_SLACK_MILLIS: u64 = 2;

/// A manual clock stops here, in the year 9000, as the audit's calendar ends soon after.
const LAST_MILLIS: u64 = 221_845_392_000_000;

pub enum Clock {
    /// Moved on by the workers, who give its time with each call.
    Given(AtomicU64),
    /// The limiter's own, which the workers move on by this many milliseconds at each step.
    Manual(ManualClock, u64),
    /// Unix time at an instant.
    Live(Duration, Instant),
}

impl Clock {
    /// It starts in 2001, and so passes many changes of daylight saving.
    pub fn in_steps_of(step: Duration) -> Self {
        let clock = ManualClock::new();
        clock.advance(Duration::from_secs(1_000_000_000));
        Self::Manual(clock, step.as_millis() as u64)
    }

    pub fn live() -> Outcome<Self> {
        Ok(Self::Live(
            SystemTime::UNIX_EPOCH.elapsed()?,
            Instant::now(),
        ))
    }

    pub fn now(&self) -> u64 {
        match self {
            Self::Given(millis) => millis.load(SeqCst),
            Self::Manual(clock, _) => clock.now().as_millis() as u64,
            Self::Live(unix, anchor) => (*unix + anchor.elapsed()).as_millis() as u64,
        }
    }

    pub fn advance(&self, steps: u64) {
        match self {
            Self::Given(millis) => _ = millis.fetch_add(steps, SeqCst),
            Self::Manual(clock, step) if self.now() < LAST_MILLIS => {
                clock.advance(Duration::from_millis(steps * step));
            }
            _ => {}
        }
    }

    /// How many steps it has taken. A step is a millisecond, unless it is manual.
    pub fn steps(&self) -> u64 {
        match self {
            Self::Manual(_, step) => self.now() / step,
            _ => self.now(),
        }
    }

    pub fn slack(&self) -> u64 {
        match self {
            Self::Live(..) => LIVE_SLACK_MILLIS,
            _ => 0,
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
    /// Set if the windows are days or months in a zone.
    zone: Option<TimeZone>,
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
        let mut subject = Self::of(generous, policy(limit / 2, window)?, clock, max_keys)?;
        // The weighted window starts afresh when its window changes.
        if !matches!(strategy, StrategyKind::Custom(_)) {
            subject.policies.push(policy(limit, 2 * window)?);
        }
        Ok(subject)
    }

    /// `period` is `day` or `month`.
    pub fn on_calendar(limit: u32, period: &str, zone: &str, clock: Clock) -> Outcome<Self> {
        let policy = |limit| {
            Policy::parse("fixed-window-counter", &format!("{limit}/{period}"))?.in_time_zone(zone)
        };
        let uncapped = Builder::DEFAULT_MAX_KEYS;
        Ok(Self {
            zone: Some(TimeZone::get(zone)?),
            ..Self::of(policy(limit)?, policy(limit / 2)?, clock, uncapped)?
        })
    }

    fn of(generous: Policy, strict: Policy, clock: Clock, max_keys: usize) -> Outcome<Self> {
        Ok(Self {
            id: generous.to_string(),
            policies: vec![
                generous.clone(),
                generous.clone().with_shadow(true),
                generous.clone().with_lockout(generous.window() / 4)?,
                strict,
            ],
            zone: None,
            clock,
            max_keys,
            for_all_keys: Resets::default(),
            by_key: (0..STRIPES).map(|_| Resets::default()).collect(),
            in_flight: InFlight::new(2),
            running: AtomicU64::new(0),
        })
    }

    /// A time as the audit takes it. On a calendar that is the number of its day or month.
    pub fn audited_time(&self, millis: u64) -> u64 {
        let Some(zone) = &self.zone else {
            return millis;
        };
        let time = Timestamp::from_millisecond(millis as i64).expect("the clock stops in time");
        let date = zone.to_datetime(time).date();
        match self.policies[0].months() {
            Some(_) => 12 * date.year() as u64 + date.month() as u64,
            None => date.duration_since(Date::ZERO).as_hours() as u64 / 24,
        }
    }

    /// The most generous policy, in the units of [`audited_time`](Self::audited_time).
    pub fn audited_policy(&self) -> Outcome<Policy> {
        Ok(match self.zone {
            Some(_) => Policy::fixed_window(self.policies[0].limit(), Duration::from_millis(1))?,
            None => self.policies[0].clone(),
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
        !matches!(self.clock, Clock::Live(..)) && self.clock.now() > time + trail
    }

    fn settings(&self) -> Builder {
        let settings = RateLimiter::builder(self.policies[0].clone()).max_keys(self.max_keys);
        match &self.clock {
            Clock::Manual(clock, _) => settings.clock(clock.clone()),
            _ => settings,
        }
    }
}
