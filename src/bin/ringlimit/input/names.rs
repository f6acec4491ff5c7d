//! What servers and people call the key and the time. Case and punctuation play no part.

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

/// Traefik's, Envoy's, nginx's, and then common ones.
const ADDRESSES: [&str; 13] = [
    "clienthost",
    "clientaddr",
    "downstreamremoteaddresswithoutport",
    "downstreamremoteaddress",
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

/// When a request began comes before when it was logged, and milliseconds before seconds.
const TIMES: [&str; 16] = [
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

/// Lower is likelier.
pub fn key_rank(name: &str) -> Option<usize> {
    let name: String = letters(name).collect();
    (CADDY_ADDRESSES.iter().chain(&USERS).chain(&ADDRESSES)).position(|known| *known == name)
}

pub fn is_address(name: &str) -> bool {
    (CADDY_ADDRESSES.iter().chain(&ADDRESSES)).any(|known| same(known, name))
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
