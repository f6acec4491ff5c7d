//! A validated strategy, limit and window.

pub(crate) mod custom;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use self::custom::CustomStrategy;
use super::calendar::{Calendar, DAY_MILLIS};
use super::error::Error;
use super::rate::{self, Rate, Span};
use super::time::MAX_WINDOW_MILLIS;

/// The most that units times milliseconds may come to, so that both fit one state word.
pub(crate) const MAX_UNIT_MILLIS: u128 = 1 << 60;

/// The first name of each strategy is the one that is printed.
const BUILT_IN: [(&str, StrategyKind); 4] = [
    ("sliding-window-log", StrategyKind::SlidingWindow),
    ("sliding-window-counter", StrategyKind::SlidingWindow),
    ("fixed-window-counter", StrategyKind::FixedWindow),
    ("token-bucket", StrategyKind::TokenBucket),
];

/// Which strategy a [`Policy`] uses. The built-in ones parse from their names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StrategyKind {
    /// The exact log: `sliding-window-log` or `sliding-window-counter`.
    SlidingWindow,
    /// `fixed-window-counter`.
    FixedWindow,
    /// `token-bucket`.
    TokenBucket,
    /// A strategy of your own.
    Custom(CustomStrategy),
}

impl StrategyKind {
    /// The strategy's name.
    pub fn name(&self) -> &str {
        match self {
            Self::SlidingWindow => BUILT_IN[0].0,
            Self::FixedWindow => BUILT_IN[2].0,
            Self::TokenBucket => BUILT_IN[3].0,
            Self::Custom(custom) => custom.name(),
        }
    }

    /// Finds `name` among the built-in strategies and `custom`.
    pub(crate) fn find(name: &str, custom: &[CustomStrategy]) -> Result<Self, Error> {
        let all = || {
            let custom = custom.iter().map(|c| (c.name(), Self::Custom(c.clone())));
            BUILT_IN.into_iter().chain(custom)
        };
        all()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))
            .map(|(_, kind)| kind)
            .ok_or_else(|| Error::UnknownStrategy {
                name: name.to_owned(),
                known: all().map(|(known, _)| known.to_owned()).collect(),
            })
    }
}

impl FromStr for StrategyKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::find(name, &[])
    }
}

/// How much each key may do. A value of this type is always within range.
///
/// The limit runs from 0, which denies everything, to `u32::MAX`. The window is whole
/// milliseconds from 1 ms to 10^9 s. For the log and the bucket, the larger of limit and burst
/// times the window in milliseconds is at most 2^60. Constructors return an [`Error`] otherwise.
///
/// ```
/// use ringlimit::Policy;
/// use std::time::Duration;
///
/// let steady = Policy::sliding_window(100, Duration::from_secs(60))?;
/// assert_eq!(steady, Policy::parse("sliding-window-log", "100/1m")?);
///
/// let bursty = Policy::token_bucket(10, Duration::from_secs(1))?.with_burst(50)?;
/// assert_eq!(bursty.burst(), 50);
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    strategy: StrategyKind,
    limit: u32,
    burst: u32,
    window_millis: u64,
    calendar: Option<Arc<Calendar>>,
    /// 0 for none.
    lockout_millis: u64,
    shadow: bool,
}

impl Policy {
    /// At most `limit` units in any span `(t - window, t]`, counted exactly.
    pub fn sliding_window(limit: u32, window: Duration) -> Result<Self, Error> {
        Self::new(StrategyKind::SlidingWindow, Rate { limit, window })
    }

    /// At most `limit` units in each block of length `window`. Blocks count from time 0, which
    /// is the Unix epoch on the live clock.
    pub fn fixed_window(limit: u32, window: Duration) -> Result<Self, Error> {
        Self::new(StrategyKind::FixedWindow, Rate { limit, window })
    }

    /// A bucket that starts full, holds `limit` tokens and refills `limit` per `window`.
    pub fn token_bucket(limit: u32, window: Duration) -> Result<Self, Error> {
        Self::new(StrategyKind::TokenBucket, Rate { limit, window })
    }

