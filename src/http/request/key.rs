//! Finds the key that a request is counted under.

use std::borrow::Cow;

use http::header::{COOKIE, HOST};
use http::{HeaderName, Uri};
use percent_encoding::percent_decode;

use super::head::RequestHead;
use crate::http::closures::FindKey;
use crate::model::key::owned::Repr;
use crate::rules::key_part::KeyPart;
use crate::rules::routing::credential::canonical;
use crate::rules::routing::ip::Ip;
use crate::rules::routing::scope::Scope;
use crate::rules::routing::spelling::{for_each_reading, without_suffix};
use crate::{Key, KeyRef, OwnedKey};

/// A key that may own its bytes.
#[derive(Clone)]
pub(crate) enum RequestKey<'a> {
    Address(Ip),
    Text(&'a [u8]),
    Borrowed(&'a OwnedKey),
    /// In a box, so that the others are made of whole words and need no copy through memory.
    Owned(Box<OwnedKey>),
}

impl RequestKey<'static> {
    pub(crate) fn owned(key: KeyRef<'_>) -> Self {
        Self::Owned(OwnedKey::new(key).into())
    }

    /// The key under which a client's CORS preflights are counted, apart from its real requests.
    pub(crate) fn for_preflights(key: KeyRef<'_>) -> Self {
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

/// Why a request cannot be counted.
pub(crate) enum Fault<'a> {
    /// The request is keyed by its client's address, but the server gave none.
    NoPeer,
    /// A part of the key comes several times with different values. Servers disagree on which counts,
    /// so a client could show one to the authenticator and another to the gate.
    Conflict(&'a KeyPart),
}

/// With no parts, the key is the client's address.
pub(crate) struct KeySource(pub(crate) Vec<PartSource>);

pub(crate) struct PartSource {
    pub(crate) part: KeyPart,
    pub(crate) is_authenticated: bool,
    pub(crate) closure: Option<FindKey>,
    /// For a parameter of the path, its position in each of the rule's paths.
    pub(crate) positions: Vec<Option<usize>>,
}

impl KeySource {
    /// A request that lacks its key, or the first part of it, goes by its `address`. A later part that
    /// it lacks is empty.
    #[inline(always)]
    pub(crate) fn find<'a>(
        &'a self,
        request: &'a impl RequestHead,
        scope: &Scope,
        address: impl Fn() -> Result<Ip, Fault<'a>>,
    ) -> Result<RequestKey<'a>, Fault<'a>> {
        let found = match &*self.0 {
            [] => None,
            [only] => only.find(request, scope)?,
            _ => self.find_tuple(request, scope, &address)?,
        };
        found.map_or_else(|| address().map(RequestKey::Address), Ok)
    }

    pub(crate) fn has_closure(&self) -> bool {
        self.0.iter().any(|source| source.closure.is_some())
    }

    #[inline(never)]
    fn find_tuple<'a>(
        &'a self,
        request: &'a impl RequestHead,
        scope: &Scope,
        address: &dyn Fn() -> Result<Ip, Fault<'a>>,
    ) -> Result<Option<RequestKey<'a>>, Fault<'a>> {
        let mut parts = Vec::with_capacity(self.0.len());
        for source in &self.0 {
            let value = match source.find(request, scope)? {
                Some(RequestKey::Owned(value)) => *value,
                Some(value) => OwnedKey::new(value),
                None if source.part == KeyPart::Address => OwnedKey::new(address()?.get()),
                None if parts.is_empty() => return Ok(None),
                None => OwnedKey::new(""),
            };
            parts.push(value);
        }
        Ok(Some(RequestKey::Owned(
            OwnedKey(Repr::Tuple(parts.into())).into(),
        )))
    }
}

