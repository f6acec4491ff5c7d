//! Where a request's key, or one part of it, comes from.

use std::borrow::Cow;
use std::fmt;

use http::HeaderName;
use http::header::HOST;

use super::routing::credential::canonical;
use super::routing::{lower_case, plain_host};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KeyPart {
    Address,
    Host,
    Header(HeaderName),
    Cookie(String),
    Query(String),
    /// A parameter of the rule's paths.
    Path(String),
    /// A closure. The name is empty for the rule's own.
    Code(String),
    Constant(crate::OwnedKey),
}

impl KeyPart {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim());
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"\"\\;,=&".contains(&byte));
        Ok(match (&*kind, name) {
            ("address", "") => Self::Address,
            ("host", "") => Self::Host,
            ("header", _) => Self::header(
                name.parse()
                    .map_err(|_| format!("{name:?} is not a header name"))?,
            ),
            ("cookie", _) if is_plain && !name.is_empty() => Self::Cookie(name.to_owned()),
            ("query", _) if is_plain && !name.is_empty() => Self::Query(name.to_owned()),
            ("path", _) if !name.is_empty() => Self::Path(name.to_owned()),
            ("code", _) if !name.is_empty() => Self::Code(name.to_owned()),
            _ => {
                return Err(format!(
                    "{text:?} is not a key: write address, host, header:NAME, cookie:NAME, query:NAME, path:NAME or code:NAME"
                ));
            }
        })
    }

    /// HTTP/2 has the host in the URI, so that header is no place to look for it.
    pub(crate) fn header(name: HeaderName) -> Self {
        if name == HOST {
            Self::Host
        } else {
            Self::Header(name)
        }
    }

    /// Whether it is text that the client writes.
    pub(crate) fn is_from_client(&self) -> bool {
        !matches!(self, Self::Address | Self::Code(_) | Self::Constant(_))
    }

    /// Whether its text is taken for a secret, unless the rule says otherwise. A rule's own closure
    /// could return anything, so it counts as a secret.
    #[cfg(feature = "http")]
    pub(crate) fn may_be_secret(&self) -> bool {
        match self {
            Self::Code(name) => name.is_empty(),
            _ => matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Query(_)),
        }
    }

    /// If this part is the address and `value` is text that parses as an address, converts it to that
    /// address.
    pub(crate) fn read_address(&self, value: &mut crate::OwnedKey) {
        if let (Self::Address, crate::model::key::owned::Repr::Bytes(text)) = (self, &value.0)
            && let Some(address) = str::from_utf8(text)
                .ok()
                .and_then(|text| text.trim().parse::<std::net::IpAddr>().ok())
        {
            *value = crate::OwnedKey::new(address);
        }
    }

    /// The one form of all the spellings that a request can give this text.
    pub(crate) fn canonical<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Header(name) => canonical(name, text),
            Self::Host => plain_host(text).to_vec().into(),
            Self::Path(_) => lower_case(text).into(),
            _ => text.into(),
        }
    }
}

/// The part's name as it appears within a sentence.
impl fmt::Display for KeyPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address => f.write_str("address"),
            Self::Host => f.write_str("host"),
            Self::Header(name) => write!(f, "{name}"),
            Self::Cookie(name) => write!(f, "cookie {name}"),
            Self::Query(name) => write!(f, "query parameter {name}"),
            Self::Path(name) => write!(f, "path parameter {name}"),
            Self::Code(name) => write!(f, "closure {name}"),
            Self::Constant(_) => f.write_str("constant"),
        }
    }
}
