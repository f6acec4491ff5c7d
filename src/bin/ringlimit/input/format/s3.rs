//! Amazon S3's server access log:
//!
//! ```text
//! owner bucket [time] client requester id operation key "request" status error bytes size time time "referer" "agent" …
//! ```

use super::words::Place::{Request, Word as At};
use super::words::{Layout, RequestPart};

pub static LAYOUT: Layout = Layout {
    name: "S3 log",
    width: 13,
    fits: |words| {
        // An operation looks like `REST.GET.OBJECT`.
        matches!(words, [_, _, time, client, _, _, operation, ..]
            if time.opening == b'['
                && time.is_date()
                && client.opening == 0
                && operation.text.contains(&b'.')
                && operation.text.first().is_some_and(u8::is_ascii_uppercase)
                && operation.opening == 0)
    },
    fields: &[
        ("client", At(3)),
        ("time", At(2)),
        ("bucket", At(1)),
        ("user", At(4)),
        ("request", Request(8, RequestPart::Whole)),
        ("method", Request(8, RequestPart::Method)),
        ("path", Request(8, RequestPart::Path)),
        ("status", At(9)),
        ("bytes", At(11)),
        ("referer", At(15)),
        ("agent", At(16)),
        ("host", At(22)),
    ],
};
