//! Names and numbers as they stand in headers.

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use smallvec::SmallVec;

/// The numbers below this need no allocation to become a header value.
const TABULATED: usize = 10_000;
const WIDTH: usize = 4;

/// `0000`, `0001` and so on.
static NUMBERS: &str = {
    static DIGITS: [u8; TABULATED * WIDTH] = {
        let mut digits = [0; TABULATED * WIDTH];
        let mut index = 0;
        while index < digits.len() {
            let place = 10_usize.pow((WIDTH - 1 - index % WIDTH) as u32);
            digits[index] = b'0' + (index / WIDTH / place % 10) as u8;
            index += 1;
        }
        digits
    };
    match str::from_utf8(&DIGITS) {
        Ok(text) => text,
        Err(_) => unreachable!(),
    }
};

#[inline]
pub(super) fn number(value: u64) -> HeaderValue {
    if value >= TABULATED as u64 {
        return value.into();
    }
    let end = (value as usize + 1) * WIDTH;
    HeaderValue::from_static(&NUMBERS[end - digits(value)..end])
}

/// Rounded up, so that a client that obeys is never early.
#[inline]
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() != 0)
}

/// Each name as a quoted string that both Structured Fields and JSON accept. The former holds only
/// printable ASCII, so other bytes are percent-encoded. A name that repeats is numbered, so that a
/// client can match policy to state.
pub(super) fn quoted(names: &[&str]) -> Vec<String> {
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
pub(super) type Pieces<'a> = SmallVec<[(&'a str, Option<u64>); 8]>;

/// Writes the pieces straight into one allocation of the right size.
#[inline(always)]
pub(super) fn join(pieces: &Pieces<'_>) -> Bytes {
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
