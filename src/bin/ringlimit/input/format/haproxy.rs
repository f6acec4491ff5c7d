//! HAProxy's `httplog` and `tcplog` (its configuration manual, section 8.2):
//!
//! ```text
//! client:port [time] frontend backend/server 0/0/1/2/3 status bytes … {headers} "request"
//! client:port [time] frontend backend/server 0/0/5007 bytes …
//! ```

use super::words::Place::{Quoted, Socket, Word as At};
use super::words::{Layout, RequestPart, Word};

pub static HTTP: Layout = Layout {
    name: "HAProxy log",
    width: 8,
    fits: |words| has_timers(words, 5),
    fields: &[
        ("client", Socket(0)),
        ("time", At(1)),
        ("frontend", At(2)),
        ("backend", At(3)),
        ("status", At(5)),
        ("bytes", At(6)),
        ("request", Quoted(RequestPart::Whole)),
        ("method", Quoted(RequestPart::Method)),
        ("path", Quoted(RequestPart::Path)),
    ],
};

pub static TCP: Layout = Layout {
    name: "HAProxy TCP log",
    width: 8,
    fits: |words| has_timers(words, 3),
    fields: &[
        ("client", Socket(0)),
        ("time", At(1)),
        ("frontend", At(2)),
        ("backend", At(3)),
        ("bytes", At(5)),
    ],
};

fn has_timers(words: &[Word<'_>], count: usize) -> bool {
    matches!(words, [client, time, _, server, timers, ..]
        if client.text.contains(&b':')
            && time.opening == b'['
            && time.is_date()
            && server.text.contains(&b'/')
            && timers.text.split(|&byte| byte == b'/').count() == count)
}
