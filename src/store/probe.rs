//! Keys as the table compares and stores them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::IpAddr;

use siphasher::sip128::SipHasher24;

use crate::model::key::KeyRef;

/// Bytes that fit in two words, and so in the table's entry.
const MAX_SHORT: usize = 16;

/// Longer keys are held as a keyed 128-bit digest.
const MAX_VERBATIM: usize = 64;

/// What the two words of a short key mean. Values up to [`MAX_SHORT`] are a length in bytes.
type Shape = u8;
const NATURAL: Shape = 17;
const NEGATIVE: Shape = 18;
const ADDRESS: Shape = 19;
const DIGEST: Shape = 20;
const WHOLE: Shape = 21;

/// Turns keys into probes. Randomly keyed, because keys come from the network.
#[derive(Clone)]
pub(crate) struct KeyHasher {
    table: ahash::RandomState,
    digest: [u64; 2],
}

impl KeyHasher {
    pub(crate) fn new() -> Self {
        let seed = std::hash::RandomState::new();
        Self {
            table: ahash::RandomState::new(),
            digest: [seed.hash_one(0), seed.hash_one(1)],
        }
    }

    #[inline(always)]
    pub(crate) fn probe<'k>(&self, key: KeyRef<'k>) -> Probe<'k> {
        let (shape, value) = match key {
            KeyRef::Bytes(bytes) if bytes.len() <= MAX_SHORT => (bytes.len() as Shape, pack(bytes)),
            KeyRef::Bytes(bytes) if bytes.len() <= MAX_VERBATIM => return self.long(bytes),
            KeyRef::Bytes(bytes) => (DIGEST, self.digest(bytes)),
            KeyRef::Unsigned(value) => (NATURAL, value),
            KeyRef::Signed(value) => (if value < 0 { NEGATIVE } else { NATURAL }, value as u128),
            KeyRef::Ip(IpAddr::V4(address)) => (ADDRESS, bits(address.to_ipv6_mapped().octets())),
            KeyRef::Ip(IpAddr::V6(address)) => (ADDRESS, bits(address.octets())),
        };
        self.short(shape, value)
    }

    /// The key of the resource as a whole, which no [`KeyRef`] names.
    #[inline]
    pub(crate) fn whole(&self) -> Probe<'static> {
        self.short(WHOLE, 0)
    }

    #[inline(always)]
    fn short(&self, shape: Shape, value: u128) -> Probe<'static> {
        let mut hasher = self.table.build_hasher();
        // At most one key of each shape can share this input, which is too few to matter.
        hasher.write_u128(value ^ u128::from(shape));
        let words = [value as u64, (value >> 64) as u64];
        Probe {
            form: Form::Short(shape, words),
            hash: hasher.finish(),
        }
    }

    #[inline]
    fn long<'k>(&self, bytes: &'k [u8]) -> Probe<'k> {
        let mut hasher = self.table.build_hasher();
        hasher.write(bytes);
        Probe {
            form: Form::Long(bytes),
            hash: hasher.finish(),
        }
    }

    #[cold]
    fn digest(&self, bytes: &[u8]) -> u128 {
        let [first, second] = self.digest;
        SipHasher24::new_with_keys(first, second)
            .hash(bytes)
            .as_u128()
    }

    /// The probe that finds a stored key again.
    pub(crate) fn reprobe<'k>(&self, key: &'k StoredKey) -> Probe<'k> {
        match key {
            StoredKey::Short { shape, words, .. } => self.short(*shape, join(words[0], words[1])),
            StoredKey::Long { bytes, .. } => self.long(bytes),
        }
    }
}

/// Tables take the slot from a hash's low bits and a tag from its top seven.
#[inline(always)]
pub(crate) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[inline(always)]
fn bits(octets: [u8; 16]) -> u128 {
    u128::from_le_bytes(octets)
}

#[inline(always)]
fn join(low: u64, high: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

/// Reads up to 16 bytes with loads that overlap, so that nothing is copied. With the length,
/// the result determines the bytes.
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form<'k> {
    Short(Shape, [u64; 2]),
    Long(&'k [u8]),
}

/// A borrowed key with its hash. Probes from one hasher are equal when their keys are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Probe<'k> {
    hash: u64,
    form: Form<'k>,
}

impl Probe<'_> {
    /// The half of the hash that tables use.
    #[inline(always)]
    pub(crate) fn hash(&self) -> u32 {
        self.hash as u32
    }

    #[inline(always)]
    pub(crate) fn wide_hash(&self) -> u64 {
        widen(self.hash())
    }

    /// One of `count` parts, from the half of the hash that tables do not use.
    #[inline(always)]
    pub(crate) fn part(&self, count: usize) -> usize {
        (((self.hash >> 32) * count as u64) >> 32) as usize
    }

    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.form, Form::Short(WHOLE, _))
    }

    #[inline(always)]
    pub(crate) fn matches(&self, key: &StoredKey) -> bool {
        match (self.form, key) {
            (Form::Short(own_shape, own), StoredKey::Short { shape, words, .. }) => {
                own_shape == *shape && own[0] == words[0] && own[1] == words[1]
            }
            (Form::Long(own), StoredKey::Long { bytes, hash }) => {
                self.hash() == *hash && *own == **bytes
            }
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn to_stored(self) -> StoredKey {
        let hash = self.hash();
        match self.form {
            Form::Short(shape, words) => StoredKey::Short { shape, hash, words },
            Form::Long(bytes) => StoredKey::Long {
                hash,
                bytes: bytes.into(),
            },
        }
    }
}

/// An owned key in 24 bytes. It keeps its hash, so that a resize hashes nothing.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum StoredKey {
    Short {
        shape: Shape,
        hash: u32,
        words: [u64; 2],
    },
    Long {
        hash: u32,
        bytes: Box<[u8]>,
    },
}

impl StoredKey {
    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        let (Self::Short { hash, .. } | Self::Long { hash, .. }) = self;
        *hash
    }

    #[inline]
    pub(crate) fn wide_hash(&self) -> u64 {
        widen(self.hash())
    }

    pub(crate) fn is_whole(&self) -> bool {
        matches!(self, Self::Short { shape: WHOLE, .. })
    }
}

impl Hash for StoredKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.wide_hash());
    }
}
