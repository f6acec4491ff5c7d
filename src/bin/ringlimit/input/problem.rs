//! Why a file cannot be replayed. Where a flag would help, the message names it.

use std::io;

use super::fields::Role;
use super::sink::Skip;
use crate::traffic::MAX_REQUESTS;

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
        "no readable request: this does not look like an access log, CSV, TSV or JSON with a \
         user and a time (see --format, --delimiter and --time-format); it starts with `{0}`"
    )]
    UnknownFormat(String),

    #[error("no readable request{}", .0.as_ref().map_or(String::new(), |skip| format!("; {skip}")))]
    NoRequests(Option<Skip>),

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
