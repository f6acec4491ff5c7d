//! Which requests a limit applies to, and whose they are.

pub(crate) mod credential;
#[cfg(feature = "http")]
pub(crate) mod index;
#[cfg(feature = "http")]
pub(crate) mod ip;
pub(crate) mod network;
mod pattern;
#[cfg(feature = "http")]
pub(crate) mod prefixes;
pub(crate) mod scope;
#[cfg(feature = "http")]
pub(crate) mod spelling;
#[cfg(feature = "http")]
mod trie;

pub(crate) use self::pattern::lower_case;

/// Which headers describe the quota. A refusal has `Retry-After` whichever you choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "config",
    derive(serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
#[non_exhaustive]
pub enum Headers {
    /// `RateLimit-Policy: "api";q=100;w=60` and `RateLimit: "api";r=49;t=37`, with an item for
    /// each limit, as in draft-ietf-httpapi-ratelimit-headers-10.
    #[default]
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` for the limit with the least left.
    /// `Reset` is the seconds until that quota is whole.
    Legacy,
    /// As `Legacy`, but `Reset` is a Unix time in seconds.
    LegacyUnixTime,
    /// No quota headers.
    None,
}

/// An origin as browsers send it: a scheme and a host in lower case, with no path.
pub(crate) fn origin(text: &str) -> Result<http::HeaderValue, String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let host = origin.split_once("://").map(|(_, host)| host);
    let is_valid = |host: &str| !host.contains('*') && host.parse::<http::uri::Authority>().is_ok();
    (origin.parse().ok().filter(|_| host.is_some_and(is_valid)))
        .ok_or_else(|| format!(r#"{text:?} is not an origin such as "https://app.example.com""#))
}

/// The status of a final response.
pub(crate) fn status(code: i64) -> Result<u16, String> {
    (u16::try_from(code)
        .ok()
        .filter(|code| (100..600).contains(code)))
    .ok_or_else(|| format!("{code} is not an HTTP status"))
}

/// A `Host` or an authority in lower case, with no user, port or trailing dot.
pub(crate) fn plain_host(host: &[u8]) -> smallvec::SmallVec<[u8; 64]> {
    let host = host
        .trim_ascii()
        .rsplit(|&byte| byte == b'@')
        .next()
        .unwrap_or_default();
    let end = match host.iter().rposition(|byte| b":]".contains(byte)) {
        Some(colon) if host[colon] == b':' => colon,
        _ => host.len(),
    };
    let host = host[..end].strip_suffix(b".").unwrap_or(&host[..end]);
    host.iter().map(u8::to_ascii_lowercase).collect()
}
