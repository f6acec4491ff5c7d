//! The access logs of AWS's Application, Classic and Network Load Balancers:
//!
//! ```text
//! type time balancer client:port target:port 3 times, status, target's status, received sent "request" "agent" …
//! time balancer client:port target:port 3 times, status, target's status, received sent "request" "agent" …
//! tls 2.0 time balancer listener client:port destination:port 2 times, received sent … start
//! ```

use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::words::Place::{self, Derived, Request, Socket, Word as At};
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
    fields: &[
        ("client", Socket(5)),
        ("time", Derived(connection_start)),
        ("bytes", At(10)),
    ],
};

/// A line's first time is when its connection ended. Older logs do not give the start, but all give
/// the duration. Both times are in whole seconds.
fn connection_start(words: &[Word<'_>], start: &mut Vec<u8>) {
    let is_whole_time = |word: &&Word<'_>| word.is_date() && word.text.len() == words[2].text.len();
    if let Some(given) = words[NETWORK.width..].iter().rfind(is_whole_time) {
        return start.extend_from_slice(given.text);
    }
    let earlier = || {
        let end: DateTime = str::from_utf8(words[2].text).ok()?.parse().ok()?;
        let millis: i64 = str::from_utf8(words[7].text).ok()?.parse().ok()?;
        end.checked_sub(SignedDuration::from_secs(millis / 1_000))
            .ok()
    };
    let _ = earlier().map(|time| write!(start, "{time}"));
}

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
