//! Finds where a table may be cut, given that quoted cells can hold line ends.

use memchr::memchr;

use super::lines::after_last_line;

/// A quote that opens a cell and has not been closed.
#[derive(Debug, PartialEq, Eq)]
pub struct OpenQuote {
    pub offset: usize,
    /// It runs into a later line and ends in the middle of a cell, so it would swallow rows.
    pub is_stray: bool,
}

/// Where the last whole row ends, or 0, and the quote that is open after that.
pub fn whole_rows(text: &[u8], delimiter: u8) -> (usize, Option<OpenQuote>) {
    let (mut end, mut at) = (0, 0);
    loop {
        let next_quote = memchr(b'"', &text[at..]).map(|quote| at + quote);
        if let line_end @ 1.. = after_last_line(&text[at..next_quote.unwrap_or(text.len())]) {
            end = at + line_end;
        }
        let Some(offset) = next_quote else {
            return (end, None);
        };
        at = offset + 1;
        // Anywhere but at the start of a cell, a quote is an ordinary character.
        if offset != 0 && text[offset - 1] != delimiter && text[offset - 1] != b'\n' {
            continue;
        }

        let Some(length) = quoted_length(&text[at..]) else {
            let is_stray = false;
            return (end, Some(OpenQuote { offset, is_stray }));
        };
        at += length + 1;
        let ends_cell = text
            .get(at)
            .is_none_or(|&next| next == delimiter || next.is_ascii_whitespace());
        if !ends_cell && text[offset..at].contains(&b'\n') {
            let is_stray = true;
            return (end, Some(OpenQuote { offset, is_stray }));
        }
    }
}

/// The length up to the first quote that is not doubled.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}
