//! Apache and nginx access logs:
//!
//! ```text
//! [vhost] client ident user [time] "request" status bytes "referer" "agent" "forwarded-for"
//! ```
//!
//! Fields are counted from the line's start or from its time, so that a space in a user name
//! moves none of them.

use memchr::{memchr, memchr_iter, memchr2};

use super::address::{self, without_port};
use super::blocks::lines;
use super::fields::{Role, SAMPLE_RECORDS};
use super::format::{Format, Layout, Syntax};
use super::names;
use super::options::Options;
use super::problem::Problem;
use super::sink::{Meaning, Reason, Record, Sink};

/// No date is longer, which bounds the search for a closing bracket.
const MAX_DATE_BYTES: usize = 48;

/// Each field's name here, and nginx's.
const NAMED: [(&str, &str, Place); 12] = [
    ("client", "remote_addr", Place::Client),
    ("vhost", "server_name", Place::VirtualHost),
    ("user", "remote_user", Place::User),
    ("time", "time_local", Place::Time),
    ("request", "request", Place::AfterTime(0)),
    ("method", "request_method", Place::Method),
    ("path", "uri", Place::Path),
    ("status", "status", Place::AfterTime(1)),
    ("bytes", "body_bytes_sent", Place::AfterTime(2)),
    ("referer", "http_referer", Place::AfterTime(3)),
    ("agent", "http_user_agent", Place::AfterTime(4)),
    ("forwarded-for", "http_x_forwarded_for", Place::AfterTime(5)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Client,
    VirtualHost,
    User,
    Time,
    Method,
    Path,
    AfterTime(usize),
    Numbered(usize),
}

pub struct AccessLog {
    /// How many words stand before the client.
    client_at: usize,
    key: Place,
    time: Place,
    cost: Option<Place>,
}

/// A line, split at its time.
struct Entry<'a> {
    line: &'a [u8],
    before: &'a [u8],
    time: &'a [u8],
    after: &'a [u8],
}

pub fn is_entry(line: &[u8], options: &Options) -> bool {
    Entry::split(line).is_some_and(|entry| {
        // Error logs have dates in brackets too, but no request after them.
        let is_request = entry.after.trim_ascii_start().starts_with(b"\"")
            || words(entry.before).any(is_address)
            || options.format.is_some();
        is_request && options.time_style.date(entry.time).is_some()
    })
}

impl AccessLog {
    pub fn detect(head: &[u8], options: &Options) -> Result<Format, Problem> {
        let entries = lines(head).filter(|(_, line)| is_entry(line, options));
        let mut guesses: Vec<_> = (entries.take(SAMPLE_RECORDS))
            .filter_map(|(_, line)| Entry::split(line)?.guess_client())
            .collect();
        guesses.sort_unstable();
        let client_at = guesses.get(guesses.len() / 2).copied();

        let (key, key_name) = place(Role::Key, options.key.as_deref().unwrap_or("client"))?;
        let (time, time_name) = place(Role::Time, options.time.as_deref().unwrap_or("time"))?;
        let cost = options.cost.as_deref().map(|name| place(Role::Cost, name));
        let (cost, cost_name) = cost.transpose()?.unzip();
        if key == Place::Client && client_at.is_none() {
            let fields = "the fields of a line, numbered from 1".to_owned();
            let role = Role::Key;
            return Err(Problem::Undecided { role, fields });
        }
        Ok(Format {
            syntax: Syntax::AccessLog(Self {
                client_at: client_at.unwrap_or(0),
                key,
                time,
                cost,
            }),
            meaning: Meaning {
                time_style: options.time_style.clone(),
                key_is_address: key == Place::Client,
            },
            layout: Layout {
                format: "access log",
                key: key_name,
                time: time_name,
                cost: cost_name,
                unused_cost: None,
            },
        })
    }

    pub fn read(&self, block: &[u8], meaning: &Meaning, sink: &mut Sink) {
        for (offset, line) in lines(block) {
            sink.take(offset, self.record(line), meaning);
        }
    }

    #[inline]
    fn record<'a>(&self, line: &'a [u8]) -> Result<Record<'a>, Reason> {
        let entry = Entry::split(line).ok_or(Reason::NoTime)?;
        let get = |place| match place {
            Place::Time => entry.time,
            Place::Client => entry.client(self.client_at).unwrap_or_default(),
            _ => entry.get(place, self.client_at).unwrap_or_default(),
        };
        Ok(Record {
            key: Some(get(self.key))
                .filter(|key| key != b"-")
                .unwrap_or_default(),
            time: get(self.time),
            cost: self.cost.map(get),
        })
    }
}

