//! A key as text for people, with any secret in it masked.

use super::KeyRef;
use super::owned::{OwnedKey, Repr};

/// A secret shows its last four characters only if it has at least this many.
const LONG_SECRET: usize = 12;

/// The most characters of one part that are shown.
const MAX_CHARACTERS: usize = 64;

/// Which parts of a key are secrets, with a bit for each. A key that is no tuple has one part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Secrets(pub(crate) u8);

impl Secrets {
    #[cfg(feature = "redis")]
    pub(crate) const ALL: Self = Self(u8::MAX);
}

/// Only text can be a secret. No character of the label can steer a terminal or split a line.
pub(crate) fn label(key: KeyRef<'_>, secrets: Secrets) -> String {
    describe(&OwnedKey::new(key), secrets)
}

fn describe(key: &OwnedKey, Secrets(secrets): Secrets) -> String {
    match &key.0 {
        Repr::Bytes(bytes) if secrets & 1 == 0 => inert(String::from_utf8_lossy(bytes).chars()),
        Repr::Bytes(bytes) => {
            // The scheme before a token is no part of the secret, and must not make it look long.
            let text = String::from_utf8_lossy(bytes);
            let token = text.rsplit(' ').next().unwrap_or_default().chars();
            match token.clone().count() {
                length @ LONG_SECRET.. => format!("…{}", inert(token.skip(length - 4))),
                _ => "…".to_owned(),
            }
        }
        Repr::Negative(number) => number.to_string(),
        Repr::Natural(number) => number.to_string(),
        Repr::Ip(address) => address.to_string(),
        Repr::Digest(_) => key.to_string(),
        Repr::Tuple(parts) => {
            // All that lies within a secret part is a secret.
            let own = |place: usize| Secrets((secrets >> place.min(7) & 1) * u8::MAX);
            let parts = (parts.iter().enumerate()).map(|(place, part)| describe(part, own(place)));
            format!("({})", Vec::from_iter(parts).join(", "))
        }
    }
}

fn inert(characters: impl Iterator<Item = char>) -> String {
    let escaped = characters
        .take(MAX_CHARACTERS)
        .map(|character| match character {
            '"' | '\'' => character.to_string(),
            _ => character.escape_debug().to_string(),
        });
    escaped.collect()
}
