//! Picks the key, the time and the cost among the fields of a table or of JSON records.

use std::fmt;

use super::address::is_address;
use super::format::{Format, Layout, Syntax};
use super::names;
use super::number::Decimal;
use super::options::Options;
use super::problem::Problem;
use super::sink::Meaning;
use super::time::TimeStyle;
use crate::printable::excerpt;

/// How many records are looked at to choose the fields.
pub const SAMPLE_RECORDS: usize = 200;

/// The years 2000 to 2100, in epoch milliseconds and in a spreadsheet's day numbers.
const LIKELY_MILLIS: std::ops::Range<u64> = 946_684_800_000..4_102_444_800_000;
const LIKELY_DAYS: std::ops::Range<u64> = 36_526..73_051;

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Key,
    Time,
    Cost,
}

impl Role {
    pub fn flag(self) -> String {
        format!("--{self}")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Time => "time",
            Self::Cost => "cost",
        })
    }
}

/// A field, with those of its values in the sample that are not blank.
pub struct Field {
    pub name: Option<String>,
    values: Vec<Vec<u8>>,
}

impl Field {
    pub fn new(name: Option<String>) -> Self {
        let values = Vec::new();
        Self { name, values }
    }

    pub fn add(&mut self, value: &[u8]) {
        if !matches!(value, b"" | b"-") {
            self.values.push(value.to_vec());
        }
    }

    /// A few odd values, such as a title or a broken row, change nothing.
    fn mostly(&self, holds: impl Fn(&[u8]) -> bool) -> bool {
        let count = self.values.iter().filter(|value| holds(value)).count();
        count != 0 && count * 2 >= self.values.len()
    }

    pub fn is_named(&self, wanted: &str) -> bool {
        (self.name.as_deref()).is_some_and(|name| names::same(name, wanted))
    }

    fn example(&self) -> String {
        excerpt(self.values.first().map_or(b"", Vec::as_slice))
    }
}

/// Positions in the list of fields.
pub struct Choice {
    pub key: usize,
    pub time: usize,
    pub cost: Option<usize>,
    meaning: Meaning,
    layout: Layout,
}

impl Choice {
    pub fn into_format(self, syntax: Syntax) -> Format {
        Format {
            syntax,
            meaning: self.meaning,
            layout: self.layout,
        }
    }
}

pub struct Chooser<'a> {
    pub fields: &'a [Field],
    pub options: &'a Options,
    pub style: TimeStyle,
    /// Two numbers with no names are a user and a time, whatever their size.
    pub user_comes_first: bool,
}

