//! The paths that a server behind the gate may take a request's path for.
//!
//! Servers differ in which of these steps they take, so a path is tried with and without each.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::pattern::lower_case;

type Respelling = fn(&[u8]) -> Vec<u8>;

const STEPS: [Respelling; 8] = [
    // Routers split a path before they decode its segments, and file servers afterwards.
    decode_within_segments,
    |path| percent_decode(path).collect(),
    // Servlet containers.
    |path| {
        join(segments(path).map(|segment| {
            segment
                .split(|&byte| byte == b';')
                .next()
                .unwrap_or_default()
        }))
    },
    // Servers on Windows, and parsers of WHATWG URLs.
    |path| {
        path.iter()
            .map(|&byte| if byte == b'\\' { b'/' } else { byte })
            .collect()
    },
    // `/a//../b` is `/a/b` if dots go first, and `/b` if slashes do.
    resolve_dots,
    merge_slashes,
    resolve_dots,
    merge_slashes,
];

/// A byte that some step may change.
const ODD: u8 = 1;
const CAPITAL: u8 = 2;
/// A byte that some step may change if it follows a slash. This must be the bit below [`SLASH`].
const AFTER_SLASH: u8 = 4;
const SLASH: u8 = 8;

static KINDS: [u8; 256] = {
    let (mut kinds, mut byte) = ([0; 256], 0);
    while byte < kinds.len() {
        kinds[byte] = match byte as u8 {
            b'%' | b';' | b'\\' | 0x80.. => ODD,
            b'A'..=b'Z' => CAPITAL,
            b'.' => AFTER_SLASH,
            b'/' => SLASH | AFTER_SLASH,
            _ => 0,
        };
        byte += 1;
    }
    kinds
};

/// Calls `visit` with each reading of a path, in lower case and with no trailing slash. A path that
/// ends in two slashes is also read with them, because a router takes `/v1//` for `/v1/{*rest}`.
#[inline]
pub(crate) fn for_each_reading(path: &[u8], mut visit: impl FnMut(&[u8])) {
    let (mut seen, mut previous) = (0, 0);
    for &byte in path {
        let kind = KINDS[usize::from(byte)];
        seen |= kind & (!AFTER_SLASH | previous >> 1);
        previous = kind;
    }
    if seen & (ODD | AFTER_SLASH) != 0 {
        readings(path)
            .iter()
            .for_each(|path| visit(trimmed(&lower_case(path))));
    } else if seen & CAPITAL != 0 {
        let mut lower = SmallVec::<[u8; 128]>::from_slice(path);
        lower.make_ascii_lowercase();
        visit(trimmed(&lower));
    } else {
        visit(trimmed(path));
    }
}

#[inline]
fn trimmed(path: &[u8]) -> &[u8] {
    (path.strip_suffix(b"/").filter(|rest| !rest.ends_with(b"/"))).unwrap_or(path)
}

/// The distinct results of all choices of steps. There are mostly two.
#[cold]
fn readings(path: &[u8]) -> Vec<Vec<u8>> {
    let mut readings = vec![path.to_vec()];
    for step in STEPS {
        for index in 0..readings.len() {
            let next = step(&readings[index]);
            if !readings.contains(&next) {
                readings.push(next);
            }
        }
    }
    readings
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').skip(1)
}

fn join(segments: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    segments.into_iter().fold(Vec::new(), |mut path, segment| {
        path.push(b'/');
        path.extend_from_slice(segment.as_ref());
        path
    })
}

fn decode_within_segments(path: &[u8]) -> Vec<u8> {
    let decode = |segment| Vec::from_iter(percent_decode(segment));
    let keep_slashes =
        |decoded: Vec<u8>| Vec::from_iter(decoded.split(|&byte| byte == b'/')).join(&b"%2f"[..]);
    join(segments(path).map(decode).map(keep_slashes))
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    join(segments(path).filter(|segment| !segment.is_empty()))
}

fn resolve_dots(path: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in segments(path) {
        match segment {
            b"." => {}
            b".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    join(kept)
}

/// Calls `visit` with a reading of a path less the suffix of its last segment, if it has one. Rails
/// and others take `POST /login.json` for `/login`. They do so for `GET` too, but there such a path
/// is more often a file of its own.
#[inline]
pub(crate) fn without_suffix(method: &http::Method, path: &[u8], mut visit: impl FnMut(&[u8])) {
    if method == http::Method::GET || method == http::Method::HEAD {
        return;
    }
    let start = path
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 2);
    let mut dots = (start..path.len()).filter(|&place| path[place] == b'.');
    [dots.next(), dots.next_back()]
        .into_iter()
        .flatten()
        .for_each(|dot| visit(&path[..dot]));
}
