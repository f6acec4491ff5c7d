//! CSV, TSV and their kin.

mod quotes;
mod sample;

use csv::{ByteRecord, ReaderBuilder, Terminator};

pub use self::quotes::whole_rows;
pub use self::sample::Rows;
use super::blocks::Framing;
use super::sink::{Meaning, Reason, Record, Sink};

pub struct Table {
    delimiter: u8,
    /// A row with cells beyond these has lost a quote, and its cells may have moved.
    columns: usize,
    key: usize,
    time: usize,
    /// The column of the day, if the time column has only the time of day.
    day: Option<usize>,
    cost: Option<usize>,
}

impl Table {
    pub fn framing(&self) -> Framing {
        Framing::Rows {
            delimiter: self.delimiter,
        }
    }

    pub fn read(&self, block: &[u8], meaning: &Meaning, sink: &mut Sink) {
        let mut joined = Vec::new();
        for_each_row(block, self.delimiter, |offset, row| {
            let cell = |column| row.get(column).map_or(&b""[..], trim);
            let is_blank_from = |first| (first..row.len()).all(|column| cell(column).is_empty());
            let mut record = Record {
                key: cell(self.key),
                time: cell(self.time),
                cost: self.cost.map(cell),
            };
            if let Some(day) = self.day {
                joined = [cell(day), record.time].join(&b' ');
                record.time = &joined;
            }
            if !is_blank_from(self.columns) {
                sink.take(offset, Err(Reason::ExtraCells), meaning);
            } else if !record.key.is_empty() || !is_blank_from(0) {
                sink.take(offset, Ok(record), meaning);
            }
            true
        });
    }
}

/// Visits each row with its offset, for as long as `visit` says to go on.
#[inline]
fn for_each_row(text: &[u8], delimiter: u8, mut visit: impl FnMut(usize, &ByteRecord) -> bool) {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(text);
    let (mut row, mut offset) = (ByteRecord::new(), 0);
    // Rows of any width, read from memory, cannot fail.
    while reader.read_byte_record(&mut row).unwrap_or(false) && visit(offset, &row) {
        offset = reader.position().byte() as usize;
    }
}

/// Drops the spaces around a cell, and quotes that were not seen as such behind a space.
#[inline]
fn trim(cell: &[u8]) -> &[u8] {
    if let [first, .., last] = cell
        && first.is_ascii_graphic()
        && last.is_ascii_graphic()
    {
        return cell;
    }
    // Files that were joined have byte order marks in the middle.
    let is_space = |character: char| character.is_whitespace() || character == '\u{feff}';
    let trimmed = match str::from_utf8(cell) {
        Ok(text) => text.trim_matches(is_space).as_bytes(),
        Err(_) => cell.trim_ascii(),
    };
    match trimmed {
        [b'"', inside @ .., b'"'] if cell[0] != b'"' => inside,
        _ => trimmed,
    }
}
