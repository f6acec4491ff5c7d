//! The names of keys on the server: `PREFIX:v2:{SHARD}:RESOURCE:USER`.
//!
//! A prefix holds no brace, so the shard is always the hash tag. A resource's name holds no colon,
//! so what follows it is always the user. A user's key that has text in it is named by a digest,
//! because the text may be a credential.

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use smallvec::SmallVec;

use crate::model::key::compound::{
    Bytes, Compound, MAX_VERBATIM, Parts, string_digest, tuple_digest,
};
use crate::model::key::label::{Secrets, label};
use crate::model::key::owned::OwnedKey;
use crate::model::key::owned::read_tuple;
use crate::model::key::{Key, KeyRef};

/// Keys of one shard share a Cluster slot, so one script can decide many of them.
pub(super) const SHARDS: usize = 64;

const SLOTS: u16 = 16_384;

const TUPLE: &[u8] = b"t:";

/// The kind of a user who is known only by the end of a key's name, as `SCAN` gives it.
pub(super) const LISTED: &[u8] = b"l:";

/// A user's key as bytes: its kind, a colon and its value.
pub(super) type UserBytes = SmallVec<[u8; 48]>;

#[derive(Clone)]
pub(super) struct UserKey {
    pub(super) bytes: UserBytes,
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

/// What `top` calls a user. It is empty for an integer or an address, which the name shows.
pub(super) fn label_of(user: &[u8], secrets: Secrets) -> String {
    match user.split_at(2) {
        (b"s:", text) => label(KeyRef::Bytes(text), secrets),
        (TUPLE, mut parts) => label(read_tuple(&mut parts).as_key(), secrets),
        (b"h:", _) => String::from_utf8_lossy(user).into_owned(),
        _ => String::new(),
    }
}

/// The key of a user whom the fallback has listed.
impl From<OwnedKey> for UserKey {
    fn from(key: OwnedKey) -> Self {
        Self::new(key.as_key())
    }
}

/// What the keys of one resource have in common.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Namespace {
    before_shard: String,
    after_shard: String,
}

impl Namespace {
    pub(super) fn new(prefix: &str, resource: &str) -> Self {
        Self::of(prefix, "v2", "", resource)
    }

    /// `kind` is what stands between the shard and the name.
    pub(super) fn of(prefix: &str, version: &str, kind: &str, name: &str) -> Self {
        let name = name.replace('%', "%25").replace(':', "%3A");
        Self {
            before_shard: format!("{prefix}:{version}:{{"),
            after_shard: format!("}}:{kind}{name}:"),
        }
    }

    /// Replaces `name` with the name of a user's key.
    pub(super) fn write_key(&self, name: &mut Vec<u8>, shard: usize, user: &[u8]) {
        let mut digits = [0; 22];
        let ending = match user.split_at(2) {
            (b"n:" | b"a:", _) => user,
            (LISTED, ending) => ending,
            _ => {
                let _ =
                    URL_SAFE_NO_PAD.encode_slice(string_digest(user).to_be_bytes(), &mut digits);
                &digits
            }
        };
        self.write_plainly(name, shard, ending);
    }

    pub(super) fn write_plainly(&self, name: &mut Vec<u8>, shard: usize, ending: &[u8]) {
        name.clear();
        for piece in [
            self.before_shard.as_bytes(),
            &tag(shard),
            self.after_shard.as_bytes(),
            ending,
        ] {
            name.extend_from_slice(piece);
        }
    }

    #[cfg(feature = "http")]
    pub(super) fn key(&self, shard: usize, user: &[u8]) -> Vec<u8> {
        let mut name = Vec::new();
        self.write_key(&mut name, shard, user);
        name
    }

    /// The pattern for `SCAN` that matches all its keys.
    #[cfg(feature = "http")]
    pub(super) fn pattern(&self) -> String {
        let escape = |text: &str| {
            String::from_iter(text.chars().flat_map(|c| {
                c.is_ascii_punctuation()
                    .then_some('\\')
                    .into_iter()
                    .chain([c])
            }))
        };
        format!(
            "{}??{}*",
            escape(&self.before_shard),
            escape(&self.after_shard)
        )
    }

    /// The shard and the user of a name that matches the [pattern](Self::pattern).
    #[cfg(feature = "http")]
    pub(super) fn read_key(&self, name: &[u8]) -> Option<(usize, UserBytes)> {
        let (digits, rest) = name
            .strip_prefix(self.before_shard.as_bytes())?
            .split_first_chunk()?;
        let shard = (0..SHARDS).find(|&shard| tag(shard) == *digits)?;
        Some((
            shard,
            [LISTED, rest.strip_prefix(self.after_shard.as_bytes())?]
                .concat()
                .into(),
        ))
    }
}

/// The name of a key that belongs to the store itself. It cannot clash with a user's key.
pub(super) fn own_key(prefix: &str, version: &str, shard: usize, name: &str) -> Vec<u8> {
    let start = format!("{prefix}:{version}:{{");
    [start.as_bytes(), &tag(shard), b"}:", name.as_bytes()].concat()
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
