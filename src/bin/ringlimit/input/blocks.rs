//! Cuts text into blocks of whole records, which threads can read independently.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memrchr};

use super::problem::Problem;
use super::{json, table};
use crate::printable::excerpt;

/// The longest line, row or array element, without its line end.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// Room for the longest record and its line end.
const MAX_BLOCK_BYTES: usize = MAX_RECORD_BYTES + 2;

/// Where records end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// At line ends outside quotes.
    Rows {
        delimiter: u8,
    },
    /// After each JSON value, wherever the lines break.
    Values,
}

impl Framing {
    /// Each record and its offset. A row that spans lines comes line by line.
    pub fn records(self, text: &[u8]) -> Box<dyn Iterator<Item = (usize, &[u8])> + '_> {
        match self {
            Self::Values => Box::new(json::values(text)),
            _ => Box::new(lines(text)),
        }
    }
}

#[derive(Clone, Default)]
pub struct Block {
    /// Longer than the text, so that it is not zeroed for each use.
    buffer: Vec<u8>,
    length: usize,
    first_line: u64,
}

impl Block {
    pub fn text(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// The line and the first words of the next record from an offset on.
    pub fn locate(&self, offset: usize, framing: Framing) -> (u64, String) {
        let (blank, record) = framing
            .records(&self.text()[offset..])
            .next()
            .unwrap_or_default();
        (self.line_at(offset + blank), excerpt(record))
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_lines(&self.buffer[..offset])
    }

    /// Reads until the text has the given length. False if the input ends first.
    fn grow(&mut self, input: &mut impl Read, length: usize) -> io::Result<bool> {
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
        while self.length < length {
            match input.read(&mut self.buffer[self.length..length]) {
                Ok(0) => return Ok(false),
                Ok(count) => self.length += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

pub struct Blocks<R> {
    input: R,
    framing: Framing,
    block_bytes: usize,
    /// The start of a record that the last block did not hold in full.
    carried: Vec<u8>,
    next_line: u64,
    has_more: bool,
}

impl<R: Read> Blocks<R> {
    pub fn new(input: R, framing: Framing, first_line: u64, block_bytes: usize) -> Self {
        Self {
            input,
            framing,
            block_bytes,
            carried: Vec::new(),
            next_line: first_line,
            has_more: true,
        }
    }

    /// Says how many of the blocks there was input for.
    pub fn fill(&mut self, blocks: &mut [Block]) -> Result<usize, Problem> {
        for (filled, block) in blocks.iter_mut().enumerate() {
            if !self.has_more {
                return Ok(filled);
            }
            self.fill_one(block)?;
        }
        Ok(blocks.len())
    }

    fn fill_one(&mut self, block: &mut Block) -> Result<(), Problem> {
        (block.length, block.first_line) = (0, self.next_line);
        block.grow(&mut self.carried.as_slice(), self.carried.len())?;
        let end = loop {
            let length = (block.length + self.block_bytes).min(MAX_BLOCK_BYTES);
            self.has_more = block.grow(&mut self.input, length)?;
            let is_final = !self.has_more || block.length == MAX_BLOCK_BYTES;
            let end = self.whole_records(block, is_final)?;
            if is_final && self.starts_too_long(block.text(), end) {
                return Err(Problem::TooLong(block.first_line));
            }
            if !self.has_more {
                break block.length;
            }
            if end != 0 {
                break end;
            }
        };
        self.carried.clear();
        self.carried.extend_from_slice(&block.text()[end..]);
        block.length = end;
        self.next_line = block.line_at(end);
        Ok(())
    }

    /// Where the last whole record ends, or 0.
    fn whole_records(&self, block: &Block, is_final: bool) -> Result<usize, Problem> {
        let text = block.text();
        match self.framing {
            Framing::Lines => Ok(after_last_line(text)),
            Framing::Values => Ok(json::whole_values(text)),
            Framing::Rows { delimiter } => match table::whole_rows(text, delimiter) {
                (end, Some(quote))
                    if quote.is_stray || !self.has_more || (is_final && end == 0) =>
                {
                    Err(Problem::OpenQuote(block.line_at(quote.offset)))
                }
                (end, _) => Ok(end),
            },
        }
    }

    /// Only a block's first record can be too long, since the block grew for its sake alone.
    fn starts_too_long(&self, text: &[u8], end: usize) -> bool {
        match self.framing {
            Framing::Values => end == 0 && text.len() > MAX_RECORD_BYTES,
            _ => (end == 0 && text.len() == MAX_BLOCK_BYTES) || is_first_line_too_long(text),
        }
    }
}

pub fn is_first_line_too_long(text: &[u8]) -> bool {
    let line = &text[..memchr(b'\n', text).unwrap_or(text.len())];
    line.strip_suffix(b"\r").unwrap_or(line).len() > MAX_RECORD_BYTES
}

/// The start of a text, enough to hold its first record, and the rest.
pub fn split_head<R: Read>(mut text: R) -> io::Result<(Vec<u8>, LineFeeds<R>)> {
    let mut head = Vec::new();
    (&mut text)
        .take(MAX_BLOCK_BYTES as u64)
        .read_to_end(&mut head)?;
    let ends_lines_with_cr = memchr_iter(b'\r', &head).count() as u64 > 2 * count_lines(&head);
    let rest = LineFeeds {
        text,
        ends_lines_with_cr,
    };
    rest.convert(&mut head);
    Ok((head, rest))
}

/// Text whose lines end in a line feed, even if it was saved as "CSV (Macintosh)".
pub struct LineFeeds<R> {
    text: R,
    ends_lines_with_cr: bool,
}

impl<R> LineFeeds<R> {
    fn convert(&self, text: &mut [u8]) {
        if self.ends_lines_with_cr {
            (text.iter_mut().filter(|byte| **byte == b'\r')).for_each(|byte| *byte = b'\n');
        }
    }
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.convert(&mut buffer[..count]);
        Ok(count)
    }
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

pub fn after_last_line(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |end| end + 1)
}

/// Each line that is not blank, trimmed, and the offset at which the line starts.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    (memchr_iter(b'\n', text).chain([text.len()])).filter_map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        let line = text[start..end].trim_ascii();
        (!line.is_empty()).then_some((start, line))
    })
}