impl PartSource {
    #[inline(always)]
    fn find<'a>(
        &'a self,
        request: &'a impl RequestHead,
        scope: &Scope,
    ) -> Result<Option<RequestKey<'a>>, Fault<'a>> {
        match &self.part {
            KeyPart::Header(own) => {
                let lines = request
                    .headers()
                    .iter()
                    .filter(|(name, _)| self.is_named(own, name));
                self.only(lines.map(|(_, line)| canonical(own, line.as_bytes())))
            }
            _ => self.find_other(request, scope),
        }
    }

    #[inline(never)]
    fn find_other<'a>(
        &'a self,
        request: &'a impl RequestHead,
        scope: &Scope,
    ) -> Result<Option<RequestKey<'a>>, Fault<'a>> {
        let lines = |name| {
            request
                .headers()
                .get_all(name)
                .into_iter()
                .map(http::HeaderValue::as_bytes)
        };
        match &self.part {
            KeyPart::Address | KeyPart::Header(_) => Ok(None),
            KeyPart::Constant(key) => Ok(Some(RequestKey::Borrowed(key))),
            KeyPart::Code(_) => {
                let found = (self.closure.as_ref().zip(request.parts()))
                    .and_then(|(find, parts)| find(parts));
                Ok(found.map(|key| RequestKey::Owned(key.into())))
            }
            KeyPart::Host => {
                let hosts = lines(HOST).chain(request.uri().host().map(str::as_bytes));
                self.only(hosts.map(|host| self.part.canonical(host)))
            }
            KeyPart::Cookie(name) => {
                let cookies = lines(COOKIE).flat_map(|line| line.split(|&byte| byte == b';'));
                let values = cookies.filter_map(|cookie| {
                    cookie
                        .trim_ascii()
                        .strip_prefix(name.as_bytes())?
                        .trim_ascii()
                        .strip_prefix(b"=")
                });
                let unquoted = |value: &'a [u8]| {
                    (value.strip_prefix(b"\""))
                        .and_then(|value| value.strip_suffix(b"\""))
                        .unwrap_or(value)
                };
                self.only(values.map(|value| percent_decode(unquoted(value.trim_ascii())).into()))
            }
            KeyPart::Query(name) => self.only(query_values(request.uri(), name)),
            KeyPart::Path(_) => {
                // The last reading is the plainest. One without a suffix counts only if no other matches.
                let (mut whole, mut cut) = (None, None);
                for_each_reading(request.uri().path().as_bytes(), |reading| {
                    let capture =
                        |reading: &[u8]| scope.capture(reading, &self.positions).map(OwnedKey::new);
                    whole = capture(reading).or(whole.take());
                    without_suffix(request.method(), reading, |reading| {
                        cut = capture(reading).or(cut.take())
                    });
                });
                Ok(whole.or(cut).map(|key| RequestKey::Owned(key.into())))
            }
        }
    }

    /// The one value that all these have. An empty one is no key.
    #[inline(always)]
    fn only<'a>(
        &'a self,
        values: impl Iterator<Item = Cow<'a, [u8]>>,
    ) -> Result<Option<RequestKey<'a>>, Fault<'a>> {
        let mut found = None;
        for value in values {
            match &found {
                Some(first) if *first != value => return Err(Fault::Conflict(&self.part)),
                _ => found = Some(value),
            }
        }
        Ok(found
            .filter(|value| !value.is_empty())
            .map(|value| match value {
                Cow::Borrowed(value) => RequestKey::Text(value),
                Cow::Owned(value) => RequestKey::owned(value.as_key()),
            }))
    }

    /// Whether `name` is this header. A server that passes headers on as CGI variables takes
    /// `x_api_key` for `x-api-key`, so that spelling counts too. It does not count for an
    /// authenticated header, because the authenticator has not checked it.
    #[inline(always)]
    fn is_named(&self, own: &HeaderName, name: &HeaderName) -> bool {
        match self.is_authenticated {
            true => own.as_str() == name.as_str(),
            false => is_spelling_of(own.as_str(), name.as_str()),
        }
    }
}

/// Whether `name` is the header `own`, perhaps with `_` in place of `-`.
#[inline(always)]
pub(super) fn is_spelling_of(own: &str, name: &str) -> bool {
    let is_same = |(own, other)| own == other || (own, other) == (b'-', b'_');
    own.len() == name.len() && (own == name || own.bytes().zip(name.bytes()).all(is_same))
}

/// The decoded values of one parameter of a query.
pub(crate) fn query_values<'a>(uri: &'a Uri, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
    let decode = |text: &'a str| match text.contains('+') {
        true => Cow::Owned(percent_decode(text.replace('+', " ").as_bytes()).collect()),
        false => percent_decode(text.as_bytes()).into(),
    };
    let pairs = uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    pairs
        .filter(move |(own, _)| *decode(own) == *name.as_bytes())
        .map(move |(_, value)| decode(value))
}
