//! Where every format hands in its records: they become requests or skipped lines.

use std::fmt;

use serde::Serialize;

use super::LISTED_SKIPS;
use super::address::without_port;
use super::blocks::{Block, lines};
use super::number::Decimal;
use super::time::{LastDate, TimeStyle};
use crate::printable::excerpt;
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
}

impl Sink {
    pub fn new(batch: Batch) -> Self {
        Self {
            batch,
            last_date: LastDate::default(),
            skipped: 0,
            first_skips: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.batch.clear();
        self.last_date = LastDate::default();
        self.skipped = 0;
        self.first_skips.clear();
    }

    /// Takes the record that starts at an offset into the block.
    #[inline]
    pub fn take(&mut self, offset: usize, record: Result<Record<'_>, Reason>, meaning: &Meaning) {
        if let Err(reason) = record.and_then(|record| self.push(record, meaning)) {
            self.skipped += 1;
            if self.first_skips.len() < LISTED_SKIPS {
                self.first_skips.push((offset, reason));
            }
        }
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    pub fn first_skips(&self, block: &Block) -> impl Iterator<Item = Skip> {
        self.first_skips.iter().map(|&(offset, reason)| {
            let (blank, line) = lines(&block.text()[offset..]).next().unwrap_or_default();
            Skip {
                line: block.line_at(offset + blank),
                reason,
                text: excerpt(line),
            }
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
