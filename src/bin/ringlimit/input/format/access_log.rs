//! Apache and nginx access logs:
//!
//! ```text
//! [vhost] client ident user [time] "request" status bytes "referer" "agent" "forwarded-for"
//! ```
//!
//! Fields are counted from the line's start or from its time, so that a space in a user name
//! moves none of them.

use memchr::{memchr, memchr_iter};

use super::sample::{Field, Records, SAMPLE_RECORDS};
use super::words::{NUMBERED, RequestPart, starts_like_date, words};
use crate::input::bytes::lines::lines;
use crate::input::options::Options;
use crate::input::problem::Reason;
use crate::input::text::address::{has_port, is_address};

/// No date is longer, which bounds the search for a closing bracket.
const MAX_DATE_BYTES: usize = 48;

const NAMED: [(&str, Item); 12] = [
    ("client", Item::Client),
    ("vhost", Item::VirtualHost),
    ("user", Item::User),
    ("time", Item::Time),
    ("request", Item::Request(RequestPart::Whole)),
    ("method", Item::Request(RequestPart::Method)),
    ("path", Item::Request(RequestPart::Path)),
    ("status", Item::AfterTime(1)),
    ("bytes", Item::AfterTime(2)),
    ("referer", Item::AfterTime(3)),
    ("agent", Item::AfterTime(4)),
    ("forwarded-for", Item::Forwarded),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Client,
    Forwarded,
    VirtualHost,
    User,
    Time,
    Request(RequestPart),
    AfterTime(usize),
}

/// Where things stand among the items before the time.
#[derive(Default)]
pub struct AccessLog {
    /// `None` if the log does not say which of several addresses is the client's.
    client: Option<usize>,
    /// A list of forwarding addresses. If there is none here, it follows the user agent.
    forwarded: Option<usize>,
    virtual_host: Option<usize>,
}

/// A line, split at its time.
struct SplitLine<'a> {
    line: &'a [u8],
    before: &'a [u8],
    time: &'a [u8],
    after: &'a [u8],
}

impl AccessLog {
    pub fn is_entry(line: &[u8], options: &Options) -> bool {
        SplitLine::split(line).is_some_and(|entry| {
            // Error logs have dates in brackets too, but no request after them.
            let is_request = entry.after.trim_ascii_start().starts_with(b"\"")
                || items(entry.before).any(|(item, _)| is_address(item))
                || options.format.is_some();
            is_request && options.time_style.date(entry.time).is_some()
        })
    }

    pub fn detect(head: &[u8], options: &Options) -> Self {
        // Each item before the time, and whether it is ever written as a list.
        let (mut columns, mut widths) = (Vec::<(Field, bool)>::new(), Vec::new());
        let entries = lines(head).filter(|(_, line)| Self::is_entry(line, options));
        for entry in entries
            .take(SAMPLE_RECORDS)
            .filter_map(|(_, line)| SplitLine::split(line))
        {
            let found = Vec::from_iter(items(entry.before).take(NUMBERED));
            columns.resize_with(columns.len().max(found.len()), || (Field::new(None), false));
            for ((field, is_list), &(item, is_one)) in columns.iter_mut().zip(&found) {
                field.add(item);
                *is_list |= is_one;
            }
            widths.push(found.len());
        }
        let mut addresses =
            Vec::from_iter((0..columns.len()).filter(|&at| columns[at].0.mostly(is_address)));
        // Apache's `vhost_combined` starts with the server's name or address and its port.
        if let [first, second, ..] = addresses[..]
            && second == first + 1
            && columns[first].0.mostly(has_port)
            && !columns[second].0.mostly(has_port)
        {
            addresses.remove(0);
        }
        widths.sort_unstable();
        let (client, forwarded) = match addresses[..] {
            // With no address, the client is a host name, which is the third item before the time.
            [] => (
                widths
                    .get(widths.len() / 2)
                    .filter(|&&width| width != 0)
                    .map(|width| width.saturating_sub(3)),
                None,
            ),
            [only] => (
                Some(only),
                (0..columns.len()).find(|&at| at != only && columns[at].1),
            ),
            [peer, list] | [list, peer] if columns[list].1 && !columns[peer].1 => {
                (Some(peer), Some(list))
            }
            _ => (None, None),
        };
        let virtual_host = client.and_then(|client| (0..client).rfind(|&at| Some(at) != forwarded));
        Self {
            client,
            forwarded,
            virtual_host,
        }
    }

    /// The name of each named field, or `None` if this log lacks it.
    pub fn names(&self) -> impl Iterator<Item = Option<&'static str>> {
        NAMED.iter().map(|&(name, place)| match place {
            Item::Client => self.client.map(|_| name),
            Item::VirtualHost => self.virtual_host.map(|_| name),
            _ => Some(name),
        })
    }

    pub fn read(&self, block: &[u8], records: &mut impl Records) {
        for (offset, line) in lines(block) {
            match SplitLine::split(line) {
                Some(entry) => records.take(
                    offset,
                    #[inline(always)]
                    |field| match field.checked_sub(NUMBERED).map(|named| NAMED[named].1) {
                        Some(Item::Time) => entry.time,
                        place => self.get(&entry, place, field).unwrap_or_default(),
                    },
                ),
                None => records.skip(offset, Reason::NoTime),
            }
        }
    }

    /// With no place, `field` is the number of a word.
    fn get<'a>(
        &self,
        entry: &SplitLine<'a>,
        place: Option<Item>,
        field: usize,
    ) -> Option<&'a [u8]> {
        let before = |at: Option<usize>| Some(items(entry.before).nth(at?)?.0);
        let word = |text, at| Some(words(text).nth(at)?.text);
        match place {
            Some(Item::Client) => before(self.client),
            Some(Item::Forwarded) if self.forwarded.is_some() => before(self.forwarded),
            Some(Item::Forwarded) => word(entry.after, 5),
            Some(Item::VirtualHost) => before(self.virtual_host),
            Some(Item::User) => {
                // The ident stands between the addresses and the user.
                let first = before(Some(self.client.max(self.forwarded)? + 2))?;
                Some(entry.before[entry.before.element_offset(first.first()?)?..].trim_ascii_end())
            }
            Some(Item::Time) => Some(entry.time),
            Some(Item::Request(part)) => Some(part.of(word(entry.after, 0)?)),
            Some(Item::AfterTime(at)) => word(entry.after, at),
            None => word(entry.line, field),
        }
    }
}

impl<'a> SplitLine<'a> {
    /// The time is the first word in brackets that starts like a date.
    #[inline]
    fn split(line: &'a [u8]) -> Option<Self> {
        memchr_iter(b'[', line).find_map(|open| {
            let (before, rest) = (&line[..open], &line[open + 1..]);
            if !starts_like_date(rest) || !matches!(before.last(), None | Some(b' ' | b'\t')) {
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
}

/// Words, where a list in quotes or with commas is one. Each comes with whether it is such a list.
fn items(mut text: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        if let [b'"', rest @ ..] = text
            && let Some(end) = memchr(b'"', rest)
        {
            text = &rest[end + 1..];
            return Some((&rest[..end], true));
        }
        let ends_item = |&at: &usize| text[at].is_ascii_whitespace() && text[at - 1] != b',';
        let item;
        (item, text) = text.split_at((1..text.len()).find(ends_item).unwrap_or(text.len()));
        (!item.is_empty()).then(|| (item, item.contains(&b',')))
    })
}
