//! What all formats have in common: each gives numbered fields, and a sample of their values.

use crate::input::problem::Reason;
use crate::input::text::names;
use crate::printable::excerpt;

/// How many records are looked at to choose the fields.
pub const SAMPLE_RECORDS: usize = 200;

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
}

impl Field {
    pub fn new(name: Option<String>) -> Self {
        let values = Vec::new();
        Self { name, values }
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
