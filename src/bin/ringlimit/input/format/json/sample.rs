//! The fields that the first JSON records have.

use std::collections::HashMap;

use serde_json::Value;

use super::pick::{Path, Step};
use crate::input::format::sample::{Field, SAMPLE_RECORDS};
use crate::input::options::Options;
use crate::input::text::address::is_address;
use crate::input::text::names;

/// Fields beyond these bounds are not looked at, so that a strange record costs little.
const MAX_FIELDS: usize = 2_048;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// Nested fields are among them.
#[derive(Default)]
pub struct Sample {
    pub fields: Vec<Field>,
    pub paths: Vec<Path>,
    pub records: usize,
    positions: HashMap<Path, usize>,
}

impl Sample {
    /// A server may log much else before its first request, so those records do not count.
    pub fn of<'a>(records: impl Iterator<Item = (usize, &'a [u8])>, options: &Options) -> Self {
        let is_key = |name: &str| match &options.key {
            Some(flag) => names::same(flag, name),
            None => names::key_rank(name).is_some(),
        };
        let (mut sample, mut has_key, mut counted) = (Self::default(), false, 0);
        let parsed = records
            .filter_map(|(_, json)| serde_json::from_str(&String::from_utf8_lossy(json)).ok());
        for record in parsed {
            let known = sample.fields.len();
            match &record {
                Value::Object(_) => sample.add(&mut Path::new(), &record, 0),
                Value::Array(items) => {
                    for (index, item) in items.iter().enumerate() {
                        sample.add(&mut vec![Step::Index(index)], item, 0);
                    }
                }
                _ => continue,
            }
            sample.records += 1;
            let mut new_names = sample.fields[known..].iter().flat_map(|field| &field.name);
            has_key |= record.is_array() || new_names.any(|name| is_key(name));
            counted += usize::from(has_key);
            if counted == SAMPLE_RECORDS {
                break;
            }
        }
        sample
    }

    /// Whether the records themselves have a key and a time, leaving their lists aside.
    pub fn has_requests(&self, options: &Options) -> bool {
        let is_key = |field: &Field| is_named_key(field, options) || field.mostly(is_address);
        self.has_times(options) && self.own_fields().any(is_key)
    }

    /// The same, by their names alone.
    pub fn has_named_requests(&self, options: &Options) -> bool {
        self.own_fields().any(|field| is_named_key(field, options))
            && self.own_fields().any(|field| is_named_time(field, options))
    }

    /// In a pair, which has no names, any number may be the time.
    pub fn has_times(&self, options: &Options) -> bool {
        self.own_fields().any(|field| {
            field.name.is_none()
                || is_named_time(field, options)
                || field.holds_dates(&options.time_style)
        })
    }

    /// If it takes the fields `date` and `time` to make a time, puts the first date before each
    /// sampled time, and gives the positions of the two.
    pub fn join_date_and_time(&mut self, options: &Options) -> Option<(usize, usize)> {
        let (day, time) = Field::date_and_time(&self.fields, options)?;
        let date = self.fields[day].values.first()?;
        let join = |time: &Vec<u8>| [&date[..], time].join(&b' ');
        let joined = Vec::from_iter(self.fields[time].values.iter().map(join));
        (joined.iter()).find_map(|text| options.time_style.date(text))?;
        self.fields[time].values = joined;
        Some((day, time))
    }

    fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.is_in_list())
    }

    /// `items` is the length of the longest list that the value lies in.
    fn add(&mut self, path: &mut Path, value: &Value, items: usize) {
        let is_full = self.fields.len() == MAX_FIELDS && !self.positions.contains_key(path);
        match value {
            _ if path.len() > MAX_DEPTH || (is_full && !value.is_object()) => {}
            Value::Object(members) => {
                for (name, member) in members
                    .iter()
                    .filter(|(name, _)| name.len() <= MAX_NAME_BYTES)
                {
                    path.push(Step::Name(name.as_str().into()));
                    self.add(path, member, items);
                    path.pop();
                }
            }
            Value::Array(list) => {
                let first = list.first().unwrap_or(&Value::Null);
                self.add(path, first, items.max(list.len()).max(1));
            }
            Value::Null => self.field(path, items).add(b""),
            Value::String(text) => self.field(path, items).add(text.trim().as_bytes()),
            _ => self.field(path, items).add(value.to_string().as_bytes()),
        }
    }

    fn field(&mut self, path: &Path, items: usize) -> &mut Field {
        let position = *self.positions.entry(path.clone()).or_insert_with(|| {
            let names = path.iter().map(|step| match step {
                Step::Name(name) => Some(&**name),
                Step::Index(_) => None,
            });
            let names: Option<Vec<_>> = names.collect();
            self.fields
                .push(Field::new(names.map(|names| names.join("."))));
            self.paths.push(path.clone());
            self.paths.len() - 1
        });
        let field = &mut self.fields[position];
        field.most_items = field.most_items.max(items);
        field
    }
}

fn is_named_key(field: &Field, options: &Options) -> bool {
    field.has_name(|name| names::is_known(name, &options.key, names::key_rank))
}

fn is_named_time(field: &Field, options: &Options) -> bool {
    field.has_name(|name| names::is_known(name, &options.time, names::time_rank))
}
