//! Names and numbers as they stand in headers.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use smallvec::SmallVec;

use super::outcome::Outcome;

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
    let length = value.checked_ilog10().unwrap_or(0) as usize + 1;
    HeaderValue::from_static(&NUMBERS[end - length..end])
}

/// Rounded up, so that a client that obeys is never early.
#[inline]
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() != 0)
}

/// Printable ASCII being put together on the stack.
#[derive(Default)]
pub(super) struct Text(SmallVec<[u8; 256]>);

impl Text {
    #[inline(always)]
    pub(super) fn push(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub(super) fn push_number(&mut self, value: u64) -> &mut Self {
        self.push(itoa::Buffer::new().format(value))
    }

    /// Writes the name of `outcomes[index]` as a quoted string that both Structured Fields and
    /// JSON accept. The former holds only printable ASCII, so other bytes are percent-encoded.
    /// A name that repeats is numbered, so that a client can match policy to state.
    pub(super) fn push_name(&mut self, outcomes: &[Outcome<'_>], index: usize) -> &mut Self {
        let name = outcomes[index].limit;
        self.0.push(b'"');
        for byte in name.bytes() {
            match byte {
                b'"' | b'\\' => self.0.extend([b'\\', byte]),
                b'%' | ..b' ' | 0x7f.. => {
                    let hex = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
                    self.0.extend([b'%', hex(byte >> 4), hex(byte & 15)]);
                }
                _ => self.0.push(byte),
            }
        }
        let earlier = outcomes[..index].iter().filter(|other| other.limit == name);
        if let repeats @ 1.. = earlier.count() {
            self.push("#").push_number(repeats as u64 + 1);
        }
        self.push("\"")
    }

    /// Starts an item of a list.
    #[inline]
    pub(super) fn next_item(&mut self) -> &mut Self {
        if self.0.is_empty() {
            self
        } else {
            self.push(", ")
        }
    }

    /// `None` if nothing was written.
    #[inline]
    pub(super) fn to_header(&self) -> Option<HeaderValue> {
        let text = Some(&self.0).filter(|text| !text.is_empty())?;
        HeaderValue::from_bytes(text).ok()
    }

    #[inline]
    pub(super) fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }
}
