//! Splits a table's rows into cells.

use csv::{ByteRecord, ReaderBuilder, Terminator};

use crate::input::format::sample::Records;
use crate::input::problem::Reason;
use crate::input::text::number::Comma;

pub struct Table {
    pub delimiter: u8,
    /// A row with cells beyond these has lost a quote, and its cells may have moved.
    pub(super) columns: usize,
    /// The columns of the day and of the time of day, if it takes both to make a time.
    pub(super) split_time: Option<(usize, usize)>,
}

impl Table {
    pub fn read(&self, block: &[u8], records: &mut impl Records) {
        for_each_row(block, self.delimiter, |offset, row| {
            self.take(offset, row, records);
            true
        });
    }

    #[inline(always)]
    fn take(&self, offset: usize, row: &ByteRecord, records: &mut impl Records) {
        let (cell, width) = (
            |column| trim(row.get(column).unwrap_or_default()),
            row.len(),
        );
        let is_blank_from = |first| (first..width).all(|column| cell(column).is_empty());
        if width > self.columns && !is_blank_from(self.columns) {
            records.skip(offset, Reason::ExtraCells);
        } else if !is_blank_from(0) {
            let joined =
                (self.split_time).map(|(day, time)| (time, [cell(day), cell(time)].join(&b' ')));
            records.take(
                offset,
                #[inline(always)]
                |column| match &joined {
                    Some((time, text)) if *time == column => text,
                    _ => cell(column),
                },
            );
        }
    }
}

/// Where commas are decimal marks, spreadsheets put semicolons between cells.
pub fn comma_beside(delimiter: u8) -> Comma {
    if delimiter == b';' {
        Comma::DecimalMark
    } else {
        Comma::Thousands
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
pub(super) fn for_each_row(
    text: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(usize, &ByteRecord) -> bool,
) {
    let mut reader = reader(text, delimiter);
    let (mut row, mut offset) = (ByteRecord::new(), 0);
    // Rows of any width, read from memory, cannot fail.
    while reader.read_byte_record(&mut row).unwrap_or(false) && visit(offset, &row) {
        offset = reader.position().byte() as usize;
    }
}

/// Drops the spaces around a cell. In `a, "b"` the CSV reader takes the quotes for text, so they
/// are dropped too.
#[inline(always)]
pub(super) fn trim(cell: &[u8]) -> &[u8] {
    // Most cells need no trimming. Testing for that first saves a tenth of a replay's time.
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
