//! What all formats have in common: each gives numbered fields, and a sample of their values.

use crate::input::options::Options;
use crate::input::problem::Reason;
use crate::input::text::names;
use crate::input::text::time::TimeStyle;
use crate::printable::excerpt;

/// How many records are looked at to choose the fields.
pub const SAMPLE_RECORDS: usize = 200;

/// The years 2000 to 2100.
const LIKELY_MILLIS: std::ops::Range<u64> = 946_684_800_000..4_102_444_800_000;

/// Where a format hands in its records, each with its offset in the block.
pub trait Records {
    /// `field` gives a field's text by its position. One that is missing is empty.
    fn take<'a>(&mut self, offset: usize, field: impl Fn(usize) -> &'a [u8]);

    fn skip(&mut self, offset: usize, reason: Reason);
}

/// A field, with those of its values in the sample that are not blank.
pub struct Field {
    pub name: Option<String>,
    pub values: Vec<Vec<u8>>,
    /// The longest JSON list that it lies in, of which only the first item is read. 0 if there is none.
    pub most_items: usize,
}

impl Field {
    pub fn new(name: Option<String>) -> Self {
        Self {
            name,
            values: Vec::new(),
            most_items: 0,
        }
    }

    /// The positions of the fields `date` and `time`.
    pub fn date_and_time(fields: &[Self], options: &Options) -> Option<(usize, usize)> {
        let position = |name| fields.iter().position(|field| field.is_named(name));
        position("date").zip(position(options.time.as_deref().unwrap_or("time")))
    }

    pub fn is_in_list(&self) -> bool {
        self.most_items != 0
    }

    /// Whether it mostly holds dates. A number counts only if it is a time in the years 2000 to 2100.
    pub fn holds_dates(&self, style: &TimeStyle) -> bool {
        let is_likely = |millis| LIKELY_MILLIS.contains(&millis);
        self.mostly(|value| style.date(value).is_some() || style.read(value).is_some_and(is_likely))
    }

    pub fn add(&mut self, value: &[u8]) {
        if !matches!(value, b"" | b"-") && self.values.len() < SAMPLE_RECORDS {
            self.values.push(value.to_vec());
        }
    }

    /// A few odd values, such as a title or a broken row, change nothing.
    pub fn mostly(&self, holds: impl Fn(&[u8]) -> bool) -> bool {
        let count = self.values.iter().filter(|value| holds(value)).count();
        count != 0 && count * 2 >= self.values.len()
    }

    pub fn is_named(&self, wanted: &str) -> bool {
        self.has_name(|name| names::same(name, wanted))
    }

    pub fn has_name(&self, test: impl FnOnce(&str) -> bool) -> bool {
        self.name.as_deref().is_some_and(test)
    }

    pub fn example(&self) -> String {
        excerpt(self.values.first().map_or(b"", Vec::as_slice))
    }
}

/// Fills fields from the first records that a format reads.
pub struct Sampler {
    pub fields: Vec<Field>,
    pub records: usize,
}

impl Records for Sampler {
    fn take<'a>(&mut self, _: usize, field: impl Fn(usize) -> &'a [u8]) {
        if self.records < SAMPLE_RECORDS {
            (self.fields.iter_mut().enumerate())
                .for_each(|(position, own)| own.add(field(position)));
        }
        self.records += 1;
    }

    fn skip(&mut self, _: usize, _: Reason) {}
}
