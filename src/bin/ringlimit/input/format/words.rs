//! Logs whose lines are words in a fixed order, where anything in quotes or brackets is one word.

use memchr::{memchr, memchr2};

use super::sample::Records;
use crate::input::bytes::lines::lines;
use crate::input::bytes::values::closing_quote;
use crate::input::problem::Reason;
use crate::input::text::address::before_port;

/// The first fields of a log are this many words, known by number. Its named fields follow them.
pub const NUMBERED: usize = 40;

/// One such format.
pub struct Layout {
    pub name: &'static str,
    /// The fewest words that a line has. A line that is cut short before the last of them is
    /// skipped, so the time and the client must come earlier.
    pub width: usize,
    /// Whether a line of that many words is in this format.
    pub fits: fn(&[Word<'_>]) -> bool,
    pub fields: &'static [(&'static str, Place)],
}

#[derive(Clone, Copy)]
pub enum Place {
    Word(usize),
    /// An address that is always followed by a port.
    Socket(usize),
    /// A part of a request line such as `GET /a HTTP/1.1`.
    Request(usize, RequestPart),
    /// The same, in the first word that is in quotes.
    Quoted(RequestPart),
    /// What a function finds in the line.
    Found(fn(&[u8]) -> &[u8]),
    /// What a function works out from the line's words. A layout has at most one such field.
    Derived(fn(&[Word<'_>], &mut Vec<u8>)),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestPart {
    Whole,
    Method,
    /// With no query. It has a scheme and a host if the log does.
    Path,
}

impl RequestPart {
    #[inline]
    pub fn of(self, request: &[u8]) -> &[u8] {
        let mut words = request.split(|&byte| byte == b' ');
        match self {
            Self::Whole => Some(request),
            Self::Method => words.next(),
            Self::Path => words
                .nth(1)
                .and_then(|target| target.split(|&byte| byte == b'?').next()),
        }
        .unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a [u8],
    /// The quote or the bracket that it is in, or 0.
    pub opening: u8,
}

impl Word<'_> {
    pub fn is_quoted(&self) -> bool {
        self.opening == b'"'
    }

    pub fn is_number(&self) -> bool {
        let digits = self.text.strip_prefix(b"-").unwrap_or(self.text);
        self.opening == 0 && digits.first().is_some_and(u8::is_ascii_digit)
    }

    pub fn is_date(&self) -> bool {
        starts_like_date(self.text)
    }
}

/// Whether a text starts like `2026-03-14T09` or `14/Mar/2026`.
#[inline]
pub fn starts_like_date(text: &[u8]) -> bool {
    matches!(
        text,
        [b'0'..=b'9', _, b'/', ..] | [b'0'..=b'9', _, _, _, b'-' | b'/', ..]
    )
}

/// A word that is cut short before its closing quote or bracket is left out.
#[inline(always)]
pub fn words(mut text: &[u8]) -> impl Iterator<Item = Word<'_>> {
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let (opening, (word, rest)) = match text.trim_ascii_start() {
                [] => return None,
                [b'"', rest @ ..] => (b'"', rest.split_at(closing_quote(rest)?)),
                // An IPv6 address in brackets is one word with its port.
                [b'[', rest @ ..]
                    if let end = memchr(b']', rest)?
                        && rest.get(end + 1) != Some(&b':') =>
                {
                    (b'[', rest.split_at(end))
                }
                rest => (
                    0,
                    rest.split_at(memchr2(b' ', b'\t', rest).unwrap_or(rest.len())),
                ),
            };
            text = rest.get(1..).unwrap_or_default();
            Some(Word {
                text: word,
                opening,
            })
        },
    )
}

impl Layout {
    pub fn is_entry(&self, line: &[u8]) -> bool {
        self.has(&Vec::from_iter(words(line).take(self.width)))
    }

    #[inline]
    fn has(&self, words: &[Word<'_>]) -> bool {
        words.len() >= self.width && (self.fits)(words)
    }

    /// Splits each line only as far as the `wanted` fields lie.
    pub fn read(&self, block: &[u8], wanted: &[usize], records: &mut impl Records) {
        let reach = |&field: &usize| match self.place(field) {
            Place::Word(at) | Place::Socket(at) | Place::Request(at, _) => at + 1,
            Place::Quoted(_) | Place::Derived(_) => NUMBERED,
            Place::Found(_) => 0,
        };
        let (count, mut found) = (
            wanted.iter().map(reach).fold(self.width, usize::max),
            Vec::new(),
        );
        let derive = self.fields.iter().find_map(|(_, place)| match place {
            Place::Derived(derive) => Some(derive),
            _ => None,
        });
        let mut derived = Vec::new();
        for (offset, line) in lines(block) {
            found.clear();
            found.extend(words(line).take(count));
            if !self.has(&found) {
                records.skip(offset, Reason::OtherFormat);
                continue;
            }
            if let Some(derive) = derive {
                derived.clear();
                derive(&found, &mut derived);
            }
            let word = |at: usize| found.get(at).map_or(&b""[..], |word| word.text);
            records.take(
                offset,
                #[inline(always)]
                |field| match self.place(field) {
                    Place::Word(at) => word(at),
                    Place::Socket(at) => before_port(word(at)),
                    Place::Request(at, part) => part.of(word(at)),
                    Place::Quoted(part) => part.of(found
                        .iter()
                        .find(|word| word.is_quoted())
                        .map_or(b"", |word| word.text)),
                    Place::Found(find) => find(line),
                    Place::Derived(_) => &derived,
                },
            );
        }
    }

    #[inline(always)]
    fn place(&self, field: usize) -> Place {
        field
            .checked_sub(NUMBERED)
            .map_or(Place::Word(field), |named| self.fields[named].1)
    }
}
