//! Cuts text into blocks of whole records, which threads can read independently.

use std::io::{self, Read};

use super::lines::{
    MAX_BLOCK_BYTES, MAX_RECORD_BYTES, after_last_line, count_lines, is_first_line_too_long, lines,
};
use super::{rows, values};
use crate::input::problem::Problem;
use crate::printable::excerpt;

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
            Self::Values => Box::new(values::values(text)),
            _ => Box::new(lines(text)),
        }
    }
}

#[derive(Clone, Default)]
pub struct Block {
    /// It may be longer than the text. It is never shortened, so that it need not be zeroed again
    /// for the next block.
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

    /// Fills blocks from the input, and says how many there was input for.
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
            Framing::Values => Ok(values::whole_values(text)),
            Framing::Rows { delimiter } => match rows::whole_rows(text, delimiter) {
                (end, Some(quote))
                    if quote.is_stray || !self.has_more || (is_final && end == 0) =>
                {
                    Err(Problem::OpenQuote(block.line_at(quote.offset)))
                }
                (end, _) => Ok(end),
            },
        }
    }

    /// Only a block's first record can be too long, because a block grows past its usual size only
    /// to hold that record.
    fn starts_too_long(&self, text: &[u8], end: usize) -> bool {
        match self.framing {
            Framing::Values => end == 0 && text.len() > MAX_RECORD_BYTES,
            _ => (end == 0 && text.len() == MAX_BLOCK_BYTES) || is_first_line_too_long(text),
        }
    }
}
