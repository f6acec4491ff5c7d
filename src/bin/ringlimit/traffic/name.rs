//! A key in 16 bytes. Most keys fit, IPv4 addresses among them, and compare as one number.

const MAX_INLINE: usize = 15;

/// In the last byte, in place of the length.
const SPILLED: u8 = u8::MAX;

/// A short key, zero-padded, and its length. Or where a long key starts in a spill buffer
/// (8 bytes), its length (7 bytes) and `SPILLED`.
#[derive(Clone, Copy)]
pub struct Name([u8; 16]);

impl Name {
    #[inline]
    pub fn new(key: &[u8], spill: &mut Vec<u8>) -> Self {
        let length = key.len();
        if length > MAX_INLINE {
            let start = spill.len();
            spill.extend_from_slice(key);
            return Self::tagged(start as u128 | (length as u128) << 64, SPILLED);
        }
        let mut bytes = [0; 16];
        bytes[..length].copy_from_slice(key);
        Self::tagged(u128::from_le_bytes(bytes), length as u8)
    }

    /// A number that stands for this key alone, if the key is short.
    #[inline]
    pub fn inline(self) -> Option<u128> {
        (self.0[MAX_INLINE] != SPILLED).then_some(u128::from_le_bytes(self.0))
    }

    #[inline]
    pub fn key<'a>(&'a self, spill: &'a [u8]) -> &'a [u8] {
        match self.0[MAX_INLINE] {
            SPILLED => {
                let bits = u128::from_le_bytes(self.0);
                &spill[bits as u64 as usize..][..(bits << 8 >> 72) as usize]
            }
            length => &self.0[..length.into()],
        }
    }

    #[inline]
    fn tagged(bytes: u128, tag: u8) -> Self {
        Self((bytes | u128::from(tag) << 120).to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Name;

    proptest! {
        #[test]
        fn a_name_gives_its_key_back(
            key in prop::collection::vec(prop_oneof![Just(0), Just(255), any::<u8>()], 0..40),
            mut spill in prop::collection::vec(any::<u8>(), 0..4),
        ) {
            let name = Name::new(&key, &mut spill);
            prop_assert_eq!(name.key(&spill), &key);
            prop_assert_eq!(name.inline().is_some(), key.len() <= 15);
        }
    }
}
