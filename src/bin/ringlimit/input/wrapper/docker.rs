//! A line of Docker's `json-file` logging driver: `{"log":"TEXT\n","stream":"stdout","time":"…"}`.

use std::borrow::Cow;

use serde::Deserialize;

use super::prefixes::LinePart;

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    log: Cow<'a, [u8]>,
    #[serde(borrow)]
    stream: Cow<'a, str>,
}

/// Adds the text to `output`. If it lacks its line end, it goes on in its stream's next line.
#[inline]
pub fn unwrap(line: &[u8], output: &mut Vec<u8>) -> Option<LinePart> {
    let Line { log, stream } = serde_json::from_slice(line).ok()?;
    let whole = log.strip_suffix(b"\n");
    output.extend_from_slice(whole.unwrap_or(&log));
    Some(LinePart {
        is_stderr: stream == "stderr",
        is_cut: whole.is_none(),
    })
}
