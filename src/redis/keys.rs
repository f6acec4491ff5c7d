//! The names of keys on the server: `PREFIX:v1:{SHARD}:STRATEGY:NAME:KEY`.
//!
//! A prefix holds no brace, so the shard is always the hash tag. A name holds no colon, so what
//! follows it is always the user's key.

use std::io::Write;

use smallvec::SmallVec;

use crate::model::key::KeyRef;

/// Keys of one shard share a Cluster slot, so one script can decide many of them.
pub(super) const SHARDS: usize = 64;

const FORMAT_VERSION: &str = "v1";
const SLOTS: u16 = 16_384;

/// Longer keys are stored as a digest.
const MAX_VERBATIM: usize = 64;

/// A user's key as it is stored: its kind, a colon and its value.
#[derive(Clone)]
pub(super) struct UserKey {
    pub(super) bytes: SmallVec<[u8; 48]>,
    pub(super) shard: usize,
}

impl UserKey {
    pub(super) fn new(key: KeyRef<'_>) -> Self {
        let mut bytes = SmallVec::new();
        let mut digits = Vec::new();
        let written = match key {
            KeyRef::Bytes(text) if text.len() <= MAX_VERBATIM => {
                bytes.extend_from_slice(b"s:");
                bytes.extend_from_slice(text);
                Ok(())
            }
            // Replicas share no secret, so the digest has to resist collisions without one.
            KeyRef::Bytes(text) => {
                let digest = ring::digest::digest(&ring::digest::SHA256, text);
                let half = digest.as_ref().first_chunk().copied().unwrap_or_default();
                write!(digits, "h:{:032x}", u128::from_be_bytes(half))
            }
            KeyRef::Unsigned(number) => write!(digits, "n:{number}"),
            KeyRef::Signed(number) => write!(digits, "n:{number}"),
            KeyRef::Ip(address) => write!(digits, "a:{}", address.to_canonical()),
        };
        debug_assert!(written.is_ok(), "writing to memory cannot fail");
        bytes.extend_from_slice(&digits);
        let shard = usize::from(checksum(&bytes)) % SHARDS;
        Self { bytes, shard }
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
