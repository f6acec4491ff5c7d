//! One charge of a request, with its limiter and key found.

use std::borrow::Cow;
use std::net::IpAddr;

use smallvec::SmallVec;

use super::engine::Engine;
use super::outcome::Outcome;
use crate::{Decision, Key, KeyRef, OwnedKey};

/// Limits on one request that need no allocation.
pub(super) const FEW: usize = 4;

/// A key that may own its bytes.
#[derive(Clone)]
pub(super) enum RequestKey<'a> {
    Borrowed(KeyRef<'a>),
    /// Inline up to the length of a UUID in text.
    Bytes(SmallVec<[u8; 36]>),
    Compound(OwnedKey),
}

impl RequestKey<'static> {
    pub(super) fn address(address: IpAddr) -> Self {
        Self::Borrowed(KeyRef::Ip(address))
    }

    pub(super) fn owned(key: KeyRef<'_>) -> Self {
        Self::Borrowed(match key {
            KeyRef::Bytes(bytes) => return Self::Bytes(SmallVec::from_slice(bytes)),
            KeyRef::Unsigned(value) => KeyRef::Unsigned(value),
            KeyRef::Signed(value) => KeyRef::Signed(value),
            KeyRef::Ip(address) => KeyRef::Ip(address),
            KeyRef::Compound(_) => return Self::Compound(OwnedKey::new(key)),
        })
    }
}

impl Key for RequestKey<'_> {
    #[inline(always)]
    fn as_key(&self) -> KeyRef<'_> {
        match self {
            Self::Borrowed(key) => *key,
            Self::Bytes(bytes) => KeyRef::Bytes(bytes),
            Self::Compound(key) => key.as_key(),
        }
    }
}

pub(super) struct Part<'a> {
    pub(super) engine: Cow<'a, Engine>,
    pub(super) key: RequestKey<'a>,
    pub(super) cost: u32,
}

impl Part<'_> {
    pub(super) fn outcome(&self, decision: Decision) -> Outcome<'_> {
        Outcome {
            limit: self.engine.name(),
            key: self.key.as_key(),
            decision,
        }
    }
}
