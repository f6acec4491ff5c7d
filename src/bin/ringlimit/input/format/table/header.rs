//! Finds a table's delimiter and header in its first rows.

use super::rows::{Table, comma_beside, for_each_row, trim};
use crate::input::format::sample::{Field, SAMPLE_RECORDS};
use crate::input::options::Options;
use crate::input::text::names;
use crate::input::text::time::TimeStyle;

/// If several delimiters fit equally well, the last wins, because a comma may also be a decimal
/// mark.
const DELIMITERS: [u8; 4] = *b",|;\t";

/// Text with more cells to a row is not taken for a table. Spreadsheets stop here too.
const MAX_COLUMNS: usize = 16_384;

/// The first rows that are not blank, as one delimiter splits them.
pub struct Rows {
    delimiter: u8,
    style: TimeStyle,
    rows: Vec<Row>,
    header: Option<usize>,
    /// Where the row after the sample starts.
    end: usize,
}

struct Row {
    offset: usize,
    cells: Vec<Vec<u8>>,
    has_time: bool,
    /// If the row could be the header: how many of the key and the time it has a known name for,
    /// from 0 to 2.
    names: usize,
}

impl Rows {
    /// The rows under the delimiter that makes the most sense of them, if any does.
    pub fn sample(head: &[u8], options: &Options) -> Option<Self> {
        let delimiters = options
            .delimiter
            .map_or(DELIMITERS.to_vec(), |only| vec![only]);
        let samples = delimiters
            .into_iter()
            .map(|delimiter| Self::split(head, delimiter, options));
        let best = samples.max_by_key(Self::merit)?;
        (best.merit() != (0, 0)).then_some(best)
    }

    /// Whether this is a table before a line that looks like another format.
    pub fn starts_before(&self, offset: usize) -> bool {
        match self.header {
            Some(header) => self.rows[header].offset < offset,
            None => self.rows.iter().all(|row| row.has_time) && self.rows[0].offset < offset,
        }
    }

    /// The table, its fields and where its records start. Anything above a header is a title.
    pub fn into_table(self, options: &Options) -> (Table, Vec<Field>, usize) {
        let first = self.header.map_or(0, |header| header + 1);
        let start = match self.header {
            Some(_) => self.rows.get(first).map_or(self.end, |row| row.offset),
            None => 0,
        };
        let mut fields = self.empty_fields();
        let columns = fields.len();
        let split_time = self.split_time(&fields, options);
        let has_times = self.rows[first..].iter().any(|row| row.has_time);
        let is_data = |row: &&Row| row.has_time || !has_times || self.header.is_some();
        for row in self.rows[first..].iter().filter(is_data) {
            for (column, (field, cell)) in fields.iter_mut().zip(&row.cells).enumerate() {
                match split_time {
                    Some((day, time)) if column == time => field.add(&row.joined(day, time)),
                    _ => field.add(cell),
                }
            }
        }

        let delimiter = self.delimiter;
        (
            Table {
                delimiter,
                columns,
                split_time,
            },
            fields,
            start,
        )
    }

    fn split(head: &[u8], delimiter: u8, options: &Options) -> Self {
        let mut style = options.time_style.clone();
        style.comma = comma_beside(delimiter);
        let (mut rows, mut end) = (Vec::new(), head.len());
        for_each_row(head, delimiter, |offset, cells| {
            if rows.len() == SAMPLE_RECORDS || cells.len() > MAX_COLUMNS {
                end = offset;
                return false;
            }
            let empty_lines = head[offset..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count();
            rows.extend(Row::new(
                offset + empty_lines,
                cells.iter().map(trim),
                &style,
                options,
            ));
            true
        });

        // A row with only one known name counts as the header only if it comes before the first row
        // with a time.
        let untimed = rows.iter().take_while(|row| !row.has_time).count();
        let header = (rows.iter().position(|row| row.names == 2))
            .or_else(|| rows[..untimed].iter().rposition(|row| row.names == 1));
        Self {
            delimiter,
            style,
            rows,
            header,
            end,
        }
    }

    fn merit(&self) -> (usize, usize) {
        let names = self.header.map_or(0, |header| self.rows[header].names);
        (names, self.rows.iter().filter(|row| row.has_time).count())
    }

    /// Without a header, the table is as wide as most of its requests.
    fn empty_fields(&self) -> Vec<Field> {
        if let Some(header) = self.header {
            let name = |cell: &Vec<u8>| Some(String::from_utf8_lossy(cell).into_owned());
            let names = self.rows[header].cells.iter().map(name);
            return names
                .map(|name| Field::new(name.filter(|name| !name.is_empty())))
                .collect();
        }
        let requests = self.rows.iter().filter(|row| row.has_time);
        let mut widths: Vec<_> = requests.map(|row| row.cells.len()).collect();
        widths.sort_unstable();
        (0..widths[widths.len() / 2])
            .map(|_| Field::new(None))
            .collect()
    }

    /// The columns `date` and `time`, if it takes both to make a time.
    fn split_time(&self, fields: &[Field], options: &Options) -> Option<(usize, usize)> {
        let (day, time) = Field::date_and_time(fields, options)?;
        let is_date = |row: &Row| self.style.date(&row.joined(day, time)).is_some();
        self.rows.iter().any(is_date).then_some((day, time))
    }
}

impl Row {
    fn new<'a>(
        offset: usize,
        cells: impl Iterator<Item = &'a [u8]>,
        style: &TimeStyle,
        options: &Options,
    ) -> Option<Self> {
        let cells: Vec<_> = cells.map(<[u8]>::to_vec).collect();
        let is_split = match cells.iter().filter(|cell| !cell.is_empty()).count() {
            0 => return None,
            filled => filled >= 2,
        };
        let has_time = is_split && cells.iter().any(|cell| style.read(cell).is_some());

        let has_name = |flag: &Option<String>, rank: fn(&str) -> Option<usize>| {
            cells
                .iter()
                .map(|cell| String::from_utf8_lossy(cell))
                .any(|name| names::is_known(&name, flag, rank))
        };
        let names = usize::from(has_name(&options.key, names::key_rank))
            + usize::from(has_name(&options.time, names::time_rank));
        Some(Self {
            offset,
            has_time,
            names: if has_time { 0 } else { names },
            cells,
        })
    }

    fn joined(&self, day: usize, time: usize) -> Vec<u8> {
        let cell = |column| self.cells.get(column).map_or(&b""[..], Vec::as_slice);
        [cell(day), cell(time)].join(&b' ')
    }
}
