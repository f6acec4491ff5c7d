//! The access logs of AWS's Application, Classic and Network Load Balancers:
//!
//! ```text
//! type time balancer client:port target:port 3 times, status, target's status, received sent "request" "agent" …
//! time balancer client:port target:port 3 times, status, target's status, received sent "request" "agent" …
//! tls 2.0 time balancer listener client:port destination:port 2 times, received sent …
//! ```

use super::words::Place::{self, Request, Socket, Word as At};
use super::words::{Layout, RequestPart, Word};

/// Its first time is that of the response. All but its oldest logs also say when the request came.
pub static APPLICATION: Layout = Layout {
    name: "AWS load balancer log",
    width: 23,
    fits: |words| words[21].is_date() && is_application(words),
    fields: &fields(1, 21),
};

pub static OLD_APPLICATION: Layout = Layout {
    name: APPLICATION.name,
    width: 13,
    fits: is_application,
    fields: &fields(1, 1),
};

pub static CLASSIC: Layout = Layout {
    name: APPLICATION.name,
    width: 12,
    fits: is_entry,
    fields: &fields(0, 0),
};

pub static NETWORK: Layout = Layout {
    name: "AWS network load balancer log",
    width: 12,
    fits: |words| matches!(words, [kind, _, time, ..] if kind.text == b"tls" && time.is_date()),
    fields: &[("client", Socket(5)), ("time", At(2)), ("bytes", At(10))],
};

fn is_application(words: &[Word<'_>]) -> bool {
    !words[0].is_date() && is_entry(&words[1..])
}

/// Takes the words from the first time on.
fn is_entry(words: &[Word<'_>]) -> bool {
    matches!(words, [time, _, client, _, seconds, _, _, _, _, _, _, request, ..]
        if time.is_date() && client.text.contains(&b':') && !client.text.ends_with(b":") && seconds.is_number() && request.is_quoted())
}

const fn fields(first_time: usize, time: usize) -> [(&'static str, Place); 8] {
    let request = first_time + 11;
    [
        ("client", Socket(first_time + 2)),
        ("time", At(time)),
        ("status", At(first_time + 7)),
        ("bytes", At(first_time + 10)),
        ("request", Request(request, RequestPart::Whole)),
        ("method", Request(request, RequestPart::Method)),
        ("path", Request(request, RequestPart::Path)),
        ("agent", At(request + 1)),
    ]
}
