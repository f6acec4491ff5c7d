//! Keys as the table compares and stores them: a shape and a few words.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};

use crate::model::key::KeyRef;
use crate::model::key::compound::{Compound, MAX_VERBATIM, Words, string_digest, tuple_digest};
use crate::model::key::owned::read_tuple;
use crate::model::key::owned::{OwnedKey, Repr};
use crate::sync::SHARDS;

const MAX_WORDS: usize = MAX_VERBATIM / 8;

/// What a key's words mean. Values from 1 to 65 are one more than a length in bytes.
pub(crate) type Shape = u8;
const NATURAL: Shape = 66;
const NEGATIVE: Shape = 67;
const ADDRESS: Shape = 68;
const DIGEST: Shape = 69;
pub(crate) const WHOLE: Shape = 70;
/// The words hold the tuple's encoding, padded with zeros.
const TUPLE: Shape = 71;
/// The key is one word, which is not 0. See [`KeyHasher::narrow`].
pub(crate) const NARROW: Shape = 72;

/// The words of the narrow keys that are neither positive nor negative: the integer 0, and IPv4
/// addresses. An address's 32 bits are added to `ADDRESS_WORD`.
const ZERO_WORD: u64 = 1;
const ADDRESS_WORD: u64 = 1 << 32;

/// The lowest bit of a hash that chooses the shard.
const SHARD_SHIFT: u32 = 32;

/// How many words a key takes. Keys of each width have a table of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Width {
    /// Integers of up to 64 bits, and IPv4 addresses.
    Narrow,
    /// Up to 16 bytes, other integers and addresses, and digests.
    Short,
    /// Up to 40 bytes, such as a UUID.
    Medium,
    Long,
}

impl Width {
    pub(crate) const ALL: [Self; 4] = [Self::Narrow, Self::Short, Self::Medium, Self::Long];

    #[inline(always)]
    pub(crate) const fn words(self) -> usize {
        match self {
            Self::Narrow => 1,
            Self::Short => 2,
            Self::Medium => 5,
            Self::Long => MAX_WORDS,
        }
    }
}

/// A key with its hash. Two from the same hasher are equal exactly if their keys are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HashedKey {
    /// The top bits choose the slot, the next the shard, and the low half the segment.
    pub(crate) hash: u64,
    pub(crate) shape: Shape,
    pub(crate) width: Width,
    /// The words beyond the key's width are 0. The exception is a narrow key's second word, which is 1
    /// unless the key is a positive integer.
    words: [u64; MAX_WORDS],
}

impl HashedKey {
    #[inline(always)]
    pub(crate) fn words(&self) -> &[u64] {
        &self.words[..self.width.words()]
    }

    /// Compares the key's words with those that `word` gives. The result is 0 if they are equal.
    #[inline(always)]
    pub(crate) fn difference(&self, word: impl Fn(usize) -> u64) -> u64 {
        (0..self.width.words()).fold(0, |all, index| all | (self.words[index] ^ word(index)))
    }

    #[inline(always)]
    pub(crate) fn shard(&self) -> usize {
        (self.hash >> SHARD_SHIFT) as usize % SHARDS
    }

    /// Assigns the key to one of `count` partitions, by the top bits of its hash.
    #[inline(always)]
    pub(crate) fn part(&self, count: usize) -> usize {
        (((self.hash >> 32) * count as u64) >> 32) as usize
    }

