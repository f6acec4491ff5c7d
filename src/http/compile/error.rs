//! What can be wrong with a gate's settings.

/// Why [`GateBuilder::build`](crate::http::GateBuilder::build) refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// No limit was given.
    #[error("a gate needs at least one limit")]
    NoLimits,

    /// The text is not the name of an HTTP header.
    #[error("{0:?} is not a header name")]
    InvalidHeaderName(String),

    /// A limit is keyed by a header that a client can invent, and nothing bounds the inventing.
    #[error(
        "a client gets a fresh quota with each value it invents for the header {0:?}: add an \
         enforced limit by client address on the same requests, or use `by_authenticated_header` if the header is \
         verified before the gate"
    )]
    UnguardedHeader(String),

    /// Two limiters on Redis have one name, so each would count the other's requests too.
    #[error(
        "two limits on Redis are both named {0:?}, so they would share one count: \
         give each a name of its own"
    )]
    SharedName(String),

    /// A trusted proxy is neither an address nor a range.
    #[error(r#"trusted proxy {0:?} is not an address or a range such as "10.0.0.0/8""#)]
    InvalidProxy(String),

    /// A trusted range holds every address.
    #[error(
        "trusted proxy {0:?} covers every address, so any client could choose its own: \
         give the range of your proxies"
    )]
    TrustsEveryone(String),

    /// A path, a method, a host, a status, a tier, a network or an origin cannot be used.
    #[error("{0}")]
    InvalidRule(String),

    /// The config file cannot be used.
    #[cfg(feature = "config")]
    #[error(transparent)]
    Config(#[from] crate::config::ConfigError),

    /// The IPv6 prefix length is out of range.
    #[error("the IPv6 prefix length must be from 1 to 128, not {0}")]
    InvalidIpv6Prefix(u8),
}

pub(crate) fn header_name(name: &str) -> Result<http::HeaderName, BuildError> {
    (name.parse()).map_err(|_| BuildError::InvalidHeaderName(name.to_owned()))
}

impl From<crate::rules::check::Mistake> for BuildError {
    fn from(mistake: crate::rules::check::Mistake) -> Self {
        use crate::rules::{check::MistakeKind, key_part::KeyPart};

        match mistake.cause {
            MistakeKind::Unguarded(KeyPart::Header(name)) => {
                Self::UnguardedHeader(name.to_string())
            }
            cause => Self::InvalidRule(cause.to_string()),
        }
    }
}
