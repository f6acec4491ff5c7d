//! Names and numbers as they stand in headers.

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

/// Rounded up, so that a client that obeys is never early.
#[inline]
pub(crate) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() != 0)
}

/// Each name as a quoted string that both Structured Fields and JSON accept. The former holds only
/// printable ASCII, so other bytes are percent-encoded. A name that repeats is numbered, so that a
/// client can match policy to state.
pub(crate) fn quoted(names: &[&str]) -> Vec<String> {
    let quote = |(index, name): (usize, &&str)| {
        let mut text = String::from('"');
        for byte in name.bytes() {
            match byte {
                b'"' | b'\\' => text.extend(['\\', byte.into()]),
                b'%' | ..b' ' | 0x7f.. => _ = write!(text, "%{byte:02X}"),
                _ => text.push(byte.into()),
            }
        }
        if let repeats @ 1.. = names[..index].iter().filter(|other| *other == name).count() {
            let _ = write!(text, "#{}", repeats + 1);
        }
        text + "\""
    };
    names.iter().enumerate().map(quote).collect()
}

/// Pieces of text, each followed by a number if it has one.
pub(crate) type Pieces<'a> = SmallVec<[(&'a str, Option<u64>); 8]>;

/// Writes the pieces into one allocation of the right size. Writing the digits by hand saves a
/// request 20 ns over `write!`.
#[inline(always)]
pub(crate) fn join(pieces: &Pieces<'_>) -> Bytes {
    let length = |(text, number): &(&str, Option<u64>)| text.len() + number.map_or(0, digits);
    let mut bytes = Vec::with_capacity(pieces.iter().map(length).sum());
    for &(text, number) in pieces {
        bytes.extend_from_slice(text.as_bytes());
        if let Some(mut number) = number {
            let start = bytes.len();
            while number >= 10 {
                bytes.push(b'0' + (number % 10) as u8);
                number /= 10;
            }
            bytes.push(b'0' + number as u8);
            bytes[start..].reverse();
        }
    }
    bytes.into_boxed_slice().into()
}

#[inline(always)]
fn digits(value: u64) -> usize {
    value.checked_ilog10().unwrap_or(0) as usize + 1
}
