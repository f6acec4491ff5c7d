//! JSON Lines, and JSON arrays. A record is an object, or an array such as `[user, time]`.

mod pick;

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::Value;

use self::pick::{Path, Step};
use super::sample::{Field, Records, SAMPLE_RECORDS};
use crate::input::bytes::blocks::Framing;
use crate::input::bytes::lines::lines;
use crate::input::options::Options;
use crate::input::problem::Reason;
use crate::input::text::names;

/// Fields beyond these bounds are not looked at, so that a strange record costs little.
const MAX_FIELDS: usize = 2_048;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 256;

pub struct Json {
    pub framing: Framing,
    /// The path to each field.
    paths: Vec<Path>,
}

/// Whether `text`, whose first line is `line`, starts with JSON records.
pub fn starts_at(text: &[u8], line: &[u8]) -> bool {
    let is_record =
        matches!(line, [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(line).is_ok();
    is_record || line == b"{" || array_contents(text).is_some()
}

/// What follows the opening bracket of an array of records.
fn array_contents(text: &[u8]) -> Option<&[u8]> {
    let contents = text.trim_ascii_start().strip_prefix(b"[")?;
    matches!(contents.trim_ascii_start(), [b'[' | b'{' | b']', ..]).then_some(contents)
}

impl Json {
    /// The JSON that starts at an offset, with its name, its fields and where its records start.
    pub fn detect(
        head: &[u8],
        offset: usize,
        options: &Options,
    ) -> Option<(Self, &'static str, Vec<Field>, usize)> {
        let (_, first_line) = lines(&head[offset..]).next().unwrap_or_default();
        let (framing, start, name) = match array_contents(&head[offset..]) {
            Some(contents) => (Framing::Values, head.len() - contents.len(), "JSON array"),
            None if first_line == b"{" => (Framing::Values, offset, "JSON"),
            None => (Framing::Lines, 0, "JSON Lines"),
        };
        let Sample { fields, paths, .. } = Sample::of(framing.records(&head[start..]), options);
        (!fields.is_empty()).then_some((Self { framing, paths }, name, fields, start))
    }

    /// The error is the offset of a syntax error, past which there is no telling where the elements
    /// of an array start.
    pub fn read(
        &self,
        block: &[u8],
        wanted: &[usize],
        records: &mut impl Records,
    ) -> Result<(), usize> {
        let paths = Vec::from_iter(wanted.iter().map(|&field| &*self.paths[field]));
        let position = |field| wanted.iter().position(|&own| own == field);
        for (offset, json) in self.framing.records(block) {
            match &pick::texts(json, &paths) {
                Some(texts) => records.take(offset, |field| {
                    position(field).map_or(b"", |at| texts[at].as_bytes())
                }),
                None if self.framing == Framing::Values => return Err(offset),
                None => records.skip(offset, Reason::BadJson),
            }
        }
        Ok(())
    }
}

/// The fields of the first records, nested ones included.
#[derive(Default)]
struct Sample {
    fields: Vec<Field>,
    paths: Vec<Path>,
    positions: HashMap<Path, usize>,
}

impl Sample {
    /// A server may log much else before its first request, so those records do not count.
    fn of<'a>(records: impl Iterator<Item = (usize, &'a [u8])>, options: &Options) -> Self {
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
                Value::Object(_) => sample.add(&mut Path::new(), &record),
                Value::Array(items) => {
                    for (index, item) in items.iter().enumerate() {
                        sample.add(&mut vec![Step::Index(index)], item);
                    }
                }
                _ => continue,
            }
            let mut new_names = sample.fields[known..].iter().flat_map(|field| &field.name);
            has_key |= record.is_array() || new_names.any(|name| is_key(name));
            counted += usize::from(has_key);
            if counted == SAMPLE_RECORDS {
                break;
            }
        }
        sample
    }

    fn add(&mut self, path: &mut Path, value: &Value) {
        let is_full = self.fields.len() == MAX_FIELDS && !self.positions.contains_key(path);
        match value {
            _ if path.len() > MAX_DEPTH || (is_full && !value.is_object()) => {}
            Value::Object(members) => {
                for (name, member) in members
                    .iter()
                    .filter(|(name, _)| name.len() <= MAX_NAME_BYTES)
                {
                    path.push(Step::Name(name.as_str().into()));
                    self.add(path, member);
                    path.pop();
                }
            }
            Value::Array(items) => self.add(path, items.first().unwrap_or(&Value::Null)),
            Value::Null => self.field(path).add(b""),
            Value::String(text) => self.field(path).add(text.trim().as_bytes()),
            _ => self.field(path).add(value.to_string().as_bytes()),
        }
    }

    fn field(&mut self, path: &Path) -> &mut Field {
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
        &mut self.fields[position]
    }
}
