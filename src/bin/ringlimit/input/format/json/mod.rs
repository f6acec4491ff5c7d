//! JSON Lines, arrays, streams and batches. A record is an object, or an array such as `[user, time]`.

mod batches;
mod pick;
mod sample;

use serde::de::IgnoredAny;

pub use self::batches::Unbatched;
use self::pick::Path;
use self::sample::Sample;
use super::sample::{Field, Records};
use crate::input::bytes::blocks::Framing;
use crate::input::bytes::lines::{MAX_RECORD_BYTES, lines};
use crate::input::options::{Kind, Options};
use crate::input::problem::Reason;

pub struct Json {
    pub framing: Framing,
    /// Whether its records are the items of lists, which [`Unbatched`] takes out.
    pub is_batched: bool,
    /// Whether it is read as plain records, though it might be batches.
    pub may_be_batched: bool,
    /// The path to each field.
    paths: Vec<Path>,
    /// The fields of the day and of the time of day, if it takes both to make a time.
    split_time: Option<(usize, usize)>,
}

/// Whether `text`, whose first line is `line`, starts with JSON records.
pub fn starts_at(text: &[u8], line: &[u8]) -> bool {
    let is_record = matches!(line, [b'{' | b'[', ..]) && is_one_value(line);
    is_record || starts_stream(line) || array_contents(text).is_some()
}

fn is_one_value(line: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// Whether a line starts objects that do not each have a line of their own.
fn starts_stream(line: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    let may_go_on = line.len() >= MAX_RECORD_BYTES / 2 || matches!(line, [.., b'{' | b'[' | b',']);
    line.starts_with(b"{")
        && match values.next() {
            Some(Err(error)) => error.is_eof() && may_go_on,
            _ => line[values.byte_offset()..].trim_ascii().starts_with(b"{"),
        }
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
        let (mut framing, mut start, mut name) = match array_contents(&head[offset..]) {
            Some(contents) => (Framing::Values, head.len() - contents.len(), "JSON array"),
            None if starts_stream(first_line) => (Framing::Values, offset, "JSON"),
            None => (Framing::Lines, 0, "JSON Lines"),
        };
        let mut sample = Sample::of(framing.records(&head[start..]), options);

        let has_lists = sample.fields.is_empty() || sample.fields.iter().any(Field::is_in_list);
        let text = &head[start.max(offset)..];
        let items = batches::items_in(if has_lists { text } else { b"" });
        let items = Sample::of(Framing::Values.records(&items), options);
        let has_own_requests = sample.has_requests(options);
        let is_either = has_own_requests && items.has_named_requests(options);
        let is_batched = options.format == Some(Kind::Batches)
            || match has_own_requests {
                true => is_either && sample.records == 1 && items.records > 1,
                false => items.has_times(options),
            };
        if is_batched {
            (framing, start, name) = (Framing::Values, start.max(offset), "JSON batches");
            sample = items;
        }
        let json = Self {
            framing,
            is_batched,
            may_be_batched: is_either && !is_batched,
            split_time: sample.join_date_and_time(options),
            paths: sample.paths,
        };
        (!sample.fields.is_empty()).then_some((json, name, sample.fields, start))
    }

    /// The error is the offset of a syntax error, past which there is no telling where the elements
    /// of an array start.
    pub fn read(
        &self,
        block: &[u8],
        wanted: &[usize],
        records: &mut impl Records,
    ) -> Result<(), usize> {
        let wanted = [wanted, self.split_time.map(|(day, _)| day).as_slice()].concat();
        let paths = Vec::from_iter(wanted.iter().map(|&field| &*self.paths[field]));
        let position = |field| wanted.iter().position(|&own| own == field);
        let split_time =
            (self.split_time).and_then(|(day, time)| position(day).zip(position(time)));
        for (offset, json) in self.framing.records(block) {
            match &mut pick::texts(json, &paths) {
                Some(texts) => {
                    if let Some((day, time)) = split_time {
                        texts[time] = [&*texts[day], &*texts[time]].join(" ").into();
                    }
                    records.take(offset, |field| {
                        position(field).map_or(b"", |at| texts[at].as_bytes())
                    });
                }
                None if self.framing == Framing::Values => return Err(offset),
                None => records.skip(offset, Reason::BadJson),
            }
        }
        Ok(())
    }
}
