//! Limits as text.

use std::fmt;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::time::Duration;

use super::error::Error;

/// Units of time in milliseconds, longest first.
const UNITS: [(&str, u64); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1_000),
    ("ms", 1),
];

/// A limit per window, as read from or written to text.
///
/// The forms are `"5,2"` (5 per 2 seconds) and `"100/1m"` or `"10/s"`, with the units `ms`, `s`,
/// `m`, `h` and `d`. Spaces are allowed.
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
        parse(text).map_err(|cause| Error::InvalidLimits {
            text: text.to_owned(),
            cause,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.window.as_millis();
        let (unit, length) = UNITS
            .into_iter()
            .find(|&(_, length)| millis.is_multiple_of(length.into()))
            .unwrap_or(("ms", 1));
        write!(f, "{}/{}{unit}", self.limit, millis / u128::from(length))
    }
}

fn parse(text: &str) -> Result<Rate, &'static str> {
    let (limit, window, unit) = if let Some((limit, period)) = text.split_once('/') {
        let period = period.trim();
        let count = period.trim_end_matches(char::is_alphabetic);
        let (_, unit) = UNITS
            .into_iter()
            .find(|&(name, _)| name == &period[count.len()..])
            .ok_or("the window's unit must be ms, s, m, h or d")?;
        (limit, if count.is_empty() { "1" } else { count }, unit)
    } else {
        let (limit, seconds) = text.split_once(',').ok_or("the window is missing")?;
        (limit, seconds, 1_000)
    };

    let limit = limit
        .trim()
        .parse()
        .map_err(|_| "the limit must be a whole number from 0 to 4294967295")?;
    let too_long = "the window must be at most 10^9 s";
    let count: u64 = window
        .trim()
        .parse()
        .map_err(|error: ParseIntError| match error.kind() {
            IntErrorKind::PosOverflow => too_long,
            _ => "the window must be a positive whole number",
        })?;
    match count.saturating_mul(unit) {
        0 => Err("the window must not be 0"),
        millis if millis > super::time::MAX_WINDOW_MILLIS => Err(too_long),
        millis => Ok(Rate {
            limit,
            window: Duration::from_millis(millis),
        }),
    }
}
