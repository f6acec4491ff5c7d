//! What servers and people call the fields of a log. Case and punctuation play no part.

use std::sync::LazyLock;

use super::time::Unit;

/// What each vendor calls the client, the time, and then each [`Topic`] up to `Status`. Bars separate
/// the columns, and within a column the best name comes first.
const VENDORS: [&str; 11] = [
    // Caddy
    "request.client_ip request.remote_ip request.remote_addr | | request.headers.X-Forwarded-For | request.method | request.uri | request.host |",
    // Azure Application Gateway and Front Door
    "properties.clientIp | | | properties.httpMethod | properties.originalRequestUriWithArgs properties.requestUri | properties.originalHost properties.hostName | properties.httpStatus properties.httpStatusCode",
    // Google Cloud
    "httpRequest.remoteIp | | | httpRequest.requestMethod | httpRequest.requestUrl | | httpRequest.status",
    // AWS WAF
    "httpRequest.clientIp | | | httpRequest.httpMethod | httpRequest.uri | httpRequest.host |",
    // Cloudflare
    "| EdgeStartTimestamp | RequestHeaders.x-forwarded-for | ClientRequestMethod | ClientRequestPath ClientRequestURI | ClientRequestHost | EdgeResponseStatus",
    // Traefik
    "ClientHost ClientAddr | Start StartLocal | request_X-Forwarded-For | RequestMethod | RequestPath | RequestHost | DownstreamStatus",
    // Envoy
    "downstream_remote_address_without_port downstream_remote_address | start_time | | | | authority | response_code",
    // The W3C's format, and CloudFront's JSON
    "c-ip | | cs(X-Forwarded-For) | cs-method | cs-uri-stem cs-uri | x-host-header cs-host cs(Host) | sc-status",
    // Amazon API Gateway
    "| requestTimeEpoch requestTime | | | resourcePath | domainName |",
    // Kong
    "| started_at | | | | request.headers.host | response.status",
    // nginx
    "| msec | http_x_forwarded_for | | | vhost server_name |",
];

const CLIENT_COLUMN: usize = 0;
const TIME_COLUMN: usize = 1;
const FIRST_TOPIC_COLUMN: usize = 2;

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

/// Names that several programs use, each for an address of its own choice.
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
    Host,
    Status,
    /// A whole request line.
    Request,
}

/// Each entry lists common names for one thing, best first. A [`Topic`]'s names are at that topic's
/// index, and rank before the vendors' names.
const SYNONYMS: [&str; 12] = [
    "forwarded-for x_forwarded_for",
    "method request_method http_method",
    "request_uri path uri url",
    "http_host host",
    "status status_code",
    "request",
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

/// These come after the vendors' names, which say when a request began or have finer units.
const TIMES: [&str; 12] = [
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

fn in_column(column: usize) -> impl Iterator<Item = &'static str> {
    let cells = VENDORS
        .iter()
        .filter_map(move |row| row.split('|').nth(column));
    cells.flat_map(str::split_whitespace)
}

/// Whether `rank` knows a name, or a flag gives it.
pub fn is_known(name: &str, flag: &Option<String>, rank: fn(&str) -> Option<usize>) -> bool {
    rank(name).is_some() || flag.as_ref().is_some_and(|flag| same(flag, name))
}

/// Lower is likelier. A vendor's nested name comes before a user's, because such logs also have a
/// `user_id` or a `tenantId` of the vendor's own. A forwarded list is the key only of a log that has no
/// other.
pub fn key_rank(name: &str) -> Option<usize> {
    static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (nested, flat): (Vec<_>, Vec<_>) =
            in_column(CLIENT_COLUMN).partition(|name| name.contains('.'));
        let lists = ["xforwardedfor", "httpxforwardedfor"];
        in_letters([&nested, &USERS[..], &flat, &COMMON_ADDRESSES, &lists].concat())
    });
    let name: String = letters(name).collect();
    KEYS.iter().position(|known| *known == name)
}

pub fn is_user(name: &str) -> bool {
    USERS.iter().any(|known| same(known, name))
}

pub fn is_address(name: &str) -> bool {
    (key_rank(name).is_some() && !is_user(name))
        || Topic::Forwarded.names().any(|known| same(known, name))
}

pub fn is_common_address(name: &str) -> bool {
    COMMON_ADDRESSES.iter().any(|known| same(known, name))
}

impl Topic {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        group(self as usize)
    }
}

fn group(position: usize) -> impl Iterator<Item = &'static str> {
    (SYNONYMS[position].split(' ')).chain(in_column(FIRST_TOPIC_COLUMN + position))
}

/// The other names for what `name` means.
pub fn synonyms(name: &str) -> impl Iterator<Item = &'static str> {
    let own = (0..SYNONYMS.len()).find(|&own| group(own).any(|known| same(known, name)));
    own.into_iter().flat_map(group)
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
    static KNOWN: LazyLock<Vec<String>> =
        LazyLock::new(|| in_letters(in_column(TIME_COLUMN).chain(TIMES)));
    let name: String = letters(name).collect();
    ENDINGS.iter().find_map(|&(ending, unit)| {
        let stem = name.strip_suffix(ending)?;
        Some((KNOWN.iter().position(|known| known == stem)?, unit))
    })
}

fn in_letters(names: impl IntoIterator<Item = &'static str>) -> Vec<String> {
    Vec::from_iter(names.into_iter().map(|name| letters(name).collect()))
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    (name.chars().filter(|character| character.is_alphanumeric())).flat_map(char::to_lowercase)
}
