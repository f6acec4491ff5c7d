//! A line of Docker's `json-file` logging driver: `{"log":"TEXT\n","stream":"stdout","time":"…"}`.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    log: Cow<'a, [u8]>,
    #[serde(rename = "stream")]
    _stream: IgnoredAny,
}

/// Adds the text to `output`, and says whether it lacks its line end and so goes on in the next.
#[inline]
pub fn unwrap(line: &[u8], output: &mut Vec<u8>) -> Option<bool> {
    let Line { log, .. } = serde_json::from_slice(line).ok()?;
    let whole = log.strip_suffix(b"\n");
    output.extend_from_slice(whole.unwrap_or(&log));
    Some(whole.is_none())
}
