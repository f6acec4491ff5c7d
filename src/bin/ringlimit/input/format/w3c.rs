//! The W3C extended log format, as IIS and CloudFront write it. Each `#Fields:` line names the
//! columns of the lines after it, so they can change within a file.

use memchr::{memchr, memchr_iter, memmem};

use super::sample::Records;
use super::words::words;
use crate::input::bytes::lines::lines;
use crate::input::problem::Reason;

const FIELDS: &[u8] = b"#Fields:";
const DATE: &[u8] = b"#Date:";

pub struct W3c {
    /// The names of all the columns in the sample. `time` stands for the date and the time together.
    pub names: Vec<String>,
}

/// The directives in force.
#[derive(Clone, Default)]
pub struct Directives {
    fields: Vec<u8>,
    /// For a log with no column `date`.
    date: Vec<u8>,
}

impl Directives {
    /// Updates the directives from those that `text` contains.
    pub fn read(&mut self, text: &[u8]) {
        for (directive, value) in [(FIELDS, &mut self.fields), (DATE, &mut self.date)] {
            if let Some(start) = memmem::find_iter(text, directive)
                .filter(|&at| starts_line(text, at))
                .last()
            {
                let rest = &text[start + directive.len()..];
                *value = rest[..memchr(b'\n', rest).unwrap_or(rest.len())]
                    .trim_ascii()
                    .to_vec();
            }
        }
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> {
        words(&self.fields).map(|word| word.text)
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.names()
            .position(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }
}

fn starts_line(text: &[u8], at: usize) -> bool {
    let mut before = text[..at].iter().rev();
    (before.find(|byte| **byte == b'\n' || !byte.is_ascii_whitespace()))
        .is_none_or(|&byte| byte == b'\n')
}

impl W3c {
    pub fn starts_at(line: &[u8]) -> bool {
        line.starts_with(FIELDS)
    }

    pub fn detect(head: &[u8]) -> Self {
        const MAX_NAMES: usize = 256;
        let mut names = Vec::new();
        let directives = lines(head).filter_map(|(_, line)| line.strip_prefix(FIELDS));
        for name in directives
            .flat_map(words)
            .map(|word| String::from_utf8_lossy(word.text).into())
        {
            if names.len() < MAX_NAMES && !names.contains(&name) {
                names.push(name);
            }
        }
        Self { names }
    }

    /// `directives` are those in force at the start of the block.
    pub fn read(&self, block: &[u8], mut directives: Directives, records: &mut impl Records) {
        let (mut columns, mut cells, mut time) =
            (Columns::new(self, &directives), Vec::new(), Vec::new());
        for (offset, line) in lines(block) {
            if line.starts_with(b"#") {
                directives.read(line);
                columns = Columns::new(self, &directives);
                continue;
            }
            split(line, &mut cells);
            // A line with other cells is cut short, or was written under other directives.
            if cells.len() != columns.count {
                records.skip(offset, Reason::WrongCells);
                continue;
            }
            let day = (columns.date.map(|date| cells[date]))
                .or(words(&directives.date).next().map(|day| day.text));
            time.clear();
            time.extend_from_slice(day.unwrap_or_default());
            time.push(b' ');
            time.extend_from_slice(columns.time.map_or(b"", |column| cells[column]));
            records.take(
                offset,
                #[inline(always)]
                |field| match columns.of_fields[field] {
                    None => &b""[..],
                    column if column == columns.time => &time,
                    Some(column) => cells[column],
                },
            );
        }
    }
}

/// Where the fields stand under some directives.
struct Columns {
    of_fields: Vec<Option<usize>>,
    count: usize,
    date: Option<usize>,
    time: Option<usize>,
}

impl Columns {
    fn new(log: &W3c, directives: &Directives) -> Self {
        Self {
            of_fields: log
                .names
                .iter()
                .map(|name| directives.column(name))
                .collect(),
            count: directives.names().count(),
            date: directives.column("date"),
            time: directives.column("time"),
        }
    }
}

/// At tabs if there are any, and else at spaces outside quotes.
#[inline]
fn split<'a>(line: &'a [u8], cells: &mut Vec<&'a [u8]>) {
    cells.clear();
    let delimiter = match memchr::memchr2(b'\t', b'"', line).map(|at| line[at]) {
        Some(b'"') => return cells.extend(words(line).map(|word| word.text)),
        tab => tab.unwrap_or(b' '),
    };
    let mut start = 0;
    for end in memchr_iter(delimiter, line).chain([line.len()]) {
        cells.push(&line[std::mem::replace(&mut start, end + 1)..end]);
    }
}
