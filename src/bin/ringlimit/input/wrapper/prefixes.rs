//! Prefixes of lines. Each function gives what follows its prefix, if the line has it.

use memchr::memchr;

const MONTHS: &[u8] = b"JanFebMarAprMayJunJulAugSepOctNovDec";

/// Which part of a container's output a line holds. Runtimes cut long lines, and the other stream's
/// lines can come between the parts.
#[derive(Clone, Copy, Default)]
pub struct LinePart {
    pub is_stderr: bool,
    pub is_cut: bool,
}

/// The first word, and what follows its space.
#[inline]
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    match memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (text, b""),
    }
}

/// RFC 3339, as from `docker logs --timestamps`.
#[inline]
pub fn timestamp(line: &[u8]) -> Option<&[u8]> {
    let (time, rest) = word(line);
    let is_in_time = |byte: &u8| byte.is_ascii_digit() | b"-:.TZ+".contains(byte);
    let is_time = matches!(time, [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', .., last] if is_in_time(last));
    (is_time && (time.ends_with(b"Z") || time.iter().all(is_in_time))).then_some(rest)
}

/// `TIME stdout F TEXT`, as under `/var/log/pods`. With `P` the text is cut.
#[inline]
pub fn container_runtime(line: &[u8]) -> Option<(&[u8], LinePart)> {
    let rest = timestamp(line)?;
    let (tags, text) = word(
        rest.strip_prefix(b"stdout ")
            .or_else(|| rest.strip_prefix(b"stderr "))?,
    );
    let part = LinePart {
        is_stderr: rest.starts_with(b"stderr"),
        is_cut: tags.starts_with(b"P"),
    };
    matches!(tags, [b'F' | b'P'] | [b'F' | b'P', b':', ..]).then_some((text, part))
}

/// `[pod/NAME/CONTAINER] `, as from `kubectl logs --prefix`.
#[inline]
pub fn pod(line: &[u8]) -> Option<&[u8]> {
    let (source, rest) = word(line.strip_prefix(b"[pod/")?);
    source.ends_with(b"]").then_some(rest)
}

/// `SERVICE-1  | `, perhaps in colour.
#[inline]
pub fn compose(line: &[u8]) -> Option<&[u8]> {
    let (service, rest) = word(without_color(line));
    let is_name = service
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
    let text = without_color(
        rest.trim_ascii_start()
            .strip_prefix(b"|")
            .filter(|_| is_name)?,
    );
    Some(without_color(text.strip_prefix(b" ").unwrap_or(text)))
}

#[inline]
fn without_color(text: &[u8]) -> &[u8] {
    let after = |code: &'_ [u8]| Some(text.len() - code.len() + memchr(b'm', code)? + 1);
    &text[text.strip_prefix(b"\x1b[").and_then(after).unwrap_or(0)..]
}

/// RFC 5424, or RFC 3164 as syslog daemons and journalctl write it: `TIME HOST TAG[PID]: `.
#[inline]
pub fn syslog(mut line: &[u8]) -> Option<&[u8]> {
    if let Some(priority) = line.strip_prefix(b"<") {
        line = &priority[memchr(b'>', priority).filter(|length| (1..=3).contains(length))? + 1..];
        if let Some(header) = line.strip_prefix(b"1 ") {
            // The time, the host, the application, the process and the kind of message.
            return after_structured_data((0..5).fold(header, |rest, _| word(rest).1));
        }
    }
    let mut rest = match line {
        [_, _, _, b' ', _, _, b' ', _, _, b':', rest @ ..]
            if MONTHS.chunks(3).any(|month| line.starts_with(month)) =>
        {
            word(rest).1
        }
        _ => timestamp(line)?,
    };
    // Before the tag may stand the host, and in BusyBox the facility.
    for _ in 0..3 {
        let (field, text) = word(rest);
        match field {
            [tag @ .., b':'] if !tag.iter().any(|byte| b":\"{#".contains(byte)) => {
                return Some(text);
            }
            _ => rest = text,
        }
    }
    None
}

/// How many lines a message stands for, and their text. rsyslog folds equal lines, which are
/// just what a burst leaves, into `message repeated 3 times: [ TEXT]`.
#[inline]
pub fn repeats(message: &[u8]) -> Option<(u16, &[u8])> {
    /// rsyslog cuts the text shorter than this.
    const MAX_BYTES: usize = 1_024;
    let (count, rest) = word(message.strip_prefix(b"message repeated ")?);
    let text = rest
        .strip_prefix(b"times: [")?
        .strip_suffix(b"]")?
        .trim_ascii_start();
    Some((
        str::from_utf8(count).ok()?.parse().ok()?,
        text.get(..MAX_BYTES).unwrap_or(text),
    ))
}

/// `-`, or elements in brackets whose values may hold escaped brackets.
fn after_structured_data(mut text: &[u8]) -> Option<&[u8]> {
    if text.starts_with(b"-") {
        text = &text[1..];
    }
    while text.starts_with(b"[") {
        let end = (1..text.len()).find(|&at| text[at] == b']' && text[at - 1] != b'\\')?;
        text = &text[end + 1..];
    }
    let text = text.strip_prefix(b" ")?;
    Some(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
}
