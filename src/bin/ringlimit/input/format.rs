//! Tells from the start of a file what it is and how to read it.

use std::fmt;

use serde::Serialize;

use super::access_log::{self, AccessLog};
use super::blocks::{Framing, is_first_line_too_long, lines};
use super::json::{self, Json};
use super::options::{Kind, Options};
use super::problem::Problem;
use super::sink::{Meaning, Sink};
use super::table::{Rows, Table};
use crate::printable::excerpt;

pub struct Format {
    pub syntax: Syntax,
    pub meaning: Meaning,
    pub layout: Layout,
}

pub enum Syntax {
    AccessLog(AccessLog),
    Table(Table),
    Json(Json),
}

/// A format, in words for the user.
#[derive(PartialEq, Eq, Serialize)]
pub struct Layout {
    pub format: &'static str,
    pub key: String,
    pub time: String,
    pub cost: Option<String>,
    /// A field that looks like the cost, when none was asked for.
    #[serde(skip)]
    pub unused_cost: Option<String>,
}

impl Format {
    /// The format, and the offset in the head at which its records start.
    pub fn detect(head: &[u8], options: &Options) -> Result<(Self, usize), Problem> {
        let forced = options.delimiter.map(|_| Kind::Csv).or(options.format);
        let allows = |kind| forced.is_none_or(|forced| forced == kind);
        let first_known = lines(head).find_map(|(offset, line)| {
            let kind = if allows(Kind::Json) && json::starts_at(&head[offset..], line) {
                Kind::Json
            } else if allows(Kind::AccessLog) && access_log::is_entry(line, options) {
                Kind::AccessLog
            } else {
                return None;
            };
            Some((offset, kind))
        });
        // A table's cells may hold log lines or JSON, so a table that starts first wins.
        let rows = Rows::sample(head, options).filter(|rows| match first_known {
            Some((offset, _)) => forced.is_none() && rows.starts_before(offset),
            None => allows(Kind::Csv),
        });

        match (rows, first_known) {
            (Some(rows), _) => rows.format(options),
            (_, Some((offset, Kind::Json))) => Json::detect(head, offset, options),
            (_, Some(_)) => Ok((AccessLog::detect(head, options)?, 0)),
            _ => Err(unknown(head)),
        }
    }

    pub fn framing(&self) -> Framing {
        match &self.syntax {
            Syntax::AccessLog(_) => Framing::Lines,
            Syntax::Table(table) => table.framing(),
            Syntax::Json(json) => json.framing(),
        }
    }

    pub fn read(&self, block: &[u8], sink: &mut Sink) {
        match &self.syntax {
            Syntax::AccessLog(log) => log.read(block, &self.meaning, sink),
            Syntax::Table(table) => table.read(block, &self.meaning, sink),
            Syntax::Json(json) => json.read(block, &self.meaning, sink),
        }
    }
}

/// Why no format fits a file.
pub fn unknown(head: &[u8]) -> Problem {
    if is_first_line_too_long(head) {
        return Problem::TooLong(1);
    }
    let (_, first_line) = lines(head).next().unwrap_or_default();
    Problem::UnknownFormat(excerpt(first_line))
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (key: {}, time: {}", self.format, self.key, self.time)?;
        if let Some(cost) = &self.cost {
            write!(f, ", cost: {cost}")?;
        }
        f.write_str(")")
    }
}
