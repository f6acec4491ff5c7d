//! Tells from the start of a text what format it is in, and splits its records into fields.

mod access_log;
mod envoy;
mod haproxy;
mod heroku;
mod json;
mod load_balancer;
mod s3;
pub mod sample;
mod squid;
pub mod table;
mod w3c;
mod words;

use std::io::Read;

use self::access_log::AccessLog;
use self::json::{Json, Unbatched};
use self::sample::{Field, Records, Sampler};
use self::table::{Rows, Table};
pub use self::w3c::Directives;
use self::w3c::W3c;
use self::words::{Layout, NUMBERED};
use super::bytes::blocks::Framing;
use super::bytes::lines::lines;
use super::options::{Kind, Options};
use super::text::number::Comma;

static LAYOUTS: [&Layout; 10] = [
    &haproxy::HTTP,
    &haproxy::TCP,
    &envoy::DEFAULT,
    &envoy::ISTIO,
    &load_balancer::APPLICATION,
    &load_balancer::OLD_APPLICATION,
    &load_balancer::CLASSIC,
    &load_balancer::NETWORK,
    &s3::LAYOUT,
    &squid::LAYOUT,
];

pub struct Format {
    syntax: Syntax,
    pub name: &'static str,
    pub fields: Vec<Field>,
    /// The offset at which its records start. What lies before is a title and a header.
    pub start: usize,
}

enum Syntax {
    AccessLog(AccessLog),
    Words(&'static Layout),
    W3c(W3c),
    Table(Table),
    Json(Json),
}

/// What a line looks like.
#[derive(Clone, Copy)]
enum Guess {
    Json,
    W3c,
    Log,
}

impl Format {
    pub fn detect(head: &[u8], options: &Options) -> Option<Self> {
        let forced = options.delimiter.map(|_| Kind::Csv).or(options.format);
        let allows = |kind| forced.is_none_or(|forced| forced == kind);
        if allows(Kind::AccessLog) && heroku::is_in(head) {
            return Some(Self::of_layout(&heroku::LAYOUT, head));
        }
        let may_be_json = allows(Kind::Json) || allows(Kind::Batches);
        let guess = |offset: usize, line| match () {
            () if may_be_json && json::starts_at(&head[offset..], line) => Some(Guess::Json),
            () if !allows(Kind::AccessLog) => None,
            () if W3c::starts_at(line) => Some(Guess::W3c),
            () => (Self::is_known_line(line) || AccessLog::is_entry(line, options))
                .then_some(Guess::Log),
        };
        let first_known =
            lines(head).find_map(|(offset, line)| Some((offset, guess(offset, line)?)));
        // A table's cells may hold log lines or JSON, so a table that starts first wins.
        let rows = Rows::sample(head, options).filter(|rows| match first_known {
            Some((_, Guess::W3c)) => false,
            Some((offset, _)) => forced.is_none() && rows.starts_before(offset),
            None => allows(Kind::Csv),
        });
        if let Some(rows) = rows {
            let (table, fields, start) = rows.into_table(options);
            let name = if table.delimiter == b'\t' {
                "TSV"
            } else {
                "CSV"
            };
            return Some(Self {
                syntax: Syntax::Table(table),
                name,
                fields,
                start,
            });
        }
        Some(match first_known? {
            (offset, Guess::Json) => {
                let (json, name, fields, start) = Json::detect(head, offset, options)?;
                Self {
                    syntax: Syntax::Json(json),
                    name,
                    fields,
                    start,
                }
            }
            (_, Guess::W3c) => {
                let log = W3c::detect(head);
                let names = log.names.clone();
                Self::sampled(
                    Syntax::W3c(log),
                    "W3C log",
                    names.iter().map(|name| Some(&**name)),
                    head,
                )
            }
            (offset, Guess::Log) if let Some(layout) = layout_of(&head[offset..], options) => {
                Self::of_layout(layout, head)
            }
            (_, Guess::Log) => {
                let log = AccessLog::detect(head, options);
                let names = Vec::from_iter(numbered().chain(log.names()));
                Self::sampled(Syntax::AccessLog(log), "access log", names, head)
            }
        })
    }

    /// Whether a text is a log whose lines start with a timestamp of their own, and not a wrapper's.
    pub fn has_own_timestamps(head: &[u8]) -> bool {
        heroku::is_in(head) || (lines(head).take(10)).any(|(_, line)| Self::is_known_line(line))
    }

    /// Whether the line is from a log with a fixed layout.
    fn is_known_line(line: &[u8]) -> bool {
        LAYOUTS.iter().any(|layout| layout.is_entry(line))
    }