impl Chooser<'_> {
    pub fn choose(mut self, format: &'static str) -> Result<Choice, Problem> {
        let cost = self.flagged(Role::Cost, &self.options.cost)?;
        let key = match self.flagged(Role::Key, &self.options.key)? {
            None => self.known_key()?,
            flagged => flagged,
        };
        let time = match self.flagged(Role::Time, &self.options.time)? {
            Some(time) => time,
            None => match self.known_time()? {
                Some(time) => time,
                None => self.infer_time(&[key, cost])?,
            },
        };
        let name_of = |field: usize| self.fields[field].name.as_deref();
        self.style.unit = self.style.unit.or(name_of(time).and_then(names::time_unit));
        self.check_times(time)?;
        let key = key.map_or_else(|| self.infer_key(time, cost), Ok)?;

        let unused_cost = (self.fields.iter())
            .find(|field| cost.is_none() && field.is_named("cost"))
            .and_then(|field| field.name.clone());
        let layout = Layout {
            format,
            key: self.label(key),
            time: self.label(time),
            cost: cost.map(|cost| self.label(cost)),
            unused_cost,
        };
        let meaning = Meaning {
            key_is_address: name_of(key).is_some_and(names::is_address),
            time_style: self.style,
        };
        Ok(Choice {
            key,
            time,
            cost,
            meaning,
            layout,
        })
    }

    fn flagged(&self, role: Role, flag: &Option<String>) -> Result<Option<usize>, Problem> {
        let Some(wanted) = flag else { return Ok(None) };
        let exact = self.all(|field| field.name.as_ref() == Some(wanted));
        let alike = self.all(|field| field.is_named(wanted));
        let numbered = (wanted.parse::<usize>().ok())
            .and_then(|number| number.checked_sub(1))
            .filter(|&field| field < self.fields.len());
        match self.only(role, if exact.is_empty() { &alike } else { &exact })? {
            None if numbered.is_none() => Err(Problem::NoSuchField {
                role,
                wanted: wanted.clone(),
                fields: self.list(0..self.fields.len()),
            }),
            named => Ok(named.or(numbered)),
        }
    }

    /// The best known name, passing over a field that is blank far more often than another.
    fn known_key(&self) -> Result<Option<usize>, Problem> {
        let known = self.ranked(names::key_rank);
        let filled = |field: usize| self.fields[field].values.len();
        let most = known.iter().map(|&field| filled(field)).max();
        let best = known.iter().find(|&&field| Some(filled(field) * 2) >= most);
        best.map_or(Ok(None), |&best| {
            self.only(Role::Key, &self.namesakes(best))
        })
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
            (&[first, _], &[large]) if large == first && !self.user_comes_first => None,
            // If it holds no times, the error about that says the most.
            _ if is_pair => free.last().copied(),
            _ => None,
        };
        time.ok_or_else(|| self.undecided(Role::Time, &free))
    }

    fn infer_key(&self, time: usize, cost: Option<usize>) -> Result<usize, Problem> {
        let free = self.free(&[Some(time), cost]);
        let addresses: Vec<_> = free
            .iter()
            .filter(|&&field| self.fields[field].mostly(is_address))
            .collect();
        let is_bare = |field: usize| self.fields[field].name.is_none();
        match (&free[..], &addresses[..]) {
            (&[only], _) if is_bare(only) || !self.holds_times(only) => Ok(only),
            (&[first, ..], _)
                if is_bare(first) && first + 1 == time && !self.holds_times(first) =>
            {
                Ok(first)
            }
            (_, &[&only]) => Ok(only),
            _ => Err(self.undecided(Role::Key, &free)),
        }
    }

    /// Refuses times that would be misread, or not read at all.
    fn check_times(&self, time: usize) -> Result<(), Problem> {
        let field = &self.fields[time];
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

    fn holds_times(&self, field: usize) -> bool {
        self.fields[field].mostly(|value| self.style.read(value).is_some())
    }

    /// As `holds_times`, but small numbers do not count.
    fn holds_dates(&self, field: usize) -> bool {
        let is_likely = |millis| LIKELY_MILLIS.contains(&millis);
        self.fields[field].mostly(|value| {
            self.style.date(value).is_some() || self.style.read(value).is_some_and(is_likely)
        })
    }

    fn all(&self, matches: impl Fn(&Field) -> bool) -> Vec<usize> {
        (0..self.fields.len())
            .filter(|&field| matches(&self.fields[field]))
            .collect()
    }

    fn free(&self, taken: &[Option<usize>]) -> Vec<usize> {
        let mut free = self.all(|field| !field.values.is_empty());
        free.retain(|&field| !taken.contains(&Some(field)));
        free
    }

    fn ranked(&self, rank: fn(&str) -> Option<usize>) -> Vec<usize> {
        let rank_of = |field: &Field| field.name.as_deref().and_then(rank);
        let mut known = self.all(|field| rank_of(field).is_some());
        known.sort_by_cached_key(|&field| rank_of(&self.fields[field]));
        known
    }

    fn namesakes(&self, field: usize) -> Vec<usize> {
        self.all(|other| other.name == self.fields[field].name)
    }

    fn only(&self, role: Role, candidates: &[usize]) -> Result<Option<usize>, Problem> {
        match candidates {
            [] | [_] => Ok(candidates.first().copied()),
            _ => Err(Problem::Undecided {
                role,
                fields: self.numbered_list(candidates),
            }),
        }
    }

    fn undecided(&self, role: Role, candidates: &[usize]) -> Problem {
        let fields = match candidates {
            [] => self.list(0..self.fields.len()),
            _ => self.list(candidates.iter().copied()),
        };
        Problem::Undecided { role, fields }
    }

    fn label(&self, field: usize) -> String {
        match &self.fields[field].name {
            Some(name) => excerpt(name.as_bytes()),
            None => format!("column {}", field + 1),
        }
    }

    /// The fields as a flag would name them.
    fn list(&self, fields: impl Iterator<Item = usize>) -> String {
        join(fields.map(|field| match self.fields[field].name {
            Some(_) => self.label(field),
            None => self.numbered_list(&[field]),
        }))
    }

    fn numbered_list(&self, fields: &[usize]) -> String {
        join(
            fields
                .iter()
                .map(|&field| format!("{} (`{}`)", field + 1, self.fields[field].example())),
        )
    }
}

fn join(mut items: impl Iterator<Item = String>) -> String {
    const MAX_LISTED: usize = 40;
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    listed.extend(items.next().map(|_| "…".to_owned()));
    listed.join(", ")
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
