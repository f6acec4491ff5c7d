//! Limits as text.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::calendar::MONTH_MILLIS;
use super::error::Error;
use super::time::MAX_WINDOW_MILLIS;

/// Units of time in milliseconds, longest first, each with its names. The first name is printed.
const UNITS: [(u64, &[&str]); 6] = [
    (604_800_000, &["w", "wk", "wks", "week", "weeks"]),
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1_000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "msec", "millisecond", "milliseconds"]),
];

const CALENDAR_UNITS: [(u64, &[&str]); 2] = [
    (12 * MONTH_MILLIS, &["y", "yr", "year", "years"]),
    (MONTH_MILLIS, &["mo", "month", "months"]),
];

/// What may follow a limit's number.
const NOUNS: [&str; 6] = ["", "r", "req", "reqs", "request", "requests"];

const THOUSANDS_MARKS: [char; 7] = [',', '_', '\'', '’', ' ', '\u{a0}', '\u{202f}'];

const BAD_LIMIT: &str = "the limit must be a number from 0 to 4294967295";
const BAD_WINDOW: &str = "the window must be a positive whole number of milliseconds";
const TOO_LONG: &str = "the window must be at most 10^9 s";

/// A limit per window, as read from or written to text.
///
/// It reads `"100/1m"`, `"100/minute"`, `"10r/s"` and `"1,000 requests per 2 hours"`, with units from
/// milliseconds to weeks, and `"5,2"` for 5 per 2 seconds. A fraction lengthens the window until it
/// is whole: `"0.5/s"` is 1 per 2 seconds.
///
/// ```
/// use std::time::Duration;
///
/// let rate: ringlimit::Rate = "100, 60".parse()?;
/// assert_eq!((rate.limit, rate.window), (100, Duration::from_secs(60)));
/// assert_eq!(rate.to_string(), "100/1m");
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// Units admitted per window.
    pub limit: u32,
    /// The length of the window.
    pub window: Duration,
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match read(text)? {
            (rate, false) => Ok(rate),
            _ => Err(invalid(
                text,
                "months and years vary in length, so write the window in days",
            )),
        }
    }
}

/// A rate, and whether its window stands for a number of calendar months.
pub(crate) fn read(text: &str) -> Result<(Rate, bool), Error> {
    parse(text).map_err(|cause| invalid(text, cause))
}

/// A time with its unit, written as a window is.
#[cfg(any(feature = "config", all(feature = "http", feature = "snapshot")))]
pub(crate) fn read_span(text: &str) -> Option<Duration> {
    let (rate, is_in_months) = parse(&format!("1/{text}")).ok()?;
    (!is_in_months).then_some(rate.window)
}

fn invalid(text: &str, cause: &'static str) -> Error {
    let text = text.to_owned();
    Error::InvalidLimits { text, cause }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.limit, Span(self.window))
    }
}

/// A duration, printed in the longest unit that divides it.
pub(crate) struct Span(pub(crate) Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        // Weeks are printed as days, which every release reads.
        let divides = |(length, _): &&(u64, _)| millis.is_multiple_of((*length).into());
        let (length, names) = UNITS[1..].iter().find(divides).unwrap_or(&UNITS[5]);
        write!(f, "{}{}", millis / u128::from(*length), names[0])
    }
}

fn parse(text: &str) -> Result<(Rate, bool), &'static str> {
    let lower = text.to_ascii_lowercase();
    let word_at = lower
        .find("per")
        .filter(|&at| lower[..at].ends_with(char::is_whitespace));
    let (limit, count, unit) =
        if let Some((at, len)) = (text.find('/').zip(Some(1))).or(word_at.zip(Some(3))) {
            let (limit, noun) = split_word(&text[..at]);
            if !NOUNS.contains(&&*noun.to_ascii_lowercase()) {
                return Err(BAD_LIMIT);
            }
            let (count, unit) = split_word(&text[at + len..]);
            (
                limit,
                if count.is_empty() { "1" } else { count },
                unit_millis(unit)?,
            )
        } else {
            let (limit, seconds) = text.split_once(',').ok_or("the window is missing")?;
            if seconds.contains(',') {
                return Err("what follows the comma must be a positive whole number of seconds");
            }
            (limit, seconds, 1_000)
        };

    let (limit, stretch) = fraction(limit, BAD_LIMIT, BAD_LIMIT)?;
    let (count, parts) = fraction(count, BAD_WINDOW, TOO_LONG)?;
    let is_in_months = unit.is_multiple_of(MONTH_MILLIS);
    if is_in_months && parts != 1 {
        return Err("a number of months or years must be whole");
    }
    let millis = u128::from(count) * u128::from(unit);
    if !millis.is_multiple_of(parts.into()) {
        return Err(BAD_WINDOW);
    }
    match (millis / u128::from(parts)).saturating_mul(stretch.into()) {
        0 => Err("the window must not be 0"),
        millis if millis > MAX_WINDOW_MILLIS.into() => Err(TOO_LONG),
        millis => {
            let limit = limit.try_into().map_err(|_| BAD_LIMIT)?;
            let window = Duration::from_millis(millis as u64);
            Ok((Rate { limit, window }, is_in_months))
        }
    }
}

/// Splits off the letters that `text` ends with.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_at(text.trim_end_matches(char::is_alphabetic).len())
}

fn unit_millis(name: &str) -> Result<u64, &'static str> {
    let lower = name.to_ascii_lowercase();
    if name == "M" {
        return Err("M could be minutes or months, so write min");
    }
    (UNITS
        .iter()
        .chain(&CALENDAR_UNITS)
        .find(|(_, names)| names.contains(&&*lower)))
    .map(|&(millis, _)| millis)
    .ok_or("the window's unit must be ms, s, m, h, d, w or mo, or one of those spelt out")
}

/// A decimal number as a numerator and a denominator, in lowest terms.
fn fraction(
    text: &str,
    malformed: &'static str,
    too_large: &'static str,
) -> Result<(u64, u64), &'static str> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.replace(THOUSANDS_MARKS, "") + decimals;
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return Err(malformed);
    }
    let could_lead = |group: &str| (1..=3).contains(&group.len()) && !group.starts_with('0');
    if let Some((first, rest)) = whole.split_once(THOUSANDS_MARKS)
        && !(could_lead(first) && rest.split(THOUSANDS_MARKS).all(|group| group.len() == 3))
    {
        return Err("a mark between digits must separate thousands, and a fraction takes a point");
    }
    if decimals.len() == 3 && could_lead(whole) {
        return Err("a point before three digits could mark thousands or a fraction");
    }
    let places = decimals.trim_end_matches('0').len();
    digits.truncate((digits.len() - decimals.len() + places).max(1));
    let numerator: u64 = digits.parse().map_err(|_| too_large)?;
    let denominator = (places.try_into().ok())
        .and_then(|places| 10_u64.checked_pow(places))
        .ok_or(malformed)?;
    let common = gcd(numerator, denominator);
    Ok((numerator / common, denominator / common))
}

pub(crate) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
