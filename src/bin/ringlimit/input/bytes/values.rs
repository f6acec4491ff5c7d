//! Splits the inside of a JSON array into its elements, so that one array of any size can be
//! read in blocks. Only brackets and quotes are followed here; each element is parsed later.

use memchr::memchr2;

/// Each value and its offset. The last one may be cut short.
pub fn values(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = past_bracket(text, next_start(text, end)?);
        end = value_length(&text[start..]).map_or(text.len(), |length| start + length);
        Some((start, &text[start..end]))
    })
}

/// Where the value that is cut short starts, or else the end.
pub fn whole_values(text: &[u8]) -> usize {
    let mut end = 0;
    while let Some(start) = next_start(text, end) {
        let first = past_bracket(text, start);
        match value_length(&text[first..]) {
            Some(length) => end = first + length,
            None => return start,
        }
    }
    text.len()
}

fn next_start(text: &[u8], from: usize) -> Option<usize> {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b']');
    Some(from + text[from..].iter().position(|byte| !is_between(byte))?)
}

/// Skips the `[` of an array of objects. Such an array is never a record: it holds more records, as in
/// files that were joined.
fn past_bracket(text: &[u8], start: usize) -> usize {
    match text[start..]
        .strip_prefix(b"[")
        .map(<[u8]>::trim_ascii_start)
    {
        Some(rest @ [b'{', ..]) => text.len() - rest.len(),
        _ => start,
    }
}

fn value_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0_usize, 0);
    loop {
        match text.get(at)? {
            b'"' => at += 1 + closing_quote(&text[at + 1..])?,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth <= 1 => return Some(at + 1),
            b']' | b'}' => depth -= 1,
            b',' | b'\n' if depth == 0 => return Some(at),
            _ => {}
        }
        at += 1;
    }
}

/// The first quote with no backslash before it, which is what ends a string in JSON and in servers' logs.
#[inline]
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
