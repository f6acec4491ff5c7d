//! Envoy's default access log, and Istio's form of it:
//!
//! ```text
//! [time] "request" status flags received sent duration upstream-time "forwarded-for" "agent" "id" "host" "upstream"
//! [time] "request" status flags details details "failure" received sent … "upstream" cluster local local peer …
//! ```
//!
//! The default has no peer address. An Envoy at the edge appends the peer to `X-Forwarded-For`, so
//! that list names the client.

use super::words::Place::{Request, Word as At};
use super::words::{Layout, RequestPart, Word};

pub static DEFAULT: Layout = Layout {
    name: "Envoy log",
    width: 13,
    fits: |words| is_entry(words, 8) && words[6].is_number(),
    fields: &[
        ("client", At(8)),
        ("time", At(0)),
        ("request", Request(1, RequestPart::Whole)),
        ("method", Request(1, RequestPart::Method)),
        ("path", Request(1, RequestPart::Path)),
        ("status", At(2)),
        ("bytes", At(5)),
        ("agent", At(9)),
        ("host", At(11)),
    ],
};

pub static ISTIO: Layout = Layout {
    name: "Istio log",
    width: 21,
    fits: |words| is_entry(words, 11) && words[6].is_quoted(),
    fields: &[
        ("client", At(19)),
        ("time", At(0)),
        ("request", Request(1, RequestPart::Whole)),
        ("method", Request(1, RequestPart::Method)),
        ("path", Request(1, RequestPart::Path)),
        ("status", At(2)),
        ("bytes", At(8)),
        ("forwarded-for", At(11)),
        ("agent", At(12)),
        ("host", At(14)),
    ],
};

/// An entry has five quoted words in a row, of which the first is the forwarded list.
fn is_entry(words: &[Word<'_>], forwarded_at: usize) -> bool {
    let headers = words.get(forwarded_at..forwarded_at + 5);
    matches!(words, [time, request, status, ..] if time.opening == b'[' && time.is_date() && request.is_quoted() && status.is_number())
        && headers.is_some_and(|headers| headers.iter().all(Word::is_quoted))
}
