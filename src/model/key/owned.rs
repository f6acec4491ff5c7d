//! A key that owns its value, and its text.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::str::FromStr;

use super::super::error::Error;
use super::compound::{Bytes, Compound, Parts, write_part};
use super::compound::{DIGEST, IPV4, IPV6, LONG_TEXT, NATURAL, NEGATIVE, OPEN, TEXT};
use super::{Key, KeyRef};

/// How deep text may nest tuples.
const MAX_DEPTH: usize = 16;

/// Any key, as [`RateLimiter::usage`](crate::RateLimiter::usage) lists it.
///
/// It prints with its kind, and parses back:
///
/// | Kind | Text |
/// |---|---|
/// | String or bytes | `s:alice`. All but ASCII letters, digits and `-_.:/@+=~` is percent-encoded. |
/// | Integer | `n:7`, `n:-7` |
/// | Address | `a:192.0.2.1` |
/// | Tuple | `(a:192.0.2.1,s:alice)` |
/// | A listed key of over 64 bytes | `h:` and the 32 hex digits of its digest |
///
/// ```
/// let limiter = ringlimit::RateLimiter::new(1, 60)?;
/// assert!(limiter.check(("acme", 7)).is_allowed());
/// let (key, _) = limiter.usage().next().expect("one key has usage");
/// assert_eq!(key.to_string(), "(s:acme,n:7)");
/// assert!(limiter.reset("(s:acme,n:7)".parse::<ringlimit::OwnedKey>()?));
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnedKey(pub(crate) Repr);

/// Each key has one form, so that equal keys are equal values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Repr {
    Bytes(Box<[u8]>),
    Negative(i128),
    Natural(u128),
    Ip(IpAddr),
    Tuple(Box<[OwnedKey]>),
    Digest(u128),
}

impl OwnedKey {
    /// A copy of `key`.
    pub fn new(key: impl Key) -> Self {
        Self(match key.as_key() {
            KeyRef::Bytes(bytes) => Repr::Bytes(bytes.into()),
            KeyRef::Signed(number) if number < 0 => Repr::Negative(number),
            KeyRef::Signed(number) => Repr::Natural(number as u128),
            KeyRef::Unsigned(number) => Repr::Natural(number),
            KeyRef::Ip(address) => Repr::Ip(address.to_canonical()),
            KeyRef::Compound(Compound(parts)) if let Some(digest) = parts.digest() => {
                Repr::Digest(digest)
            }
            KeyRef::Compound(Compound(parts)) => {
                let mut bytes = Bytes::new();
                parts.write(&mut bytes);
                return read_tuple(&mut &bytes[..]);
            }
        })
    }
}

impl Key for OwnedKey {
    #[inline]
    fn as_key(&self) -> KeyRef<'_> {
        match &self.0 {
            Repr::Bytes(bytes) => KeyRef::Bytes(bytes),
            Repr::Negative(number) => KeyRef::Signed(*number),
            Repr::Natural(number) => KeyRef::Unsigned(*number),
            Repr::Ip(address) => KeyRef::Ip(*address),
            Repr::Tuple(_) | Repr::Digest(_) => KeyRef::Compound(Compound(&self.0)),
        }
    }
}

impl Parts for Repr {
    fn write(&self, bytes: &mut Bytes) {
        if let Self::Tuple(parts) = self {
            parts
                .iter()
                .for_each(|part| write_part(part.as_key(), bytes));
        }
    }

    fn digest(&self) -> Option<u128> {
        match self {
            Self::Digest(digest) => Some(*digest),
            _ => None,
        }
    }
}

impl fmt::Display for OwnedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Bytes(bytes) => {
                f.write_str("s:")?;
                bytes.iter().try_for_each(|&byte| {
                    let is_plain = byte.is_ascii_alphanumeric() || b"-_.:/@+=~".contains(&byte);
                    if is_plain {
                        f.write_char(byte.into())
                    } else {
                        write!(f, "%{byte:02X}")
                    }
                })
            }
            Repr::Negative(number) => write!(f, "n:{number}"),
            Repr::Natural(number) => write!(f, "n:{number}"),
            Repr::Ip(address) => write!(f, "a:{address}"),
            Repr::Digest(digest) => write!(f, "h:{digest:032x}"),
            Repr::Tuple(parts) => {
                for (index, part) in parts.iter().enumerate() {
                    write!(f, "{}{part}", if index == 0 { '(' } else { ',' })?;
                }
                f.write_char(')')
            }
        }
    }
}

impl fmt::Debug for OwnedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OwnedKey({self})")
    }
}

impl FromStr for OwnedKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut rest = text;
        let whole = parse(&mut rest, 0).and_then(|key| match rest.trim() {
            "" => Ok(key),
            _ => Err("a comma or a bracket in a string must be percent-encoded"),
        });
        whole.map_err(|cause| Error::InvalidKey {
            text: text.to_owned(),
            cause,
        })
    }
}

/// Takes one key off the start of `rest`.
fn parse(rest: &mut &str, depth: usize) -> Result<OwnedKey, &'static str> {
    let skips = |rest: &mut &str, mark| {
        rest.trim_start()
            .strip_prefix(mark)
            .map(|after| *rest = after)
            .is_some()
    };
    if skips(rest, '(') {
        if depth == MAX_DEPTH {
            return Err("tuples are nested over 16 deep");
        }
        let mut parts = vec![parse(rest, depth + 1)?];
        while parts.len() < 4 && skips(rest, ',') {
            parts.push(parse(rest, depth + 1)?);
        }
        if parts.len() < 2 || !skips(rest, ')') {
            return Err("a tuple has two to four parts and a closing bracket");
        }
        return Ok(OwnedKey(Repr::Tuple(parts.into())));
    }
    let part;
    (part, *rest) = rest.split_at(rest.find([',', '(', ')']).unwrap_or(rest.len()));
    match part.trim().split_once(':') {
        Some(("s", text)) => Ok(OwnedKey(Repr::Bytes(
            percent_encoding::percent_decode_str(text).collect(),
        ))),
        Some(("n", number)) => (number.parse::<u128>().map(OwnedKey::new))
            .or_else(|_| number.parse::<i128>().map(OwnedKey::new))
            .map_err(|_| "n: must be followed by an integer"),
        Some(("a", address)) => (address.parse::<IpAddr>().map(OwnedKey::new))
            .map_err(|_| "a: must be followed by an IP address"),
        Some(("h", digits)) => (u128::from_str_radix(digits, 16).ok())
            .filter(|_| digits.len() == 32)
            .map(|digest| OwnedKey(Repr::Digest(digest)))
            .ok_or("h: must be followed by 32 hex digits"),
        _ => Err("its kind is missing: start it with s: (string), n: (integer) or a: (address)"),
    }
}

impl fmt::Debug for Compound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", OwnedKey::new(KeyRef::Compound(*self)))
    }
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
