//! Finds the key that a request is counted under.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

use crate::frontend::routing::credential::canonical;
use crate::{Key, KeyRef, OwnedKey};

pub(super) type FromRequest<T> = Box<dyn Fn(&Parts) -> T + Send + Sync>;

/// A key that may own its bytes.
#[derive(Clone)]
pub(super) enum RequestKey<'a> {
    Borrowed(KeyRef<'a>),
    /// Inline up to the length of a UUID in text.
    Bytes(SmallVec<[u8; 36]>),
    Compound(OwnedKey),
}

impl RequestKey<'static> {
    pub(super) fn owned(key: KeyRef<'_>) -> Self {
        Self::Borrowed(match key {
            KeyRef::Bytes(bytes) => return Self::Bytes(SmallVec::from_slice(bytes)),
            KeyRef::Unsigned(value) => KeyRef::Unsigned(value),
            KeyRef::Signed(value) => KeyRef::Signed(value),
            KeyRef::Ip(address) => KeyRef::Ip(address),
            KeyRef::Compound(_) => return Self::Compound(OwnedKey::new(key)),
        })
    }

    /// The key under which a client's CORS preflights are counted, apart from its real requests.
    pub(super) fn for_preflights(key: KeyRef<'_>) -> Self {
        Self::Compound(OwnedKey::new(("cors-preflight", key)))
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

#[derive(Default)]
pub(super) enum KeySource {
    #[default]
    Address,
    Header(KeyHeader),
    Constant(RequestKey<'static>),
    Computed(FromRequest<Option<RequestKey<'static>>>),
}

/// The header has several lines with different values. Servers disagree on which counts, so a
/// client could show one to the authenticator and another to the gate.
pub(super) struct Conflict<'a>(pub(super) &'a HeaderName);

impl KeySource {
    /// `None` if the request goes by its client's address.
    #[inline(always)]
    pub(super) fn key_of<'a>(
        &'a self,
        request: &'a Parts,
    ) -> Result<Option<RequestKey<'a>>, Conflict<'a>> {
        Ok(match self {
            Self::Address => None,
            Self::Header(header) => header.value(&request.headers)?.map(|value| match value {
                Cow::Borrowed(value) => RequestKey::Borrowed(KeyRef::Bytes(value)),
                Cow::Owned(value) => RequestKey::Bytes(value.into()),
            }),
            Self::Constant(key) => Some(RequestKey::Borrowed(key.as_key())),
            Self::Computed(key) => key(request),
        })
    }
}

pub(super) struct KeyHeader {
    pub(super) name: HeaderName,
    pub(super) is_authenticated: bool,
}

impl KeyHeader {
    #[inline]
    fn value<'a>(&'a self, headers: &'a HeaderMap) -> Result<Option<Cow<'a, [u8]>>, Conflict<'a>> {
        let mut found = None;
        for (name, line) in headers {
            if self.is_named(name) {
                let value = canonical(&self.name, line.as_bytes());
                match &found {
                    Some(first) if *first != value => return Err(Conflict(&self.name)),
                    _ => found = Some(value),
                }
            }
        }
        Ok(found.filter(|value| !value.is_empty()))
    }

    /// A server that passes headers on as CGI variables takes `x_api_key` for `x-api-key`. That
    /// spelling cannot be told from a forgery if an authenticator has set the header.
    #[inline(always)]
    fn is_named(&self, name: &HeaderName) -> bool {
        let (own, other) = (self.name.as_str().as_bytes(), name.as_str().as_bytes());
        let is_same = |(&own, &other): (&u8, &u8)| own == other || (own, other) == (b'-', b'_');
        own.len() == other.len()
            && (own == other || (!self.is_authenticated && own.iter().zip(other).all(is_same)))
    }
}
