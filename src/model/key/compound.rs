//! Keys that are not one plain value, and their bytes.
//!
//! The bytes of a tuple are those of its parts in order. A part starts with a tag that is never 0
//! and that gives its kind and length, so equal bytes mean equal parts, even with zeros after them.
//! They are stored in Redis and in snapshots, so they must not change.

use std::net::IpAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};

use sha2::{Digest, Sha256, Sha512_256};
use smallvec::SmallVec;

use super::{Key, KeyRef};

pub(super) const IPV4: u8 = 1;
pub(super) const IPV6: u8 = 2;
/// Around a tuple within a tuple.
pub(super) const OPEN: u8 = 3;
const CLOSE: u8 = 4;
pub(super) const DIGEST: u8 = 5;
/// Followed by a length in 8 bytes.
pub(super) const LONG_TEXT: u8 = 6;
/// Each of these is added to a length. A negative number has its bits flipped.
pub(super) const NATURAL: u8 = 0x20;
pub(super) const NEGATIVE: u8 = 0x40;
pub(super) const TEXT: u8 = 0x80;

pub(crate) type Bytes = SmallVec<[u8; 128]>;

/// Longer strings and tuples are held as a digest.
pub(crate) const MAX_VERBATIM: usize = 64;

/// The digest of a long string. It must be the same in every process, so it has no secret key and
/// needs a cryptographic hash to resist collisions.
#[inline(never)]
pub(crate) fn string_digest(bytes: &[u8]) -> u128 {
    first_half(Sha256::digest(bytes).into())
}

/// The digest of a long tuple. It uses another hash function, so that no string has the same digest
/// as a tuple.
#[cold]
pub(crate) fn tuple_digest(parts: &dyn Parts) -> u128 {
    let mut bytes = Bytes::new();
    parts.write(&mut bytes);
    first_half(Sha512_256::digest(&bytes).into())
}

fn first_half(digest: [u8; 32]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

/// Where the bytes of a tuple go.
pub(crate) trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Bytes {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// The bytes of a short tuple, followed by zeros. It is written in whole words, since a processor
/// stalls when it reads a word that has just been written in pieces.
#[derive(Default)]
pub(crate) struct Words {
    /// Over [`MAX_VERBATIM`] if the tuple does not fit.
    pub(crate) len: usize,
    pub(crate) words: [u64; MAX_VERBATIM / 8 + 1],
    /// The word that is being filled.
    last: u64,
}

impl Words {
    #[inline(always)]
    fn put_word(&mut self, word: u64, len: usize) {
        let (index, shift) = (self.len / 8, self.len % 8 * 8);
        let (low, high) = (self.last | word << shift, word >> 1 >> (63 - shift));
        if let Some(pair) = self.words.get_mut(index..index + 2) {
            (pair[0], pair[1]) = (low, high);
        }
        self.last = if shift + 8 * len < 64 { low } else { high };
        self.len += len;
    }
}

impl Sink for Words {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if bytes.len() > MAX_VERBATIM {
            return self.len += bytes.len();
        }
        let (words, rest) = bytes.as_chunks();
        for &word in words {
            self.put_word(u64::from_le_bytes(word), 8);
        }
        // Two loads that overlap read any length in a range, with no loop.
        let (len, at) = (rest.len(), |index: usize| {
            u64::from(rest[index]) << (8 * index)
        });
        if let (Some(&first), Some(&last)) = (rest.first_chunk(), rest.last_chunk()) {
            let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(half)));
            self.put_word(first | last << (8 * (len - 4)), len);
        } else if len != 0 {
            self.put_word(at(0) | at(len / 2) | at(len - 1), len);
        }
    }
}

pub(crate) trait Parts: Sync {
    fn write(&self, bytes: &mut Bytes);

    fn write_words(&self, words: &mut Words) {
        let mut bytes = Bytes::new();
        self.write(&mut bytes);
        words.put(&bytes);
    }

    /// The digest, if this stands for a key that a limiter has listed by its digest.
    fn digest(&self) -> Option<u128> {
        None
    }
}

/// A tuple, or a listed key that is too long to be held whole. See [`KeyRef::Compound`].
#[derive(Clone, Copy)]
pub struct Compound<'a>(pub(crate) &'a dyn Parts);

// A key is only ever read, so a panic cannot leave it broken.
impl UnwindSafe for Compound<'_> {}
impl RefUnwindSafe for Compound<'_> {}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Key + Sync),+> Parts for ($($part,)+) {
            fn write(&self, bytes: &mut Bytes) {
                $(write_part(self.$index.as_key(), bytes);)+
            }

            #[inline(always)]
            fn write_words(&self, words: &mut Words) {
                $(write_part(self.$index.as_key(), words);)+
            }
        }

        impl<$($part: Key + Sync),+> Key for ($($part,)+) {
            #[inline(always)]
            fn as_key(&self) -> KeyRef<'_> {
                KeyRef::Compound(Compound(self))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

#[inline(always)]
fn put(sink: &mut impl Sink, tag: u8, value: &[u8]) {
    sink.put(&[tag]);
    sink.put(value);
}

#[inline(always)]
pub(crate) fn write_part(part: KeyRef<'_>, sink: &mut impl Sink) {
    let (tag, number) = match part {
        KeyRef::Bytes(text) if text.len() < usize::from(TEXT) => {
            return put(sink, TEXT + text.len() as u8, text);
        }
        KeyRef::Bytes(text) => {
            put(sink, LONG_TEXT, &(text.len() as u64).to_le_bytes());
            return sink.put(text);
        }
        KeyRef::Ip(address) => {
            return match address.to_canonical() {
                IpAddr::V4(address) => put(sink, IPV4, &address.octets()),
                IpAddr::V6(address) => put(sink, IPV6, &address.octets()),
            };
        }
        KeyRef::Compound(Compound(parts)) if let Some(digest) = parts.digest() => {
            return put(sink, DIGEST, &digest.to_le_bytes());
        }
        KeyRef::Compound(Compound(parts)) => {
            let mut inner = Bytes::new();
            parts.write(&mut inner);
            put(sink, OPEN, &inner);
            return sink.put(&[CLOSE]);
        }
        KeyRef::Signed(number) if number < 0 => (NEGATIVE, !number as u128),
        KeyRef::Signed(number) => (NATURAL, number as u128),
        KeyRef::Unsigned(number) => (NATURAL, number),
    };
    let len = (u128::BITS - number.leading_zeros()).div_ceil(8) as u8;
    put(sink, tag + len, &number.to_le_bytes()[..len.into()]);
}
