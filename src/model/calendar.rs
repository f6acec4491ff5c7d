//! Windows that start at midnight in a time zone. Without feature `calendar` there are none.

use std::fmt;
use std::ops::Range;

use self::zone::Zone;
use super::error::Error;

pub(crate) const DAY_MILLIS: u64 = 86_400_000;

/// What a decision reports as the length of a month.
pub(crate) const MONTH_MILLIS: u64 = 30 * DAY_MILLIS;

/// A window of a whole number of days or months. Windows count from January 1970, or from a Monday if
/// they are whole weeks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Calendar {
    pub(crate) is_in_months: bool,
    count: u64,
    zone: Zone,
}

impl Calendar {
    /// `window_millis` is a whole number of its unit.
    pub(crate) fn new(window_millis: u64, is_in_months: bool, zone: &str) -> Result<Self, Error> {
        let count = window_millis
            / if is_in_months {
                MONTH_MILLIS
            } else {
                DAY_MILLIS
            };
        let zone = Zone::find(zone)?;
        Ok(Self {
            is_in_months,
            count,
            zone,
        })
    }

    pub(crate) fn zone(&self) -> &str {
        self.zone.name()
    }

    /// The window that holds a Unix millisecond. Past the year 9999 there is a single window, which
    /// never ends.
    pub(crate) fn window_of(&self, time: u64) -> Range<u64> {
        const LAST_WINDOW: Range<u64> = 250_000_000_000_000..2 * super::time::MAX_TIME_MILLIS;
        let window = (time < LAST_WINDOW.start)
            .then(|| self.zone.window_of(time, self.count, self.is_in_months));
        window.flatten().map_or(LAST_WINDOW, |window| {
            window.start..window.end.min(LAST_WINDOW.start)
        })
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.is_in_months { "mo" } else { "d" };
        write!(f, "{}{unit} in {}", self.count, self.zone())
    }
}

#[cfg(feature = "calendar")]
mod zone {
    use std::ops::Range;

    use jiff::civil::{Date, date};
    use jiff::tz::{self, TimeZone, TimeZoneDatabase};
    use jiff::{Span, Timestamp};

    use super::Error;

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) struct Zone(TimeZone);

    impl Zone {
        pub(super) fn find(name: &str) -> Result<Self, Error> {
            Self::find_in(tz::db(), name)
        }

        fn find_in(database: &TimeZoneDatabase, name: &str) -> Result<Self, Error> {
            if name.trim().eq_ignore_ascii_case("UTC") {
                return Ok(Self(TimeZone::UTC));
            }
            match database.get(name.trim()) {
                Ok(zone) if zone.iana_name().is_some() => Ok(Self(zone)),
                _ if database.is_definitively_empty() => {
                    Err(Error::NoTimeZoneDatabase(name.to_owned()))
                }
                _ => Err(Error::UnknownTimeZone(name.to_owned())),
            }
        }

        pub(super) fn name(&self) -> &str {
            self.0.iana_name().unwrap_or_default()
        }

        pub(super) fn window_of(
            &self,
            time: u64,
            count: u64,
            is_in_months: bool,
        ) -> Option<Range<u64>> {
            let today = self
                .0
                .to_datetime(Timestamp::from_millisecond(time as i64).ok()?)
                .date();
            let (count, is_in_weeks) = (count as i64, !is_in_months && count.is_multiple_of(7));
            let origin = date(1970, 1, if is_in_weeks { 5 } else { 1 });
            let units = match is_in_months {
                true => i64::from(today.year() - 1970) * 12 + i64::from(today.month() - 1),
                false => (today - origin).get_days().into(),
            };
            let start = |window: i64| {
                let span = match is_in_months {
                    true => Span::new().try_months(window * count),
                    false => Span::new().try_days(window * count),
                };
                self.first_millisecond(origin.checked_add(span.ok()?).ok()?)
            };
            let window = units.div_euclid(count);
            match start(window + 1)? {
                // When clocks go back across midnight, the date is yesterday again. But yesterday's
                // window has ended, so this time belongs to the next.
                end if end <= time => Some(end..start(window + 2)?),
                end => Some(start(window)?..end),
            }
        }

        fn first_millisecond(&self, day: Date) -> Option<u64> {
            let midnight = self.0.to_timestamp(day.at(0, 0, 0, 0)).ok()?;
            Some(midnight.as_millisecond().max(0) as u64)
        }
    }

    #[test]
    fn with_no_database_utc_works_and_a_named_zone_says_what_is_missing() {
        let find = |name| Zone::find_in(&TimeZoneDatabase::none(), name);
        let february_1970 = 31 * super::DAY_MILLIS..59 * super::DAY_MILLIS;
        let window = find("UTC").unwrap().window_of(february_1970.start, 1, true);
        assert_eq!(window, Some(february_1970));
        let error = find("Asia/Tokyo").unwrap_err().to_string();
        assert!(error.contains("database, which is missing"), "{error}");
    }
}

#[cfg(not(feature = "calendar"))]
mod zone {
    use std::ops::Range;

    use super::Error;

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) enum Zone {}

    impl Zone {
        pub(super) fn find(_: &str) -> Result<Self, Error> {
            Err(Error::InvalidCalendar(
                "months and time zones need ringlimit's feature `calendar`",
            ))
        }

        pub(super) fn name(&self) -> &str {
            match *self {}
        }

        pub(super) fn window_of(&self, _: u64, _: u64, _: bool) -> Option<Range<u64>> {
            match *self {}
        }
    }
}
