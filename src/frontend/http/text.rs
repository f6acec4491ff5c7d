//! Names and numbers as they stand in headers.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;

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
    HeaderValue::from_static(&NUMBERS[end - digits(value)..end])
}

/// Rounded up, so that a client that obeys is never early.
#[inline]
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() != 0)
}

/// Printable ASCII about a request's outcomes, put together on the stack where it fits.
pub(super) struct Text<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl Text<'_> {
    /// The most that a list item holds beside its name: punctuation and three 20-digit numbers.
    const ITEM_BYTES: usize = 72;

    /// What `write` writes, which is at most an item for each outcome and `extra` bytes more.
    #[inline(always)]
    pub(super) fn of(
        outcomes: &[Outcome<'_>],
        extra: usize,
        write: impl FnOnce(&mut Text<'_>),
    ) -> Bytes {
        let items = outcomes
            .iter()
            .map(|outcome| "%00".len() * outcome.limit.len() + Self::ITEM_BYTES);
        let capacity = items.sum::<usize>() + extra;
        let (mut stack, mut heap) = ([0; 320], Vec::new());
        let buffer = if capacity <= stack.len() {
            &mut stack[..]
        } else {
            heap.resize(capacity, 0);
            &mut heap[..]
        };
        let mut text = Text { buffer, length: 0 };
        write(&mut text);
        Bytes::from(Box::from(&text.buffer[..text.length]))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, text: &str) -> &mut Self {
        self.extend(text.len()).copy_from_slice(text.as_bytes());
        self
    }

    #[inline(always)]
    pub(super) fn push_number(&mut self, mut value: u64) -> &mut Self {
        for digit in self.extend(digits(value)).iter_mut().rev() {
            *digit = b'0' + (value % 10) as u8;
            value /= 10;
        }
        self
    }

    /// Writes the name of `outcomes[index]` as a quoted string that both Structured Fields and
    /// JSON accept. The former holds only printable ASCII, so other bytes are percent-encoded.
    /// A name that repeats is numbered, so that a client can match policy to state.
    #[inline(always)]
    pub(super) fn push_name(&mut self, outcomes: &[Outcome<'_>], index: usize) -> &mut Self {
        let name = outcomes[index].limit;
        self.push("\"");
        for byte in name.bytes() {
            match byte {
                b'"' | b'\\' => self.extend(2).copy_from_slice(&[b'\\', byte]),
                b'%' | ..b' ' | 0x7f.. => {
                    let hex = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
                    self.extend(3)
                        .copy_from_slice(&[b'%', hex(byte >> 4), hex(byte & 15)]);
                }
                _ => self.extend(1)[0] = byte,
            }
        }
        let earlier = outcomes[..index].iter().filter(|other| other.limit == name);
        if let repeats @ 1.. = earlier.count() {
            self.push("#").push_number(repeats as u64 + 1);
        }
        self.push("\"")
    }

    /// Starts an item of a list.
    #[inline(always)]
    pub(super) fn next_item(&mut self) -> &mut Self {
        if self.length == 0 {
            self
        } else {
            self.push(", ")
        }
    }

    #[inline(always)]
    fn extend(&mut self, bytes: usize) -> &mut [u8] {
        let start = self.length;
        self.length += bytes;
        &mut self.buffer[start..][..bytes]
    }
}

#[inline(always)]
fn digits(value: u64) -> usize {
    value.checked_ilog10().unwrap_or(0) as usize + 1
}