    /// A policy from the name of a built-in strategy and a [`Rate`] as text. With feature
    /// `calendar`, a fixed window may also be in months or years, such as `"1000/month"`, in UTC.
    pub fn parse(strategy: &str, limits: &str) -> Result<Self, Error> {
        Self::read(strategy.parse()?, limits)
    }

    pub(crate) fn read(strategy: StrategyKind, limits: &str) -> Result<Self, Error> {
        match rate::read(limits)? {
            (rate, true) => Self::new(strategy, rate)?.on_calendar(true, "UTC"),
            (rate, false) => Self::new(strategy, rate),
        }
    }

    /// Starts a fixed window of whole days, weeks or months at midnight in a zone such as
    /// `"Asia/Tokyo"`, whatever daylight saving does. A week starts on Monday.
    ///
    /// Any other window or strategy is an error, as is a zone that the system does not know.
    #[cfg(feature = "calendar")]
    pub fn in_time_zone(self, zone: &str) -> Result<Self, Error> {
        let is_in_months = self
            .calendar()
            .is_some_and(|calendar| calendar.is_in_months);
        self.on_calendar(is_in_months, zone)
    }

    pub(crate) fn on_calendar(self, is_in_months: bool, zone: &str) -> Result<Self, Error> {
        if self.strategy != StrategyKind::FixedWindow {
            return Err(Error::InvalidCalendar(
                "only fixed-window-counter has months and time zones",
            ));
        }
        let unit = if is_in_months {
            super::calendar::MONTH_MILLIS
        } else {
            DAY_MILLIS
        };
        if !self.window_millis.is_multiple_of(unit) {
            return Err(Error::InvalidCalendar(
                "it must be whole days, weeks or months",
            ));
        }
        let calendar = Some(Arc::new(Calendar::new(
            self.window_millis,
            is_in_months,
            zone,
        )?));
        Ok(Self { calendar, ..self })
    }

    /// This policy's window, with another strategy and limit.
    #[cfg(any(feature = "config", feature = "http", feature = "redis"))]
    pub(crate) fn window_for(&self, strategy: StrategyKind, limit: u32) -> Result<Self, Error> {
        let policy = Self::new(
            strategy,
            Rate {
                limit,
                window: self.window(),
            },
        )?;
        match self.calendar() {
            Some(calendar) => policy.on_calendar(calendar.is_in_months, calendar.zone()),
            None => Ok(policy),
        }
    }

    /// The window as it is printed.
    pub(crate) fn window_text(&self) -> String {
        (self.calendar()).map_or_else(|| Span(self.window()).to_string(), Calendar::to_string)
    }

    /// 0 for none.
    #[inline]
    pub(crate) fn lockout_millis(&self) -> u64 {
        self.lockout_millis
    }

    pub(crate) fn calendar(&self) -> Option<&Calendar> {
        self.calendar.as_deref()
    }

    /// A policy for any strategy, a custom one included.
    pub fn new(strategy: StrategyKind, Rate { limit, window }: Rate) -> Result<Self, Error> {
        let window_millis = whole_millis(window).ok_or(Error::InvalidWindow(window))?;
        Self {
            strategy,
            limit,
            burst: limit,
            window_millis,
            calendar: None,
            lockout_millis: 0,
            shadow: false,
        }
        .within_range()
    }

    /// Sets how many tokens a bucket holds. Any other strategy, or a burst of 0, is an error.
    pub fn with_burst(self, burst: u32) -> Result<Self, Error> {
        if self.strategy != StrategyKind::TokenBucket {
            return Err(Error::BurstNotSupported {
                strategy: self.strategy.name().to_owned(),
            });
        }
        if burst == 0 {
            return Err(Error::ZeroBurst);
        }
        Self { burst, ..self }.within_range()
    }

