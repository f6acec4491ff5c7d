//! The lines of Heroku's router, from `heroku logs` or from a drain:
//!
//! ```text
//! time heroku[router]: at=info method=GET path="/" host=… fwd="client" … status=200 bytes=170
//! <158>1 time host heroku router - at=info …
//! ```
//!
//! The application's own lines repeat those requests under the router's address, so they are skipped.

use memchr::{memchr, memmem};

use super::words::Place::Found;
use super::words::{Layout, Word, words};
use crate::input::bytes::lines::{after_last_line, lines};
use crate::input::bytes::values::closing_quote;

pub static LAYOUT: Layout = Layout {
    name: "Heroku log",
    width: 8,
    fits: |words| {
        let after_time = words.iter().take(3).position(Word::is_date);
        after_time.is_some_and(|time| {
            let [first, second, third] = [1, 2, 3].map(|after| words[time + after].text);
            first == b"heroku[router]:" || (second, third) == (b"heroku", b"router")
        })
    },
    fields: &[
        ("client", Found(|line| value(line, b"fwd"))),
        ("time", Found(time)),
        ("method", Found(|line| value(line, b"method"))),
        ("path", Found(|line| value(line, b"path"))),
        ("host", Found(|line| value(line, b"host"))),
        ("status", Found(|line| value(line, b"status"))),
        ("bytes", Found(|line| value(line, b"bytes"))),
    ],
};

/// A single router line is enough, because the application may write any number of lines of its own.
pub fn is_in(text: &[u8]) -> bool {
    let is_entry = |at: usize| {
        let line = lines(&text[after_last_line(&text[..at])..]).next();
        line.is_some_and(|(_, line)| LAYOUT.is_entry(line))
    };
    [&b" heroku[router]: at="[..], b" heroku router - "]
        .iter()
        .any(|tag| memmem::find_iter(text, tag).take(10).any(is_entry))
}

fn time(line: &[u8]) -> &[u8] {
    words(line)
        .find(Word::is_date)
        .map_or(b"", |word| word.text)
}

/// The value in `name=value` or `name="value"`. Text inside another value's quotes does not count.
fn value<'a>(mut text: &'a [u8], name: &[u8]) -> &'a [u8] {
    while let Some(equals) = memchr(b'=', text) {
        let is_wanted =
            (text[..equals].strip_suffix(name)).is_some_and(|rest| rest.ends_with(b" "));
        let value;
        (value, text) = match &text[equals + 1..] {
            [b'"', rest @ ..] => match closing_quote(rest) {
                Some(end) => rest.split_at(end),
                None => break,
            },
            rest => rest.split_at(memchr(b' ', rest).unwrap_or(rest.len())),
        };
        if is_wanted {
            return value;
        }
    }
    b""
}
