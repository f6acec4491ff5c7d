//! Finds the key that a request is counted under.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::head::RequestHead;
use crate::frontend::routing::credential::canonical;
use crate::frontend::routing::ip::Ip;
use crate::{Key, KeyRef, OwnedKey};

pub(super) type FromRequest<T> = Box<dyn Fn(&Parts) -> T + Send + Sync>;

/// A key that may own its bytes.
#[derive(Clone)]
pub(super) enum RequestKey<'a> {
    Address(Ip),
    Text(&'a [u8]),
    Borrowed(&'a OwnedKey),
    /// In a box, so that the others are made of whole words and need no copy through memory.
    Owned(Box<OwnedKey>),
}

impl RequestKey<'static> {
    pub(super) fn owned(key: KeyRef<'_>) -> Self {
        Self::Owned(OwnedKey::new(key).into())
    }

    /// The key under which a client's CORS preflights are counted, apart from its real requests.
    pub(super) fn for_preflights(key: KeyRef<'_>) -> Self {
        Self::owned(("cors-preflight", key).as_key())
    }
}

impl Key for RequestKey<'_> {
    #[inline(always)]
    fn as_key(&self) -> KeyRef<'_> {
        match self {
            Self::Address(address) => KeyRef::Ip(address.get()),
            Self::Text(text) => KeyRef::Bytes(text),
            Self::Borrowed(key) => key.as_key(),
            Self::Owned(key) => key.as_key(),
        }
    }
}

#[derive(Default)]
pub(super) enum KeySource {
    #[default]
    Address,
    Header(KeyHeader),
    Constant(OwnedKey),
    Computed(FromRequest<Option<OwnedKey>>),
}

/// The header has several lines with different values. Servers disagree on which counts, so a
/// client could show one to the authenticator and another to the gate.
pub(super) struct Conflict<'a>(pub(super) &'a HeaderName);

impl KeySource {
    /// `None` if the request goes by its client's address.
    #[inline(always)]
    pub(super) fn find<'a>(
        &'a self,
        request: &'a impl RequestHead,
    ) -> Result<Option<RequestKey<'a>>, Conflict<'a>> {
        Ok(match self {
            Self::Address => None,
            Self::Header(header) => header.value(request.headers())?.map(|value| match value {
                Cow::Borrowed(value) => RequestKey::Text(value),
                Cow::Owned(value) => RequestKey::owned(value.as_key()),
            }),
            Self::Constant(key) => Some(RequestKey::Borrowed(key)),
            Self::Computed(find) => {
                (request.parts().and_then(find)).map(|key| RequestKey::Owned(key.into()))
            }
        })
    }
}

pub(super) struct KeyHeader {
    pub(super) name: HeaderName,
    pub(super) is_authenticated: bool,
}

impl KeyHeader {
    #[inline(always)]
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

    /// Whether `name` is this header. A server that passes headers on as CGI variables takes
    /// `x_api_key` for `x-api-key`, so that spelling counts too. It does not count for an
    /// authenticated header, because the authenticator has not checked it.
    #[inline(always)]
    fn is_named(&self, name: &HeaderName) -> bool {
        let (own, other) = (self.name.as_str().as_bytes(), name.as_str().as_bytes());
        let is_same = |(&own, &other): (&u8, &u8)| own == other || (own, other) == (b'-', b'_');
        own.len() == other.len()
            && (own == other || (!self.is_authenticated && own.iter().zip(other).all(is_same)))
    }
}