    /// Denies a key for this long after it goes over the limit. A denial that only open reservations
    /// cause starts no lockout. Requests during a lockout do not lengthen it, and usage expires as
    /// usual. The length has the same range as a window.
    ///
    /// ```
    /// use ringlimit::{Policy, RateLimiter};
    /// use std::time::Duration;
    ///
    /// let policy = Policy::parse("sliding-window-log", "1/1s")?.with_lockout(Duration::from_secs(60))?;
    /// let limiter = RateLimiter::with_policy(policy);
    /// assert_eq!([0, 0, 59, 60].map(|time| limiter.allow("alice", time)), [true, false, false, true]);
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    pub fn with_lockout(self, lockout: Duration) -> Result<Self, Error> {
        let lockout_millis = whole_millis(lockout).ok_or(Error::InvalidLockout(lockout))?;
        Ok(Self {
            lockout_millis,
            ..self
        })
    }

    #[cfg(feature = "redis")]
    pub(crate) fn without_lockout(self) -> Self {
        Self {
            lockout_millis: 0,
            ..self
        }
    }

    /// Turns shadow mode on or off. A shadow policy decides and counts as usual but lets every
    /// request through; [`Decision::would_deny`](crate::Decision::would_deny) gives its verdict.
    #[must_use]
    pub fn with_shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// The strategy.
    pub fn strategy(&self) -> &StrategyKind {
        &self.strategy
    }

    /// Units admitted per window.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// The window. A month of the calendar counts as 30 days here.
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.window_millis)
    }

    /// How many months of the calendar the window is, if it is in months.
    pub fn months(&self) -> Option<u64> {
        let is_in_months = self.calendar()?.is_in_months;
        is_in_months.then_some(self.window_millis / super::calendar::MONTH_MILLIS)
    }

    /// The window in milliseconds.
    pub fn window_millis(&self) -> u64 {
        self.window_millis
    }

    /// The size of a bucket; the limit unless [`with_burst`](Self::with_burst) set another.
    pub fn burst(&self) -> u32 {
        self.burst
    }

    /// The [lockout](Self::with_lockout), if there is one.
    pub fn lockout(&self) -> Option<Duration> {
        (self.lockout_millis != 0).then(|| Duration::from_millis(self.lockout_millis))
    }

    /// Whether the policy is in shadow mode.
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// Whether both count usage in the same way, so that either can judge the same state.
    pub(crate) fn counts_like(&self, other: &Self) -> bool {
        (&self.strategy, self.window_millis, &self.calendar)
            == (&other.strategy, other.window_millis, &other.calendar)
    }

    /// The most that one request can cost. A limit of 0 admits nothing, whatever the burst.
    pub(crate) fn capacity(&self) -> u32 {
        if self.limit == 0 { 0 } else { self.burst }
    }

    fn within_range(self) -> Result<Self, Error> {
        let units = self.limit.max(self.burst);
        let packs_both = matches!(
            self.strategy,
            StrategyKind::SlidingWindow | StrategyKind::TokenBucket
        );
        if packs_both && u128::from(units) * u128::from(self.window_millis) > MAX_UNIT_MILLIS {
            return Err(Error::PolicyTooLarge {
                units,
                window: self.window(),
            });
        }
        Ok(self)
    }
}

/// `None` if the span is out of range or has part of a millisecond.
fn whole_millis(span: Duration) -> Option<u64> {
    u64::try_from(span.as_millis())
        .ok()
        .filter(|&millis| Duration::from_millis(millis) == span)
        .filter(|millis| (1..=MAX_WINDOW_MILLIS).contains(millis))
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{} {}",
            self.limit,
            self.window_text(),
            self.strategy.name()
        )?;
        if self.burst != self.limit {
            write!(f, ", burst {}", self.burst)?;
        }
        if let Some(lockout) = self.lockout() {
            write!(f, ", lockout {}", Span(lockout))?;
        }
        if self.shadow {
            f.write_str(", shadow")?;
        }
        Ok(())
    }
}
