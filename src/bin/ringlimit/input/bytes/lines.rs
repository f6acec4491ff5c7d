//! Lines of text, and the start of a text.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memrchr};

/// The longest line, row or array element, without its line end.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// Room for the longest record and its line end.
pub const MAX_BLOCK_BYTES: usize = MAX_RECORD_BYTES + 2;

pub fn is_first_line_too_long(text: &[u8]) -> bool {
    let line = &text[..memchr(b'\n', text).unwrap_or(text.len())];
    line.strip_suffix(b"\r").unwrap_or(line).len() > MAX_RECORD_BYTES
}

/// The start of a text, enough to hold its first record.
pub fn read_head(text: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    text.take(MAX_BLOCK_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// A text's head and its rest, with line feeds for line ends.
pub fn with_line_feeds<R: Read>(mut text: R) -> io::Result<(Vec<u8>, LineFeeds<R>)> {
    let mut head = read_head(&mut text)?;
    let ends_lines_with_cr = memchr_iter(b'\r', &head).count() as u64 > 2 * count_lines(&head);
    let rest = LineFeeds {
        text,
        ends_lines_with_cr,
    };
    rest.convert(&mut head);
    Ok((head, rest))
}

/// Text whose lines end in a line feed, even if it was saved as "CSV (Macintosh)".
pub struct LineFeeds<R> {
    text: R,
    ends_lines_with_cr: bool,
}

impl<R> LineFeeds<R> {
    fn convert(&self, text: &mut [u8]) {
        if self.ends_lines_with_cr {
            (text.iter_mut().filter(|byte| **byte == b'\r')).for_each(|byte| *byte = b'\n');
        }
    }
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.convert(&mut buffer[..count]);
        Ok(count)
    }
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

pub fn after_last_line(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |end| end + 1)
}

/// Each line that is not blank, trimmed, and the offset at which the line starts.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    (memchr_iter(b'\n', text).chain([text.len()])).filter_map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        let line = text[start..end].trim_ascii();
        (!line.is_empty()).then_some((start, line))
    })
}
