//! Times as text, to milliseconds since 1970.

use std::ops::Range;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;

use super::number::{Comma, Decimal};

/// The latest time that the engine accepts: 10^13 s.
pub const MAX_MILLIS: u64 = 10_000_000_000_000_000;

/// Dates that cannot be read in two ways, other than RFC 3339 and RFC 2822.
const PATTERNS: [&str; 6] = [
    "%d/%b/%Y:%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
];

/// 1 January 1970 as a spreadsheet numbers it.
const EPOCH_DAY: u64 = 25_569;

#[derive(Args, Clone, Default)]
pub struct TimeStyle {
    /// The unit of times that are numbers [default: told from their size]
    #[arg(long = "time-unit", value_name = "UNIT")]
    pub unit: Option<Unit>,

    /// A strptime pattern for the times, such as '%d/%m/%Y %H:%M:%S'
    #[arg(long = "time-format", value_name = "PATTERN", conflicts_with = "unit")]
    pub pattern: Option<String>,

    /// The zone of dates that name none, such as Europe/Paris [default: UTC]
    #[arg(long = "time-zone", value_name = "ZONE", value_parser = zone, allow_hyphen_values = true)]
    pub zone: Option<TimeZone>,

    #[arg(skip)]
    pub comma: Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Unit {
    #[value(name = "s")]
    Seconds,
    #[value(name = "ms")]
    Millis,
    #[value(name = "us")]
    Micros,
    #[value(name = "ns")]
    Nanos,
    #[value(name = "days")]
    SpreadsheetDays,
}

/// In a busy log most lines repeat the date of the line before, but for its fraction of a second.
/// Not parsing those again saves a third of a replay's time.
#[derive(Default)]
pub struct LastDate {
    text: Vec<u8>,
    /// Where the digits of the fraction lie in the text, if there are three or more.
    fraction: Option<Range<usize>>,
    millis: Option<u64>,
}

impl LastDate {
    /// The time of a text that differs from the last in its fraction alone.
    #[inline]
    fn with_fraction_of(&self, text: &[u8]) -> Option<u64> {
        let Range { start, end } = self
            .fraction
            .clone()
            .filter(|_| text.len() == self.text.len())?;
        if text[..start] != self.text[..start]
            || text[end..] != self.text[end..]
            || !text[start..end].iter().all(u8::is_ascii_digit)
        {
            return None;
        }
        let millis = (text[start..start + 3].iter())
            .fold(0, |millis, digit| 10 * millis + u64::from(digit - b'0'));
        Some(self.millis? / 1_000 * 1_000 + millis)
    }
}

/// The digits after the point in `:SS.fff`.
fn fraction_in(date: &[u8]) -> Option<Range<usize>> {
    let start = date
        .windows(4)
        .position(|four| matches!(four, [b':', _, _, b'.']))?
        + 4;
    let digits = date[start..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    (digits >= 3).then_some(start..start + digits)
}

impl TimeStyle {
    pub fn read(&self, text: &[u8]) -> Option<u64> {
        self.read_after(text, &mut LastDate::default())
    }

    #[inline]
    pub fn read_after(&self, text: &[u8], last: &mut LastDate) -> Option<u64> {
        if last.text == text {
            return last.millis;
        }
        if let Some(millis) = last.with_fraction_of(text) {
            return Some(millis);
        }
        if self.pattern.is_none()
            && let Some(number) = Decimal::plain(text)
        {
            return self.count(number);
        }
        text.clone_into(&mut last.text);
        last.fraction = fraction_in(text).filter(|_| self.pattern.is_none());
        let text = text.trim_ascii();
        last.millis = match self.date(text) {
            None if self.pattern.is_none() => {
                Decimal::read(text, self.comma).and_then(|number| self.count(number))
            }
            date => date,
        };
        last.millis
    }

    /// Reads anything but a number. Dates before 1970 are out of range.
    pub fn date(&self, text: &[u8]) -> Option<u64> {
        let text = match text {
            [b'[', inside @ .., b']'] if self.pattern.is_none() => inside,
            _ => text,
        };
        let time = match &self.pattern {
            Some(pattern) => self.place(&strtime::parse(pattern, text).ok()?),
            None if text.get(2) == Some(&b'/') => self.by_pattern(text),
            None => (self.rfc_3339(text))
                .or_else(|| self.by_pattern(text))
                .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok()),
        }?;
        (time >= Timestamp::UNIX_EPOCH).then(|| time.as_millisecond() as u64)
    }

    #[inline]
    fn count(&self, Decimal { whole, billionths }: Decimal) -> Option<u64> {
        // Choose the unit under which the number is a date from 1973 to 5138.
        let unit = self.unit.unwrap_or(match whole {
            ..100_000_000_000 => Unit::Seconds,
            100_000_000_000..100_000_000_000_000 => Unit::Millis,
            100_000_000_000_000..100_000_000_000_000_000 => Unit::Micros,
            _ => Unit::Nanos,
        });
        let billionths = u64::from(billionths);
        let millis = match unit {
            Unit::Seconds => whole
                .saturating_mul(1_000)
                .saturating_add(billionths / 1_000_000),
            Unit::Millis => whole,
            Unit::Micros => whole / 1_000,
            Unit::Nanos => whole / 1_000_000,
            // Round to the nearest millisecond, because a second is not a finite decimal fraction
            // of a day.
            Unit::SpreadsheetDays => (whole.checked_sub(EPOCH_DAY)?.saturating_mul(86_400_000))
                .saturating_add((billionths * 864 + 5_000) / 10_000),
        };
        (millis <= MAX_MILLIS).then_some(millis)
    }

    /// A date with no time of day is refused: it would put a day's requests in one instant.
    fn rfc_3339(&self, text: &[u8]) -> Option<Timestamp> {
        let pieces = Pieces::parse(text).ok()?;
        let civil = pieces.date().to_datetime(pieces.time()?);
        match pieces.to_numeric_offset() {
            Some(offset) => offset.to_timestamp(civil).ok(),
            None => self.local_zone().to_timestamp(civil).ok(),
        }
    }

    fn by_pattern(&self, text: &[u8]) -> Option<Timestamp> {
        let parse = |pattern| strtime::BrokenDownTime::parse_prefix(pattern, text).ok();
        let is_dated = |(time, _): &(strtime::BrokenDownTime, usize)| time.year() >= Some(1_900);
        let (mut time, length) = PATTERNS.iter().filter_map(parse).find(is_dated)?;
        match text[length..].trim_ascii() {
            b"" => {}
            b"Z" | b"UTC" | b"GMT" => time.set_offset(Some(jiff::tz::Offset::UTC)),
            offset => {
                let parse = |pattern| strtime::parse(pattern, offset).ok();
                time.set_offset(["%z", "%:z"].into_iter().find_map(parse)?.offset());
            }
        }
        self.place(&time)
    }

    fn place(&self, time: &strtime::BrokenDownTime) -> Option<Timestamp> {
        if time.offset().is_some() || time.timestamp().is_some() {
            time.to_timestamp().ok()
        } else if time.iana_time_zone().is_some() {
            Some(time.to_zoned_datetime().ok()?.timestamp())
        } else {
            self.local_zone()
                .to_timestamp(time.to_datetime().ok()?)
                .ok()
        }
    }

    fn local_zone(&self) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.zone.as_ref().unwrap_or(&UTC)
    }
}

fn zone(name: &str) -> Result<TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
}