    /// Whether it is a server's log, where the key is the client and `-` is a field with no value.
    pub fn is_log(&self) -> bool {
        matches!(
            self.syntax,
            Syntax::AccessLog(_) | Syntax::Words(_) | Syntax::W3c(_)
        )
    }

    /// Whether two numbers with no names are a user and a time, whatever their size.
    pub fn has_user_first(&self) -> bool {
        matches!(self.syntax, Syntax::Json(_))
    }

    pub fn framing(&self) -> Framing {
        match &self.syntax {
            Syntax::Table(Table { delimiter, .. }) => Framing::Rows {
                delimiter: *delimiter,
            },
            Syntax::Json(json) => json.framing,
            _ => Framing::Lines,
        }
    }

    /// The text whose records `read` takes.
    pub fn open<'a>(&self, text: impl Read + Send + 'a) -> Box<dyn Read + Send + 'a> {
        match &self.syntax {
            Syntax::Json(json) if json.is_batched => Box::new(Unbatched::new(text)),
            _ => Box::new(text),
        }
    }

    /// A note for the user, if the text might hold more requests than are counted.
    pub fn doubt(&self) -> Option<&'static str> {
        matches!(&self.syntax, Syntax::Json(json) if json.may_be_batched).then_some(
            "each record counts as one request, though it holds a list of what look like more; \
             to count those instead, pass --format batches",
        )
    }

    pub fn comma(&self) -> Comma {
        match self.framing() {
            Framing::Rows { delimiter } => table::comma_beside(delimiter),
            _ => Comma::Thousands,
        }
    }

    /// Updates `directives` to those in force at the end of a block.
    pub fn follow(&self, block: &[u8], directives: &mut Directives) {
        if let Syntax::W3c(_) = self.syntax {
            directives.read(block);
        }
    }

    /// Only the `wanted` fields may be asked of a record. The error is an offset past which nothing
    /// can be read.
    pub fn read(
        &self,
        block: &[u8],
        directives: &Directives,
        wanted: &[usize],
        records: &mut impl Records,
    ) -> Result<(), usize> {
        match &self.syntax {
            Syntax::AccessLog(log) => log.read(block, records),
            Syntax::Words(layout) => layout.read(block, wanted, records),
            Syntax::W3c(log) => log.read(block, directives.clone(), records),
            Syntax::Table(table) => table.read(block, records),
            Syntax::Json(json) => return json.read(block, wanted, records),
        }
        Ok(())
    }

    fn of_layout(layout: &'static Layout, head: &[u8]) -> Self {
        let names = numbered().chain(layout.fields.iter().map(|(name, _)| Some(*name)));
        Self::sampled(Syntax::Words(layout), layout.name, names, head)
    }

    /// A log, with the values of its first entries.
    fn sampled<'n>(
        syntax: Syntax,
        name: &'static str,
        names: impl IntoIterator<Item = Option<&'n str>>,
        head: &[u8],
    ) -> Self {
        let fields = Vec::from_iter(
            names
                .into_iter()
                .map(|name| Field::new(name.map(str::to_owned))),
        );
        let (all, mut sampler) = (
            Vec::from_iter(0..fields.len()),
            Sampler { fields, records: 0 },
        );
        let mut format = Self {
            syntax,
            name,
            fields: Vec::new(),
            start: 0,
        };
        let mut directives = Directives::default();
        for (_, line) in lines(head) {
            let _ = format.read(line, &directives, &all, &mut sampler);
            format.follow(line, &mut directives);
            if sampler.records >= sample::SAMPLE_RECORDS {
                break;
            }
        }
        format.fields = sampler.fields;
        format
    }
}

/// The names of the fields that only have numbers.
fn numbered() -> impl Iterator<Item = Option<&'static str>> {
    std::iter::repeat_n(None, NUMBERED)
}

/// The first layout that a good part of the text has, unless it is mostly an access log.
fn layout_of(text: &[u8], options: &Options) -> Option<&'static Layout> {
    let count = |holds: &dyn Fn(&[u8]) -> bool| {
        let sample = lines(text).take(sample::SAMPLE_RECORDS);
        sample.filter(|(_, line)| holds(line)).count()
    };
    let counts = LAYOUTS.map(|layout| count(&|line| layout.is_entry(line)));
    // HAProxy's errors look like an access log's entries, but for the request in quotes.
    let others = count(&|line| line.contains(&b'"') && AccessLog::is_entry(line, options));
    let most = counts.into_iter().fold(others.max(1), usize::max);
    Some(LAYOUTS[counts.iter().position(|count| 2 * count >= most)?])
}
