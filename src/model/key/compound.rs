//! Keys that are not one plain value, and their bytes.
//!
//! The bytes of a tuple are those of its parts in order. A part starts with a tag that is never 0
//! and that gives its kind and length, so equal bytes mean equal parts, even with zeros after them.
//! They are stored in Redis and in snapshots, so they must not change.

use std::fmt;
use std::net::IpAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};

use sha2::{Digest, Sha256, Sha512_256};
use smallvec::SmallVec;

use super::owned::{OwnedKey, Repr};
use super::{Key, KeyRef};

const IPV4: u8 = 1;
const IPV6: u8 = 2;
/// Around a tuple within a tuple.
const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const DIGEST: u8 = 5;
/// Followed by a length in 8 bytes.
const LONG_TEXT: u8 = 6;
/// Each of these is added to a length. A negative number has its bits flipped.
const NATURAL: u8 = 0x20;
const NEGATIVE: u8 = 0x40;
const TEXT: u8 = 0x80;

pub(crate) type Bytes = SmallVec<[u8; 128]>;

/// Longer strings and tuples are held as a digest.
pub(crate) const MAX_VERBATIM: usize = 64;

/// It is the same in every process, so it has to resist collisions with no secret.
#[cold]
pub(crate) fn string_digest(bytes: &[u8]) -> u128 {
    first_half(Sha256::digest(bytes).into())
}

/// Another function, so that no string has the same digest.
#[cold]
pub(crate) fn tuple_digest(bytes: &[u8]) -> u128 {
    first_half(Sha512_256::digest(bytes).into())
}

fn first_half(digest: [u8; 32]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

pub(crate) trait Parts: Sync {
    fn write(&self, bytes: &mut Bytes);

    /// Its value, if this is no tuple but stands for a key that a limiter holds as a digest.
    fn digest(&self) -> Option<u128> {
        None
    }
}

/// A tuple, or a listed key that is too long to be held whole. See [`KeyRef::Compound`].
#[derive(Clone, Copy)]
pub struct Compound<'a>(pub(crate) &'a dyn Parts);

// A key is only read.
impl UnwindSafe for Compound<'_> {}
impl RefUnwindSafe for Compound<'_> {}

impl fmt::Debug for Compound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", OwnedKey::new(KeyRef::Compound(*self)))
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Key + Sync),+> Parts for ($($part,)+) {
            #[inline(always)]
            fn write(&self, bytes: &mut Bytes) {
                $(write_part(self.$index.as_key(), bytes);)+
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
pub(crate) fn write_part(part: KeyRef<'_>, bytes: &mut Bytes) {
    let mut put = |tag: u8, value: &[u8]| {
        bytes.push(tag);
        bytes.extend_from_slice(value);
    };
    let (tag, number) = match part {
        KeyRef::Bytes(text) if text.len() < TEXT.into() => {
            return put(TEXT + text.len() as u8, text);
        }
        KeyRef::Bytes(text) => {
            put(LONG_TEXT, &(text.len() as u64).to_le_bytes());
            return bytes.extend_from_slice(text);
        }
        KeyRef::Ip(address) => {
            return match address.to_canonical() {
                IpAddr::V4(address) => put(IPV4, &address.octets()),
                IpAddr::V6(address) => put(IPV6, &address.octets()),
            };
        }
        KeyRef::Compound(Compound(parts)) if let Some(digest) = parts.digest() => {
            return put(DIGEST, &digest.to_le_bytes());
        }
        KeyRef::Compound(Compound(parts)) => {
            bytes.push(OPEN);
            parts.write(bytes);
            return bytes.push(CLOSE);
        }
        KeyRef::Signed(number) if number < 0 => (NEGATIVE, !number as u128),
        KeyRef::Signed(number) => (NATURAL, number as u128),
        KeyRef::Unsigned(number) => (NATURAL, number),
    };
    let len = (u128::BITS - number.leading_zeros()).div_ceil(8) as u8;
    put(tag + len, &number.to_le_bytes()[..len.into()]);
}

/// The tuple that `bytes` start with.
pub(crate) fn read_tuple(bytes: &mut &[u8]) -> OwnedKey {
    OwnedKey(Repr::Tuple(
        std::iter::from_fn(|| read_part(bytes)).collect(),
    ))
}

pub(crate) fn read_part(bytes: &mut &[u8]) -> Option<OwnedKey> {
    let tag = *bytes.split_off_first()?;
    let mut number = |len: u8| {
        let digits = bytes.split_off(..len.into())?.iter().rev();
        Some(digits.fold(0, |number, &digit| number << 8 | u128::from(digit)))
    };
    Some(OwnedKey(match tag {
        IPV4 => Repr::Ip((number(4)? as u32).to_le_bytes().into()),
        IPV6 => Repr::Ip(number(16)?.to_le_bytes().into()),
        OPEN => return Some(read_tuple(bytes)),
        DIGEST => Repr::Digest(number(16)?),
        LONG_TEXT => {
            let len = number(8)? as usize;
            Repr::Bytes(bytes.split_off(..len)?.into())
        }
        TEXT.. => Repr::Bytes(bytes.split_off(..(tag - TEXT).into())?.into()),
        NEGATIVE.. => Repr::Negative(!number(tag - NEGATIVE)? as i128),
        NATURAL.. => Repr::Natural(number(tag - NATURAL)?),
        _ => return None,
    }))
}
