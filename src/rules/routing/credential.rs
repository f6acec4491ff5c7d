//! One form for all the spellings of a key in a header.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use http::HeaderName;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};

/// As lenient as the decoders of common servers.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// The key that one line of a header stands for.
#[inline]
pub(crate) fn canonical<'a>(name: &HeaderName, line: &'a [u8]) -> Cow<'a, [u8]> {
    let mut value = line.trim_ascii();
    if value.contains(&b',') {
        value = without_repeats(value);
    }
    if name == AUTHORIZATION || name == PROXY_AUTHORIZATION {
        authorization(value)
    } else {
        Cow::Borrowed(value)
    }
}

/// A proxy may have joined the lines of a header that was sent twice.
#[cold]
fn without_repeats(value: &[u8]) -> &[u8] {
    let mut items = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let first = items.next().unwrap_or_default();
    if items.all(|item| item == first) {
        first
    } else {
        value
    }
}

/// RFC 9110 allows a scheme in any case, and any number of spaces after it. The one form is
/// `Bearer token`.
fn authorization(value: &[u8]) -> Cow<'_, [u8]> {
    let Some(space @ 1..) = value.iter().position(u8::is_ascii_whitespace) else {
        return Cow::Borrowed(value);
    };
    let (scheme, token) = (&value[..space], value[space..].trim_ascii_start());
    let is_basic = scheme.eq_ignore_ascii_case(b"basic");
    let is_capitalized =
        !scheme[0].is_ascii_lowercase() && !scheme[1..].iter().any(u8::is_ascii_uppercase);
    if !is_basic && is_capitalized && value[space] == b' ' && space + 1 + token.len() == value.len()
    {
        return Cow::Borrowed(value);
    }
    let unpadded = token
        .split(|&byte| byte == b'=')
        .next()
        .filter(|_| is_basic);
    let encoded = unpadded.and_then(|token| Some(STANDARD.encode(LENIENT.decode(token).ok()?)));
    let mut key = [scheme, encoded.as_ref().map_or(token, String::as_bytes)].join(&b' ');
    key[..space].make_ascii_lowercase();
    key[0].make_ascii_uppercase();
    Cow::Owned(key)
}
