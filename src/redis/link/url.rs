//! What a URL says: where to connect, how, and as whom.

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};

use crate::redis::error::Error;

const SENTINEL_PORT: u16 = 26_379;

const HINT: &str =
    "write redis://HOST:PORT, rediss:// for TLS, or redis+sentinel://HOST:PORT/SERVICE";

/// A host and a port, or a Unix socket. TLS is set apart from it.
pub(super) type Address = ConnectionAddr;

pub(super) struct Url {
    /// One server, or the Sentinels.
    pub(super) addresses: Vec<Address>,
    pub(super) login: RedisConnectionInfo,
    pub(super) uses_tls: bool,
    /// The name under which the Sentinels know the primary.
    pub(super) service: Option<String>,
}

impl Url {
    /// No error quotes the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::setting("URL", format!("{cause}; {HINT}"));
        let read = |url: &str| url.into_connection_info().map_err(|cause| invalid(&cause));
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let sentinel_scheme = scheme.strip_suffix("+sentinel");
        let uses_tls = matches!(sentinel_scheme.unwrap_or(&scheme), "rediss" | "valkeys");
        if !uses_tls && !matches!(sentinel_scheme, Some("redis" | "valkey")) {
            return Ok(Self::of(read(url.trim())?, uses_tls));
        }
        if sentinel_scheme.is_none() {
            return Ok(Self::of(read(&format!("redis://{rest}"))?, uses_tls));
        }

        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (service, options) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
        if service.is_empty() {
            return Err(invalid(&"the service's name is missing"));
        }
        let mut sentinels = hosts.split(',').map(str::trim).map(|host| {
            let has_port = host
                .rsplit_once(':')
                .is_some_and(|(_, port)| !port.ends_with(']'));
            let port = if has_port {
                String::new()
            } else {
                format!(":{SENTINEL_PORT}")
            };
            read(&format!("redis://{login}{host}{port}{options}"))
        });
        let mut url = Self::of(sentinels.next().unwrap_or_else(|| read(""))?, uses_tls);
        for sentinel in sentinels {
            url.addresses.push(sentinel?.addr().clone());
        }
        url.service = Some(service.to_owned());
        Ok(url)
    }

    fn of(info: redis::ConnectionInfo, uses_tls: bool) -> Self {
        Self {
            addresses: vec![info.addr().clone()],
            // Naming the client would cost a round trip, and commands that an ACL may not allow.
            login: info.redis_settings().clone().set_skip_set_lib_name(),
            uses_tls,
            service: None,
        }
    }
}

/// The address of a node that the server at `known` has announced. An empty host means the same
/// host as `known`, and `?` means that the Cluster does not know the host.
pub(super) fn beside(known: &Address, host: &str, port: u16) -> Option<Address> {
    match (host, known) {
        ("?", _) => None,
        ("", Address::Tcp(same, _)) => Some(Address::Tcp(same.clone(), port)),
        ("", _) => Some(known.clone()),
        _ => Some(Address::Tcp(host.to_owned(), port)),
    }
}

/// The node that a `MOVED` or an `ASK` from `known` names, in details such as `3999 10.0.0.7:6381`.
pub(super) fn redirect_target(known: &Address, details: &str) -> Option<Address> {
    let (host, port) = details.rsplit_once(' ')?.1.rsplit_once(':')?;
    beside(known, host, port.parse().ok()?)
}
