//! The key of an override.

use std::fmt;
use std::net::IpAddr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::{Key, KeyRef};

/// An owned key with one form for each value, so that equal keys compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OverrideKey {
    Text(String),
    Natural(u128),
    Negative(i128),
    /// In canonical form.
    Ip(IpAddr),
}

impl Key for OverrideKey {
    fn as_key(&self) -> KeyRef<'_> {
        match self {
            Self::Text(text) => text.as_key(),
            Self::Natural(value) => value.as_key(),
            Self::Negative(value) => value.as_key(),
            Self::Ip(address) => address.as_key(),
        }
    }
}

/// Reads the field `key`, whose TOML type gives the kind.
impl<'de> Deserialize<'de> for OverrideKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrInteger)
    }
}

/// The error for a `key` that reads as an address or a network.
pub(super) fn ambiguous(text: &str) -> String {
    format!(
        "key {text:?} is ambiguous: write ip = {text:?} for the address or network, \
         or text = {text:?} for the string"
    )
}

struct TextOrInteger;

impl Visitor<'_> for TextOrInteger {
    type Value = OverrideKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an integer")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OverrideKey, E> {
        // This could mean the address or the text. Taking it as text would miss the address, and
        // taking it as both would let anyone who sends that text use the address's override.
        if text.parse::<IpAddr>().is_ok() {
            return Err(E::custom(ambiguous(text)));
        }
        Ok(OverrideKey::Text(text.to_owned()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<OverrideKey, E> {
        self.visit_i128(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<OverrideKey, E> {
        self.visit_u128(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<OverrideKey, E> {
        Ok(u128::try_from(value).map_or(OverrideKey::Negative(value), OverrideKey::Natural))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<OverrideKey, E> {
        Ok(OverrideKey::Natural(value))
    }
}
