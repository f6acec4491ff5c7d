//! A key as a file writes it.

use std::fmt;
use std::net::IpAddr;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::OwnedKey;
use crate::model::key::owned::Repr;

/// The field `key`, whose TOML type gives the kind.
pub(super) struct KeyField(pub(super) OwnedKey);

impl<'de> Deserialize<'de> for KeyField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(KeyVisitor { is_part: false })
            .map(Self)
    }
}

#[derive(Clone, Copy)]
struct KeyVisitor {
    is_part: bool,
}

impl<'de> de::DeserializeSeed<'de> for KeyVisitor {
    type Value = OwnedKey;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<OwnedKey, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = OwnedKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an integer, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<OwnedKey, E> {
        // This could mean the address or the text. Taking it as text would miss the address, and
        // taking it as both would let anyone who sends that text use the address's override.
        if !self.is_part && text.parse::<IpAddr>().is_ok() {
            return Err(E::custom(ambiguous(text)));
        }
        Ok(OwnedKey::new(text))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<OwnedKey, E> {
        Ok(OwnedKey::new(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<OwnedKey, A::Error> {
        let mut parts = Vec::new();
        while let Some(part) = list.next_element_seed(Self { is_part: true })? {
            parts.push(part);
        }
        match parts.len() {
            2..=4 if !self.is_part => Ok(OwnedKey(Repr::Tuple(parts.into()))),
            _ => Err(de::Error::custom(
                "a key of several parts is a list of two to four strings or integers",
            )),
        }
    }
}

pub(super) fn ambiguous(text: &str) -> String {
    format!(
        "key {text:?} is ambiguous: write ip = {text:?} for the address or network, \
         or text = {text:?} for the string"
    )
}
