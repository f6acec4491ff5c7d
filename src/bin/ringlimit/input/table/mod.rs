//! CSV, TSV and their kin.

mod quotes;
mod sample;

use csv::{ByteRecord, ReaderBuilder, Terminator};
use memchr::{memchr, memchr2_iter};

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
        if memchr(b'"', block).is_some() {
            return for_each_row(block, self.delimiter, |offset, row| {
                self.take(offset, row.len(), |column| row.get(column), meaning, sink);
                true
            });
        }
        // With no quote in sight the cells can be used where they stand, in half the time.
        let (mut cells, mut row_start, mut cell_start) = (Vec::new(), 0, 0);
        for end in memchr2_iter(self.delimiter, b'\n', block).chain([block.len()]) {
            cells.push(&block[cell_start..end]);
            cell_start = end + 1;
            if block.get(end) != Some(&self.delimiter) {
                let cell = |column: usize| cells.get(column).copied();
                self.take(row_start, cells.len(), cell, meaning, sink);
                cells.clear();
                row_start = cell_start;
            }
        }
    }

    #[inline(always)]
    fn take<'a>(
        &self,
        offset: usize,
        width: usize,
        untrimmed: impl Fn(usize) -> Option<&'a [u8]>,
        meaning: &Meaning,
        sink: &mut Sink,
    ) {
        let cell = |column| trim(untrimmed(column).unwrap_or_default());
        let is_blank_from = |first| (first..width).all(|column| cell(column).is_empty());
        let joined = (self.day).map(|day| [cell(day), cell(self.time)].join(&b' '));
        let record = Record {
            key: cell(self.key),
            time: joined.as_deref().unwrap_or(cell(self.time)),
            cost: self.cost.map(cell),
        };
        if width > self.columns && !is_blank_from(self.columns) {
            sink.take(offset, Err(Reason::ExtraCells), meaning);
        } else if !record.key.is_empty() || !is_blank_from(0) {
            sink.take(offset, Ok(record), meaning);
        }
    }
}

pub fn reader(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// Visits each row with its offset, for as long as `visit` says to go on.
#[inline]
fn for_each_row(text: &[u8], delimiter: u8, mut visit: impl FnMut(usize, &ByteRecord) -> bool) {
    let mut reader = reader(text, delimiter);
    let (mut row, mut offset) = (ByteRecord::new(), 0);
    // Rows of any width, read from memory, cannot fail.
    while reader.read_byte_record(&mut row).unwrap_or(false) && visit(offset, &row) {
        offset = reader.position().byte() as usize;
    }
}

/// Drops the spaces around a cell, and quotes that were not seen as such behind a space.
#[inline(always)]
fn trim(cell: &[u8]) -> &[u8] {
    match cell {
        [first, .., last] | [first, .., last, b'\r']
            if first.is_ascii_graphic() && last.is_ascii_graphic() =>
        {
            cell.strip_suffix(b"\r").unwrap_or(cell)
        }
        _ => trim_slowly(cell),
    }
}

fn trim_slowly(cell: &[u8]) -> &[u8] {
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
