//! What servers and people call the fields of a log. Case and punctuation play no part.

use super::time::Unit;

/// Caddy's come before all others, because its logs also have a `user_id`.
const CADDY_ADDRESSES: [&str; 3] = ["requestclientip", "requestremoteip", "requestremoteaddr"];

const USERS: [&str; 14] = [
    "user",
    "userid",
    "username",
    "uid",
    "key",
    "apikey",
    "clientid",
    "customer",
    "customerid",
    "account",
    "accountid",
    "tenant",
    "tenantid",
    "email",
];

/// Traefik's, Envoy's and the W3C's. Their logs have other addresses too, and say which is which.
const SERVERS_ADDRESSES: [&str; 5] = [
    "clienthost",
    "clientaddr",
    "downstreamremoteaddresswithoutport",
    "downstreamremoteaddress",
    "cip",
];

/// nginx's, Cloudflare's, and then common ones.
const COMMON_ADDRESSES: [&str; 9] = [
    "remoteaddr",
    "clientip",
    "remoteip",
    "remoteaddress",
    "sourceip",
    "srcip",
    "ipaddress",
    "ip",
    "client",
];

/// What a field can be about, besides the key and the time.
#[derive(Clone, Copy)]
pub enum Topic {
    Forwarded,
    Method,
    Path,
    /// A whole request line.
    Request,
    Host,
    Status,
}

/// The names that mean one thing, best first. Those of a [`Topic`] are in its place in the list.
const SYNONYMS: [&str; 12] = [
    "forwarded-for x_forwarded_for http_x_forwarded_for cs(X-Forwarded-For) request.headers.X-Forwarded-For request_X-Forwarded-For RequestHeaders.x-forwarded-for",
    "method request_method request.method cs-method ClientRequestMethod http_method",
    "request_uri path uri url request.uri RequestPath cs-uri-stem cs-uri ClientRequestPath ClientRequestURI",
    "request",
    "x-host-header http_host host authority request.host RequestHost cs-host cs(Host) ClientRequestHost vhost server_name",
    "status status_code response_code DownstreamStatus sc-status EdgeResponseStatus",
    "client remote_addr c-ip",
    "user remote_user cs-username",
    "time time_local",
    "bytes body_bytes_sent sc-bytes",
    "referer http_referer cs(Referer) ClientRequestReferer",
    "user-agent agent http_user_agent cs(User-Agent) ClientRequestUserAgent",
];

/// What servers put before the name of a request's or a response's header.
const HEADER_PREFIXES: [&str; 11] = [
    "",
    "http",
    "cs",
    "requestheaders",
    "request",
    "headers",
    "senthttp",
    "upstreamhttp",
    "sc",
    "respheaders",
    "responseheaders",
];

/// When a request began comes before when it was logged, and milliseconds before seconds.
const TIMES: [&str; 17] = [
    "edgestarttimestamp",
    "start",
    "startlocal",
    "starttime",
    "msec",
    "ts",
    "timestamp",
    "time",
    "timeiso8601",
    "timelocal",
    "datetime",
    "eventtime",
    "createdat",
    "epoch",
    "unixtime",
    "date",
    "t",
];

/// Endings of a time's name, as in `timestamp_ms` or `Time (UTC)`.
const ENDINGS: [(&str, Option<Unit>); 10] = [
    ("", None),
    ("utc", None),
    ("s", Some(Unit::Seconds)),
    ("sec", Some(Unit::Seconds)),
    ("seconds", Some(Unit::Seconds)),
    ("ms", Some(Unit::Millis)),
    ("millis", Some(Unit::Millis)),
    ("milliseconds", Some(Unit::Millis)),
    ("us", Some(Unit::Micros)),
    ("ns", Some(Unit::Nanos)),
];

pub fn same(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b)) && letters(a).next().is_some()
}

/// Lower is likelier. A forwarded list is the key only of a log that has no other.
pub fn key_rank(name: &str) -> Option<usize> {
    let name: String = letters(name).collect();
    let known = CADDY_ADDRESSES
        .iter()
        .chain(&USERS)
        .chain(&SERVERS_ADDRESSES)
        .chain(&COMMON_ADDRESSES);
    known
        .chain(&["xforwardedfor", "httpxforwardedfor"])
        .position(|known| *known == name)
}

pub fn is_user(name: &str) -> bool {
    USERS.iter().any(|known| same(known, name))
}

pub fn is_address(name: &str) -> bool {
    (key_rank(name).is_some() && !is_user(name))
        || Topic::Forwarded.names().any(|known| same(known, name))
}

/// Whether it is a name that several programs use, each for an address of its own choice.
pub fn is_common_address(name: &str) -> bool {
    COMMON_ADDRESSES.iter().any(|known| same(known, name))
}

impl Topic {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        SYNONYMS[self as usize].split(' ')
    }
}

/// The other names for what `name` means.
pub fn synonyms(name: &str) -> impl Iterator<Item = &'static str> {
    let group = SYNONYMS
        .iter()
        .find(|group| group.split(' ').any(|known| same(known, name)));
    group.into_iter().flat_map(|group| group.split(' '))
}

/// The names that logs give a header.
pub fn of_header(name: &str) -> impl Iterator<Item = String> {
    let prefixed = HEADER_PREFIXES
        .iter()
        .map(move |prefix| format!("{prefix}{name}"));
    prefixed.chain(synonyms(name).map(str::to_owned))
}

pub fn time_rank(name: &str) -> Option<usize> {
    as_time(name).map(|(rank, _)| rank)
}

pub fn time_unit(name: &str) -> Option<Unit> {
    as_time(name)?.1
}

fn as_time(name: &str) -> Option<(usize, Option<Unit>)> {
    let name: String = letters(name).collect();
    ENDINGS.iter().find_map(|&(ending, unit)| {
        let stem = name.strip_suffix(ending)?;
        Some((TIMES.iter().position(|&known| known == stem)?, unit))
    })
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    (name.chars().filter(|character| character.is_alphanumeric())).flat_map(char::to_lowercase)
}