fn place(role: Role, wanted: &str) -> Result<(Place, String), Problem> {
    if let Ok(number @ 1..) = wanted.parse::<usize>() {
        return Ok((Place::Numbered(number - 1), format!("field {number}")));
    }
    let is_wanted = |name| names::same(name, wanted);
    match NAMED
        .iter()
        .find(|(name, alias, _)| is_wanted(name) || is_wanted(alias))
    {
        Some(&(name, _, place)) => Ok((place, name.to_owned())),
        None => Err(Problem::NoSuchField {
            role,
            wanted: wanted.to_owned(),
            fields: NAMED.map(|(name, ..)| name).join(", ") + ", or a number from 1",
        }),
    }
}

impl<'a> Entry<'a> {
    /// The time is the first word in brackets that starts like a date.
    #[inline]
    fn split(line: &'a [u8]) -> Option<Self> {
        memchr_iter(b'[', line).find_map(|open| {
            let (before, rest) = (&line[..open], &line[open + 1..]);
            let starts_like_date = matches!(
                rest,
                [b'0'..=b'9', _, b'/', ..] | [b'0'..=b'9', _, _, _, b'-' | b'/', ..]
            );
            if !starts_like_date || !matches!(before.last(), None | Some(b' ' | b'\t')) {
                return None;
            }
            let close = memchr(b']', &rest[..rest.len().min(MAX_DATE_BYTES)])?;
            Some(Self {
                line,
                before,
                time: &rest[..close],
                after: &rest[close + 1..],
            })
        })
    }

    /// The first address, unless it is a virtual host's. A host name is third before the time.
    fn guess_client(&self) -> Option<usize> {
        let words: Vec<_> = words(self.before).collect();
        let is_virtual_host = |at: usize| {
            without_port(words[at]) != words[at]
                && words.get(at + 1).is_some_and(|next| is_address(next))
        };
        (0..words.len())
            .find(|&at| is_address(words[at]) && !is_virtual_host(at))
            .or((!words.is_empty()).then(|| words.len().saturating_sub(3)))
    }

    #[inline]
    fn client(&self, client_at: usize) -> Option<&'a [u8]> {
        let client = match client_at {
            // A search of the whole line is vectorised, where one of a short text is not.
            0 => self.before.get(..memchr2(b' ', b'\t', self.line)?)?,
            _ => words(self.before).nth(client_at)?,
        };
        Some(client.strip_suffix(b",").unwrap_or(client))
    }

    fn get(&self, place: Place, client_at: usize) -> Option<&'a [u8]> {
        let request_word = |at| words(fields(self.after).next()?).nth(at);
        match place {
            Place::Client => self.client(client_at),
            Place::VirtualHost => words(self.before).nth(client_at.checked_sub(1)?),
            Place::User => {
                // A list of forwarding addresses may follow the client; then comes the ident.
                let mut rest = words(self.before).skip(client_at);
                rest.find(|word| !word.ends_with(b","))?;
                let first = rest.nth(1)?;
                let start = first.as_ptr().addr() - self.before.as_ptr().addr();
                Some(self.before[start..].trim_ascii_end())
            }
            Place::Time => Some(self.time),
            Place::Method => request_word(0),
            Place::Path => request_word(1)?.split(|&byte| byte == b'?').next(),
            Place::AfterTime(at) => fields(self.after).nth(at),
            Place::Numbered(at) => fields(self.line).nth(at),
        }
    }
}

fn is_address(word: &[u8]) -> bool {
    address::is_address(word.strip_suffix(b",").unwrap_or(word))
}

#[inline]
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty())
}

/// Words, where anything in quotes or brackets is one. A field that is cut short is left out.
fn fields(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (field, rest) = match text.trim_ascii_start() {
            [] => return None,
            [b'"', rest @ ..] => rest.split_at(closing_quote(rest)?),
            [b'[', rest @ ..] => rest.split_at(memchr(b']', rest)?),
            rest => rest.split_at(words(rest).next()?.len()),
        };
        text = rest.get(1..).unwrap_or_default();
        Some(field)
    })
}

/// The first quote with no backslash before it. JSON strings end the same way.
pub fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
