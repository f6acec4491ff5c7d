//! Where every format hands in its records: they become requests or skipped lines.

use std::fmt;

use serde::Serialize;

use super::LISTED_SKIPS;
use super::address::without_port;
use super::blocks::{Block, Framing};
use super::number::Decimal;
use super::time::{LastDate, TimeStyle};
use crate::traffic::{Batch, Request};

/// The fields of one record, as text. One that is missing is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub time: &'a [u8],
    pub cost: Option<&'a [u8]>,
}

/// How a file's fields are to be understood.
pub struct Meaning {
    pub time_style: TimeStyle,
    /// The key is a client's address, of which a port is no part.
    pub key_is_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoKey,
    NoTime,
    BadCost,
    BadJson,
    ExtraCells,
}

#[derive(Debug, Serialize)]
pub struct Skip {
    pub line: u64,
    reason: Reason,
    #[serde(skip)]
    text: String,
}

pub struct Sink {
    batch: Batch,
    last_date: LastDate,
    skipped: u64,
    /// Offsets into the block.
    first_skips: Vec<(usize, Reason)>,
    broken_at: Option<usize>,
}

impl Sink {
    pub fn new(batch: Batch) -> Self {
        Self {
            batch,
            last_date: LastDate::default(),
            skipped: 0,
            first_skips: Vec::new(),
            broken_at: None,
        }
    }

    pub fn clear(&mut self) {
        self.batch.clear();
        self.last_date = LastDate::default();
        self.skipped = 0;
        self.first_skips.clear();
        self.broken_at = None;
    }

    /// Takes the record that starts at an offset into the block.
    #[inline(always)]
    pub fn take(&mut self, offset: usize, record: Result<Record<'_>, Reason>, meaning: &Meaning) {
        if let Err(reason) = record.and_then(|record| self.push(record, meaning)) {
            self.skipped += 1;
            if self.first_skips.len() < LISTED_SKIPS {
                self.first_skips.push((offset, reason));
            }
        }
    }

    /// Nothing can be read from this offset on.
    pub fn give_up(&mut self, offset: usize) {
        self.broken_at = Some(offset);
    }

    pub fn broken_at(&self) -> Option<usize> {
        self.broken_at
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    pub fn first_skips(&self, block: &Block, framing: Framing) -> impl Iterator<Item = Skip> {
        self.first_skips.iter().map(move |&(offset, reason)| {
            let (line, text) = block.locate(offset, framing);
            Skip { line, reason, text }
        })
    }

    #[inline]
    fn push(&mut self, record: Record<'_>, meaning: &Meaning) -> Result<(), Reason> {
        let millis = (meaning.time_style)
            .read_after(record.time, &mut self.last_date)
            .ok_or(Reason::NoTime)?;
        let key = match record.key {
            [] => return Err(Reason::NoKey),
            key if meaning.key_is_address => without_port(key),
            key => key,
        };
        let cost = match record.cost {
            None => 1,
            // How servers log a response with no body.
            Some(b"-") => 0,
            Some(text) => Decimal::read(text, meaning.time_style.comma)
                .and_then(Decimal::to_u32)
                .ok_or(Reason::BadCost)?,
        };
        self.batch.push(key, Request { millis, cost });
        Ok(())
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = match self.reason {
            Reason::NoKey => "has no key",
            Reason::NoTime => "has no readable time",
            Reason::BadCost => "has no cost that is a whole number from 0 to 4294967295",
            Reason::BadJson => "is not a valid JSON object or array",
            Reason::ExtraCells => "has more cells than the table has columns",
        };
        write!(f, "line {} {fault}: `{}`", self.line, self.text)
    }
}
