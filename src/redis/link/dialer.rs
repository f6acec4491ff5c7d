//! Opening a connection, and learning which server holds which shard.

use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult,
    TlsCertificates, Value,
};
use rustls::crypto::{CryptoProvider, ring};

use crate::redis::error::Error;
use crate::redis::keys::{SHARDS, slot_of};
use crate::redis::script;

/// The time allowed for a connection's handshakes, on top of a call's timeout.
const HANDSHAKE: Duration = Duration::from_secs(2);

pub(super) type Address = ConnectionAddr;

/// A connection whose server runs the script.
pub(super) struct Contact {
    pub(super) connection: MultiplexedConnection,
    /// `None` if the server is no part of a Cluster.
    pub(super) layout: Option<Layout>,
}

/// A Cluster as one of its nodes sees it.
pub(super) struct Layout {
    /// For each shard, its primary if it has one.
    pub(super) owners: Vec<Option<Address>>,
    /// Primaries and replicas.
    pub(super) members: Vec<Address>,
}

pub(in crate::redis) struct Dialer {
    /// The first URL, whose credentials and TLS settings serve for every node.
    template: ConnectionInfo,
    pub(super) seeds: Vec<Address>,
    pub(super) timeout: Duration,
}

impl Dialer {
    pub(in crate::redis) fn new(
        urls: &[String],
        certificates: TlsCertificates,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let parse = |url: &String| {
            (url.trim().into_connection_info()).map_err(|cause| {
                let hint = "write redis://HOST:PORT, or rediss:// for TLS";
                Error::setting("URL", format!("{cause}; {hint}"))
            })
        };
        let mut template = parse(&urls[0])?;
        if certificates.root_cert.is_some() || certificates.client_tls.is_some() {
            let client = Client::build_with_tls(template, certificates)
                .map_err(|cause| Error::setting("certificates", cause))?;
            template = client.get_connection_info().clone();
        }
        // rustls panics if the build has two providers and the application has chosen neither.
        if matches!(template.addr(), Address::TcpTls { .. })
            && CryptoProvider::get_default().is_none()
        {
            #[allow(
                deprecated,
                reason = "an application can install another provider first"
            )]
            let _ = ring::default_provider().install_default();
        }

        let mut seeds = vec![template.addr().clone()];
        for url in &urls[1..] {
            match parse(url)?.addr() {
                Address::Tcp(host, port) | Address::TcpTls { host, port, .. } => {
                    seeds.push(beside(&seeds[0], host, *port));
                }
                _ => return Err(Error::setting("seed", "it needs a host and a port")),
            }
        }
        Ok(Self {
            template: template.set_tcp_settings(TcpSettings::default().set_nodelay(true)),
            seeds,
            timeout,
        })
    }

    pub(super) async fn dial_any_seed(&self) -> Result<(Address, Contact), Error> {
        let mut failures = Vec::new();
        for (index, address) in self.seeds.iter().enumerate() {
            let cause = match self.dial(address).await {
                Ok(contact) if index == 0 || contact.layout.is_some() => {
                    return Ok((address.clone(), contact));
                }
                // Replicas that chose different lone servers would each get the whole limit.
                Ok(_) => "only a node of a Cluster can be a seed".to_owned(),
                Err(cause) => cause.to_string(),
            };
            let address = address.to_string();
            failures.push(Error::Connect { address, cause });
        }
        Err(failures.swap_remove(0))
    }

    pub(super) async fn dial(&self, address: &Address) -> RedisResult<Contact> {
        within(HANDSHAKE + self.timeout, async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let mut connection = Client::open(self.template.clone().set_addr(address.clone()))?
                .get_multiplexed_async_connection_with_config(&config)
                .await?;
            // A missing password shows best on a short command.
            redis::cmd("PING").exec_async(&mut connection).await?;
            script::probe().exec_async(&mut connection).await?;
            let slots =
                (connection.send_packed_command(redis::cmd("CLUSTER").arg("SLOTS"))).await?;
            let layout = slots.as_sequence().map(|slots| Layout::new(slots, address));
            Ok(Contact { connection, layout })
        })
        .await
    }
}

impl Layout {
    /// Reads the reply of `CLUSTER SLOTS`: ranges, each with its primary and then its replicas.
    fn new(ranges: &[Value], asked: &Address) -> Self {
        let node = |node: &Value| {
            let [host, Value::Int(port), ..] = node.as_sequence()? else {
                return None;
            };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            let port = u16::try_from(*port).ok()?;
            Some(beside(asked, &host.unwrap_or_default(), port))
        };
        let (mut owners, mut members) = (vec![None; SHARDS], Vec::new());
        for range in ranges {
            let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = range.as_sequence()
            else {
                continue;
            };
            for (shard, owner) in owners.iter_mut().enumerate() {
                if (*first..=*last).contains(&slot_of(shard).into()) {
                    *owner = nodes.first().and_then(node);
                }
            }
            for member in nodes.iter().filter_map(node) {
                if !members.contains(&member) {
                    members.push(member);
                }
            }
        }
        Self { owners, members }
    }
}

/// The address of a node that `known` names. One that gives no host is on the same host.
pub(super) fn beside(known: &Address, new_host: &str, new_port: u16) -> Address {
    let mut address = known.clone();
    if let Address::Tcp(host, port) | Address::TcpTls { host, port, .. } = &mut address {
        *port = new_port;
        if !matches!(new_host, "" | "?") {
            new_host.clone_into(host);
        }
    }
    address
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {timeout:?}"));
    (tokio::time::timeout(timeout, work).await).unwrap_or_else(|_| Err(late().into()))
}
