//! Squid's native log:
//!
//! ```text
//! seconds.millis duration client result/status bytes method URL user route/peer type
//! ```

use super::words::Place::{Found, Word as At};
use super::words::{Layout, words};

pub static LAYOUT: Layout = Layout {
    name: "Squid log",
    width: 10,
    fits: |words| {
        matches!(words, [time, duration, _, result, bytes, ..]
            if matches!(time.text, [.., b'.', _, _, _])
                && [time, duration, bytes].iter().all(|word| word.is_number())
                && matches!(result.text, [b'A'..=b'Z', .., b'/', _, _, _]))
    },
    fields: &[
        ("client", At(2)),
        ("time", At(0)),
        ("status", Found(status)),
        ("bytes", At(4)),
        ("method", At(5)),
        ("path", At(6)),
        ("user", At(7)),
    ],
};

fn status(line: &[u8]) -> &[u8] {
    let result = words(line).nth(3);
    (result.and_then(|word| word.text.last_chunk::<3>())).map_or(b"", |status| status)
}
