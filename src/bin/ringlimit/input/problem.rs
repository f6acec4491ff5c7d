//! Why a file cannot be replayed. Where a flag would help, the message names it.

use std::{fmt, io};

use serde::Serialize;

/// Requests are numbered in 32 bits.
pub const MAX_REQUESTS: u64 = u32::MAX as u64;

/// What a field is used for.
#[derive(Clone, Debug)]
pub enum Role {
    Key,
    Time,
    Cost,
    /// One that `--field` names.
    Named(String),
}

impl Role {
    fn flag(&self) -> String {
        match self {
            Self::Named(name) => format!("--field {name}"),
            _ => format!("--{self}"),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Time => "time",
            Self::Cost => "cost",
            Self::Named(name) => name,
        })
    }
}

/// Why a record is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoKey,
    NoTime,
    BadCost,
    BadJson,
    BadRequest,
    OtherFormat,
    ExtraCells,
    WrongCells,
}

#[derive(Debug, Serialize)]
pub struct Skip {
    pub line: u64,
    pub reason: Reason,
    #[serde(skip)]
    pub text: String,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = match self.reason {
            Reason::NoKey => "has no key",
            Reason::NoTime => "has no readable time",
            Reason::BadCost => "has no cost that is a whole number from 0 to 4294967295",
            Reason::BadJson => "is not a valid JSON object or array",
            Reason::BadRequest => "has no method, path or status that a gate could have seen",
            Reason::OtherFormat => "is cut short or in another format",
            Reason::ExtraCells => "has more cells than the table has columns",
            Reason::WrongCells => "has other cells than the last #Fields line names",
        };
        write!(f, "line {} {fault}: `{}`", self.line, self.text)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct InputError {
    pub(super) name: String,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("line {0} is longer than the limit of 1 MiB")]
    TooLong(u64),

    #[error("line {0} opens a quote that is not closed")]
    OpenQuote(u64),

    #[error("line {line} has JSON that is not a valid object or array: `{text}`")]
    BrokenJson { line: u64, text: String },

    #[error("there are more than {MAX_REQUESTS} requests in all")]
    TooManyRequests,

    #[error(
        "no readable request: this does not look like a server's log, CSV, TSV or JSON with a \
         user and a time (see --format, --delimiter and --time-format); it starts with `{0}`"
    )]
    UnknownFormat(String),

    #[error("no readable request{}", .0.as_ref().map_or(String::new(), |skip| format!("; {skip}")))]
    NoRequests(Option<Skip>),

    #[error("none of the rules can be decided: {0}")]
    NothingToDecide(String),
    #[error("--field names {0}, which no rule needs")]
    UnusedField(String),

    #[error("{} names `{wanted}`, but the fields are {fields}", role.flag())]
    NoSuchField {
        role: Role,
        wanted: String,
        fields: String,
    },

    #[error("cannot tell which field is the {role} (among {fields}); name it with {}", role.flag())]
    Undecided { role: Role, fields: String },

    #[error(
        "cannot read the time `{value}` in {field}; give its pattern with --time-format, such as \
         '%d/%m/%Y %H:%M:%S' or '%m/%d/%Y %H:%M:%S', or name another field with --time"
    )]
    UnreadableTimes { field: String, value: String },

    #[error(
        "the time in {0} is part of a list, so a record holds several requests; \
         write each as an object of its own, or name another field with --time"
    )]
    ListOfTimes(String),

    #[error(
        "the time `{0}` could be seconds or a spreadsheet's day number; \
         pass --time-unit s or --time-unit days"
    )]
    SecondsOrDays(String),

    #[error(
        "the time `{0}` was rounded by a spreadsheet; \
         format the column as a number with all its digits and save it again"
    )]
    RoundedTime(String),
}
