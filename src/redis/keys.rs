//! The names of keys on the server: `PREFIX:v1:{SHARD}:STRATEGY:NAME:KEY`.
//!
//! A prefix holds no brace, so the shard is always the hash tag. A name holds no colon, so what
//! follows it is always the user's key.

use std::fmt::Display;

use smallvec::SmallVec;

use crate::model::key::compound::{
    Bytes, Compound, MAX_VERBATIM, Parts, string_digest, tuple_digest,
};
use crate::model::key::{Key, KeyRef};

/// Keys of one shard share a Cluster slot, so one script can decide many of them.
pub(super) const SHARDS: usize = 64;

const FORMAT_VERSION: &str = "v1";
const SLOTS: u16 = 16_384;

const TUPLE: &[u8] = b"t:";

/// A user's key as it is stored: its kind, a colon and its value.
#[derive(Clone)]
pub(super) struct UserKey {
    pub(super) bytes: SmallVec<[u8; 48]>,
    pub(super) shard: usize,
    pub(super) checksum: u16,
    /// The same key as the in-process limiter takes it, if it is an integer or an address.
    number: Option<KeyRef<'static>>,
    digest: Option<u128>,
}

impl UserKey {
    pub(super) fn new(key: KeyRef<'_>) -> Self {
        match key {
            KeyRef::Bytes(text) if text.len() <= MAX_VERBATIM => Self::of(b"s:", text, None),
            KeyRef::Bytes(text) => Self::of_digest(string_digest(text)),
            KeyRef::Compound(Compound(parts)) if let Some(digest) = parts.digest() => {
                Self::of_digest(digest)
            }
            KeyRef::Compound(Compound(parts)) => {
                let mut bytes = Bytes::new();
                parts.write(&mut bytes);
                match bytes.len() {
                    ..=MAX_VERBATIM => Self::of(TUPLE, &bytes, None),
                    _ => Self::of_digest(tuple_digest(parts)),
                }
            }
            KeyRef::Unsigned(number) => Self::written(b"n:", number, KeyRef::Unsigned(number)),
            KeyRef::Signed(number) => Self::written(b"n:", number, KeyRef::Signed(number)),
            KeyRef::Ip(address) => {
                Self::written(b"a:", address.to_canonical(), KeyRef::Ip(address))
            }
        }
    }

    fn of_digest(digest: u128) -> Self {
        Self {
            digest: Some(digest),
            ..Self::of(b"h:", format!("{digest:032x}").as_bytes(), None)
        }
    }

    fn written(kind: &[u8], value: impl Display, number: KeyRef<'static>) -> Self {
        Self::of(kind, value.to_string().as_bytes(), Some(number))
    }

    fn of(kind: &[u8], value: &[u8], number: Option<KeyRef<'static>>) -> Self {
        let mut bytes = SmallVec::from_slice(kind);
        bytes.extend_from_slice(value);
        let checksum = checksum(&bytes);
        Self {
            bytes,
            shard: usize::from(checksum) % SHARDS,
            checksum,
            number,
            digest: None,
        }
    }
}

/// The key under which the fallback tracks this user.
impl Key for UserKey {
    #[inline]
    fn as_key(&self) -> KeyRef<'_> {
        match self.number {
            Some(number) => number,
            None if self.digest.is_some() || self.bytes.starts_with(TUPLE) => {
                KeyRef::Compound(Compound(self))
            }
            None => KeyRef::Bytes(&self.bytes[2..]),
        }
    }
}

impl Parts for UserKey {
    fn write(&self, bytes: &mut Bytes) {
        bytes.extend_from_slice(&self.bytes[TUPLE.len()..]);
    }

    fn digest(&self) -> Option<u128> {
        self.digest
    }
}

/// What the keys of one limit have in common.
#[derive(PartialEq, Eq)]
pub(super) struct Namespace {
    before_shard: String,
    after_shard: String,
}

impl Namespace {
    pub(super) fn new(prefix: &str, strategy: &str, name: &str) -> Self {
        let name = name.replace('%', "%25").replace(':', "%3A");
        Self {
            before_shard: format!("{prefix}:{FORMAT_VERSION}:{{"),
            after_shard: format!("}}:{strategy}:{name}:"),
        }
    }

    pub(super) fn key(&self, user: &UserKey) -> Vec<u8> {
        let (before, after) = (self.before_shard.as_bytes(), self.after_shard.as_bytes());
        [before, &tag(user.shard), after, &user.bytes].concat()
    }
}

/// The name of a key that belongs to the store itself. It cannot clash with a limit's key.
pub(super) fn own_key(prefix: &str, shard: usize, name: &str) -> Vec<u8> {
    let start = format!("{prefix}:{FORMAT_VERSION}:{{");
    [start.as_bytes(), &tag(shard), b"}:", name.as_bytes()].concat()
}

/// The two keys that can accompany a limit's key. The side key holds the usage of a shorter window
/// while a longer one has the main key (see `windows.lua`). The lock key holds the end of a
/// lockout.
pub(super) const COMPANIONS: [&[u8]; 2] = [b":side", b":lock"];

pub(super) fn companion(key: &[u8], kind: &[u8]) -> Vec<u8> {
    let tag_end = key
        .iter()
        .position(|&byte| byte == b'}')
        .map_or(0, |brace| brace + 1);
    [&key[..tag_end], kind, &key[tag_end..]].concat()
}

/// The Cluster slot of a shard's keys.
pub(super) fn slot_of(shard: usize) -> u16 {
    checksum(&tag(shard)) % SLOTS
}

/// Two octal digits, whose slots happen to be evenly spread.
fn tag(shard: usize) -> [u8; 2] {
    [shard / 8, shard % 8].map(|digit| b'0' + digit as u8)
}

fn checksum(bytes: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(bytes)
}
