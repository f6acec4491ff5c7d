//! Chooses the field that holds the time, and checks that it would be read right.

use super::choose::Chooser;
use crate::input::problem::{Problem, Role};
use crate::input::text::names;
use crate::input::text::number::Decimal;

/// The years 2000 to 2100, in a spreadsheet's day numbers.
const LIKELY_DAYS: std::ops::Range<u64> = 36_526..73_051;

impl Chooser<'_> {
    /// The field that holds the time. It is not one of those `taken`, unless a flag names it.
    pub fn time(&mut self, taken: &[Option<usize>]) -> Result<usize, Problem> {
        let time = match self.flagged(Role::Time, &self.options.time)? {
            Some(time) => time,
            None => self
                .known_time()?
                .map_or_else(|| self.infer_time(taken), Ok)?,
        };
        let name = self.fields[time].name.as_deref();
        self.style.unit = self.style.unit.or(name.and_then(names::time_unit));
        self.check_times(time)?;
        Ok(time)
    }

    fn known_time(&self) -> Result<Option<usize>, Problem> {
        let known = self.ranked(names::time_rank);
        // A field called "time" is a request's duration in some logs.
        let best = (known.iter().find(|&&field| self.holds_dates(field)))
            .or_else(|| known.iter().find(|&&field| self.holds_times(field)))
            .or(known.first());
        best.map_or(Ok(None), |&best| {
            self.only(Role::Time, &self.namesakes(best))
        })
    }

    fn infer_time(&self, taken: &[Option<usize>]) -> Result<usize, Problem> {
        let free = self.free(taken);
        let among = |holds: &dyn Fn(usize) -> bool| -> Vec<usize> {
            free.iter().copied().filter(|&field| holds(field)).collect()
        };
        let times = among(&|field| self.holds_times(field));
        let dates = among(&|field| self.holds_dates(field));
        let is_written_out =
            |field: usize| self.fields[field].mostly(|value| self.style.date(value).is_some());
        let is_bare = self.fields.iter().all(|field| field.name.is_none());
        let is_pair = is_bare && free.len() <= 2;
        let time = match (&times[..], &dates[..]) {
            (_, &[only]) if is_written_out(only) || !is_pair => Some(only),
            (&[only], _) if is_bare => Some(only),
            // A large number before a small one may be a time or a user's number.
            (&[first, _], &[large]) if large == first && !self.format.has_user_first() => None,
            // Choose the last field even if it holds no times, because the error about that is the most
            // helpful.
            _ if is_pair => free.last().copied(),
            _ => None,
        };
        time.ok_or_else(|| self.undecided(Role::Time, &free))
    }

    /// Refuses times that would be misread, or not read at all.
    fn check_times(&self, time: usize) -> Result<(), Problem> {
        let field = &self.fields[time];
        if field.most_items > 1 {
            return Err(Problem::ListOfTimes(self.label(time)));
        }
        let readable = field
            .values
            .iter()
            .any(|value| self.style.read(value).is_some());
        if !readable && !field.values.is_empty() {
            return Err(Problem::UnreadableTimes {
                field: self.label(time),
                value: field.example(),
            });
        }
        if field.mostly(is_rounded) {
            return Err(Problem::RoundedTime(field.example()));
        }
        let numbers = || {
            field
                .values
                .iter()
                .filter_map(|value| Decimal::read(value, self.style.comma))
        };
        let may_be_days = numbers().all(|number| LIKELY_DAYS.contains(&number.whole))
            && numbers().any(|number| number.billionths % 1_000_000 != 0);
        if may_be_days && self.style.unit.is_none() && self.style.pattern.is_none() {
            return Err(Problem::SecondsOrDays(field.example()));
        }
        Ok(())
    }

    pub(super) fn holds_times(&self, field: usize) -> bool {
        self.fields[field].mostly(|value| self.style.read(value).is_some())
    }

    fn holds_dates(&self, field: usize) -> bool {
        self.fields[field].holds_dates(&self.style)
    }
}

/// Whether a number such as `1.71547E+09` has too few digits left to give the second.
fn is_rounded(value: &[u8]) -> bool {
    const EPOCH_SECONDS_DIGITS: usize = 10;
    let parts = str::from_utf8(value)
        .ok()
        .and_then(|text| text.split_once("E+"));
    parts.is_some_and(|(mantissa, exponent)| {
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
        digits < EPOCH_SECONDS_DIGITS && exponent.parse().is_ok_and(|exponent: u8| exponent >= 9)
    })
}