    /// As `==`, but it reads only the words that this key has.
    #[inline(always)]
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let is_same_kind = self.width != Width::Narrow || self.words[1] == other.words[1];
        self.shape == other.shape && is_same_kind && self.difference(|at| other.words[at]) == 0
    }

    /// The key that this was made from, or its digest. `None` for the resource as a whole.
    pub(crate) fn to_owned_key(self) -> Option<OwnedKey> {
        let value = join(self.words[0], self.words[1]);
        let (len, mut bytes) = (usize::from(self.shape - 1), [0; MAX_VERBATIM]);
        match (self.shape, len) {
            (NARROW, _) => return Some(self.narrow_key()),
            (NATURAL, _) => return Some(OwnedKey::new(value)),
            (NEGATIVE, _) => return Some(OwnedKey::new(value as i128)),
            (ADDRESS, _) => return Some(OwnedKey::new(IpAddr::from(value.to_le_bytes()))),
            (DIGEST, _) => return Some(OwnedKey(Repr::Digest(value))),
            (TUPLE, _) => {
                return Some(read_tuple(
                    &mut self.words.map(u64::to_le_bytes).as_flattened(),
                ));
            }
            (WHOLE, _) => return None,
            (_, ..4) => bytes[..8].copy_from_slice(&self.words[0].to_le_bytes()),
            // The words were read with overlapping loads. Writing each back at the same offset
            // restores the bytes.
            _ => {
                let size = if len < 8 { 4 } else { 8 };
                for (index, word) in self.words().iter().enumerate() {
                    let start = (size * index).min(len - size);
                    bytes[start..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
                }
            }
        }
        Some(OwnedKey::new(&bytes[..len]))
    }

    fn narrow_key(self) -> OwnedKey {
        match (self.words[0], self.words[1]) {
            (positive, 0) => OwnedKey::new(positive),
            (ZERO_WORD, _) => OwnedKey::new(0),
            (negative, _) if negative.cast_signed() < 0 => OwnedKey::new(negative.cast_signed()),
            (address, _) => OwnedKey::new(Ipv4Addr::from((address as u32).to_le_bytes())),
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.shape == WHOLE
    }
}

impl Hash for HashedKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// Randomly keyed, because keys come from the network.
#[derive(Clone)]
pub(crate) struct KeyHasher {
    table: ahash::RandomState,
}

impl KeyHasher {
    pub(crate) fn new() -> Self {
        Self {
            table: ahash::RandomState::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &KeyRef<'_>) -> HashedKey {
        self.with_hashed(key, |key| key)
    }

    /// Hashes a key and passes it to `then`. An inlined `then` is compiled once for each width,
    /// with that width as a constant.
    #[inline(always)]
    pub(crate) fn with_hashed<T>(&self, key: &KeyRef<'_>, then: impl FnOnce(HashedKey) -> T) -> T {
        if let Some((word, is_positive)) = narrow_word(key) {
            return then(self.narrow(word, is_positive));
        }
        let (shape, value) = match *key {
            KeyRef::Bytes(bytes) => match bytes.len() {
                ..=16 => (bytes.len() as Shape + 1, pack(bytes)),
                17..=40 => return then(self.verbatim(Width::Medium, bytes)),
                41..=MAX_VERBATIM => return then(self.verbatim(Width::Long, bytes)),
                _ => (DIGEST, string_digest(bytes)),
            },
            KeyRef::Unsigned(value) => (NATURAL, value),
            KeyRef::Signed(value) => (if value < 0 { NEGATIVE } else { NATURAL }, value as u128),
            KeyRef::Ip(address) => {
                let address = match address {
                    IpAddr::V4(address) => address.to_ipv6_mapped(),
                    IpAddr::V6(address) => address,
                };
                (ADDRESS, u128::from_le_bytes(address.octets()))
            }
            KeyRef::Compound(Compound(parts)) if let Some(digest) = parts.digest() => {
                (DIGEST, digest)
            }
            KeyRef::Compound(Compound(parts)) => {
                let mut tuple = Words::default();
                parts.write_words(&mut tuple);
                let word = |index: usize| tuple.words[index];
                match tuple.len {
                    ..=16 => (TUPLE, join(word(0), word(1))),
                    17..=40 => return then(self.of_words(TUPLE, Width::Medium, word)),
                    41..=MAX_VERBATIM => return then(self.of_words(TUPLE, Width::Long, word)),
                    _ => (DIGEST, tuple_digest(parts)),
                }
            }
        };
        let words = [value as u64, (value >> 64) as u64];
        then(self.of_words(shape, Width::Short, |index| words[index]))
    }

    /// The key of the resource as a whole, which no [`KeyRef`] names.
    #[inline(always)]
    pub(crate) fn whole(&self) -> HashedKey {
        self.of_words(WHOLE, Width::Short, |_| 0)
    }

    /// The key that a slot of this shard holds.
    #[inline(always)]
    pub(crate) fn of_stored(
        &self,
        shape: Shape,
        width: Width,
        shard: usize,
        word: impl Fn(usize) -> u64,
    ) -> HashedKey {
        if width != Width::Narrow {
            return self.of_words(shape, width, word);
        }
        let positive = self.narrow(word(0), true);
        if positive.shard() == shard {
            return positive;
        }
        self.narrow(word(0), false)
    }

    /// A positive integer and another narrow key can have the same word, and a slot has no room to
    /// tell them apart. So the two always go to different shards.
    #[inline(always)]
    fn narrow(&self, word: u64, is_positive: bool) -> HashedKey {
        let mut key = self.of_words(NARROW, Width::Narrow, |_| word);
        key.words[1] = u64::from(!is_positive);
        key.hash ^= key.words[1] << SHARD_SHIFT;
        key
    }

    #[inline(always)]
    fn of_words(&self, shape: Shape, width: Width, word: impl Fn(usize) -> u64) -> HashedKey {
        let at = |index| {
            if index < width.words() {
                word(index)
            } else {
                0
            }
        };
        let words = [at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)];
        let mut hasher = self.table.build_hasher();
        // Mixing the shape into the first word lets keys of different shapes collide, but at most
        // one key of each shape, which is too few to slow a table down.
        match width {
            Width::Narrow => hasher.write_u64(words[0]),
            _ => hasher.write_u128(join(words[0] ^ u64::from(shape), words[1])),
        }
        if width > Width::Short {
            hasher.write_u128(join(words[2], words[3]));
            hasher.write_u128(join(words[4], words[5]));
        }
        if width > Width::Medium {
            hasher.write_u128(join(words[6], words[7]));
        }
        HashedKey {
            hash: hasher.finish(),
            shape,
            width,
            words,
        }
    }

    /// Hashes a string of 17 to 64 bytes. Its last 8 bytes are read as one word, which may overlap
    /// the word before. That word also fills the rest of the width.
    #[inline(always)]
    fn verbatim(&self, width: Width, bytes: &[u8]) -> HashedKey {
        self.of_words(bytes.len() as Shape + 1, width, |index| {
            let rest = &bytes[(8 * index).min(bytes.len() - 8)..];
            rest.first_chunk()
                .map_or(0, |&word| u64::from_le_bytes(word))
        })
    }
}

/// The word of a narrow key, and whether the key is a positive integer.
#[inline(always)]
fn narrow_word(key: &KeyRef<'_>) -> Option<(u64, bool)> {
    let natural = |value| {
        if value == 0 {
            // As a branch, this costs other keys nothing.
            std::hint::cold_path();
            return (std::hint::black_box(ZERO_WORD), false);
        }
        (value, true)
    };
    let address = match *key {
        KeyRef::Unsigned(value) => return value.try_into().ok().map(natural),
        KeyRef::Signed(value @ 0..) => return value.try_into().ok().map(natural),
        KeyRef::Signed(value) => return Some((i64::try_from(value).ok()?.cast_unsigned(), false)),
        KeyRef::Ip(IpAddr::V4(address)) => address,
        KeyRef::Ip(IpAddr::V6(address)) => address.to_ipv4_mapped()?,
        _ => return None,
    };
    Some((
        ADDRESS_WORD | u64::from(u32::from_le_bytes(address.octets())),
        false,
    ))
}

#[inline(always)]
fn join(low: u64, high: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

/// Packs up to 16 bytes into an integer, which together with the length determines them. It uses
/// loads that overlap, which takes 12 ns less than copying the bytes into an array.
#[inline(always)]
fn pack(bytes: &[u8]) -> u128 {
    if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        join(u64::from_le_bytes(first), u64::from_le_bytes(last))
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        join(
            u32::from_le_bytes(first).into(),
            u32::from_le_bytes(last).into(),
        )
    } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
        u32::from_le_bytes([first, bytes[bytes.len() / 2], last, 0]).into()
    } else {
        0
    }
}
