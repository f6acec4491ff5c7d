//! Opening a connection to a primary, and proving that it can be written to.

mod watch;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Pipeline, RedisConnectionInfo, Value};
use tokio::time::Instant;

pub(super) use self::watch::Watch;
use super::connection::Connection;
use super::health::Health;
use super::sentinel::{Primaries, Sentinels};
use super::tls::{Certificates, Tls};
use super::topology::Topology;
use super::url::{Address, Url, redirect_target};
use crate::redis::error::Error;
use crate::redis::keys::{SHARDS, own_key};
use crate::redis::script;

/// The time allowed for a connection's handshakes, on top of a call's timeout.
const HANDSHAKE: Duration = Duration::from_secs(2);

/// A builder's settings for connecting.
#[derive(Clone)]
pub(in crate::redis) struct Settings {
    /// The first URL gives the credentials and the TLS setting for every node. The others are
    /// further seeds.
    pub(in crate::redis) urls: Vec<String>,
    pub(in crate::redis) certificates: Certificates,
    /// A user's name, which may be empty, and a password.
    pub(in crate::redis) sentinel_login: Option<(String, String)>,
    pub(in crate::redis) prefix: String,
    pub(in crate::redis) timeout: Duration,
}

/// A connection to a server that is not known to be a replica.
pub(super) struct Dialed {
    pub(super) address: Address,
    pub(super) connection: Connection,
    pub(super) round_trip: Duration,
    /// `None` if the server is no part of a Cluster.
    pub(super) topology: Option<Topology>,
}

/// A server, and the shards on which a write has succeeded there.
pub(super) struct Primary {
    pub(super) dialed: Dialed,
    pub(super) shards: Vec<usize>,
}

pub(in crate::redis) struct Dialer {
    /// Servers or, if there is a service, Sentinels.
    pub(super) seeds: Vec<Address>,
    pub(super) service: Option<String>,
    pub(super) login: RedisConnectionInfo,
    pub(super) sentinel_login: RedisConnectionInfo,
    pub(super) sentinels: Sentinels,
    tls: Option<Tls>,
    pub(super) prefix: String,
    pub(super) timeout: Duration,
    pub(super) health: Health,
}

/// Whether an error says that the server cannot act as a primary now. By the next dial, its host
/// name may lead to the new primary.
pub(super) fn is_not_primary(error: &str) -> bool {
    ["READONLY", "MASTERDOWN", "LOADING"]
        .iter()
        .any(|code| error.contains(code))
}

impl Dialer {
    pub(in crate::redis) fn new(settings: Settings) -> Result<Self, Error> {
        let mut url = Url::parse(&settings.urls[0])?;
        for seed in &settings.urls[1..] {
            url.addresses.extend(Url::parse(seed)?.addresses);
        }
        if (url.addresses[1..].iter()).any(|seed| !matches!(seed, Address::Tcp(..))) {
            return Err(Error::setting("seed", "it needs a host and a port"));
        }
        let certificates = &settings.certificates;
        let tls = match &url.addresses[0] {
            Address::Tcp(host, _) if url.uses_tls => Some(Tls::new(host, certificates)?),
            _ if certificates.roots.is_some() || certificates.client.is_some() => {
                return Err(Error::setting("certificates", "they need a rediss:// URL"));
            }
            _ => None,
        };
        let mut sentinel_login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some((user, password)) = &settings.sentinel_login {
            sentinel_login = sentinel_login.set_password(password);
            if !user.is_empty() {
                sentinel_login = sentinel_login.set_username(user);
            }
        }
        Ok(Self {
            sentinels: Sentinels::new(url.addresses.len()),
            seeds: url.addresses,
            service: url.service,
            login: url.login,
            sentinel_login,
            tls,
            prefix: settings.prefix,
            timeout: settings.timeout,
            health: Health::default(),
        })
    }

    pub(super) fn handshake_timeout(&self) -> Duration {
        HANDSHAKE + self.timeout
    }

    /// Writes to a key of each shard, wherever that is. The error names the first that fails.
    pub(super) async fn dial_every_primary(&self) -> Result<Vec<Primary>, Error> {
        let mut unproven = vec![(self.dial_any_seed().await?, Vec::from_iter(0..SHARDS))];
        let mut primaries = Vec::new();
        while let Some((mut dialed, shards)) = unproven.pop() {
            let failed = |address: &Address, cause| Error::Connect {
                address: address.to_string(),
                cause,
            };
            let tried = self.in_time(self.try_writes(&mut dialed, &shards)).await;
            let mut elsewhere = tried.map_err(|cause| failed(&dialed.address, cause))?;
            if primaries.len() > SHARDS {
                return Err(failed(
                    &dialed.address,
                    "the Cluster's nodes disagree".to_owned(),
                ));
            }
            let is_here = |shard: &usize| elsewhere.iter().all(|(_, moved)| moved != shard);
            let shards = shards.into_iter().filter(is_here).collect();
            primaries.push(Primary { dialed, shards });

            elsewhere.sort_by_key(|(address, _)| address.to_string());
            for moved in elsewhere.chunk_by(|a, b| a.0 == b.0) {
                let (address, shard) = &moved[0];
                let dialed = self.dial(address, *shard).await;
                let shards = moved.iter().map(|&(_, shard)| shard).collect();
                unproven.push((dialed.map_err(|cause| failed(address, cause))?, shards));
            }
        }
        Ok(primaries)
    }

    /// Connects to a server that probably holds `shard` or, with Sentinels, to their primary.
    pub(super) async fn dial(&self, address: &Address, shard: usize) -> Result<Dialed, String> {
        if self.service.is_none() {
            return self.in_time(self.handshake(address.clone(), shard)).await;
        }
        // All are asked at once, so that a silent one holds nothing up. The router keeps asking them.
        let ask = async |index| Watch::new(index).ask(self).await;
        let (mut answers, mut causes) = (
            FuturesUnordered::from_iter((0..self.seeds.len()).map(ask)),
            Vec::new(),
        );
        let mut tried = Vec::new();
        loop {
            let Primaries::Named(named) = self.sentinels.primaries() else {
                return Err("a failover is under way".to_owned());
            };
            // A Sentinel that is cut off from the others may name a primary that is gone.
            for primary in named {
                if !tried.contains(&primary) {
                    match self.in_time(self.handshake(primary.clone(), shard)).await {
                        Ok(dialed) => return Ok(dialed),
                        Err(cause) => {
                            causes.push(format!("the Sentinels' primary {primary}: {cause}"))
                        }
                    }
                    tried.push(primary);
                }
            }
            match answers.next().await {
                Some(answer) => causes.extend(answer.err()),
                None => return Err(causes.join("; ")),
            }
        }
    }

    async fn dial_any_seed(&self) -> Result<Dialed, Error> {
        let mut failures = Vec::new();
        let tries = if self.service.is_some() {
            1
        } else {
            self.seeds.len()
        };
        for (index, address) in self.seeds[..tries].iter().enumerate() {
            let cause = match self.dial(address, 0).await {
                Ok(dialed) if index == 0 || dialed.topology.is_some() => return Ok(dialed),
                // If processes fell back to different standalone servers, each of those would give
                // out the whole limit.
                Ok(_) => "only a node of a Cluster can be a seed".to_owned(),
                Err(cause) => cause,
            };
            let address = address.to_string();
            failures.push(Error::Connect { address, cause });
        }
        Err(failures.swap_remove(0))
    }

    async fn handshake(&self, address: Address, shard: usize) -> Result<Dialed, String> {
        let mut connection = self.open(&address, &self.login).await?;
        // Start with a `PING`. A server that wants a password answers that with a clear error, but
        // may close the connection on a long command.
        let round_trip = ping(&mut connection).await?;

        let (mut commands, key) = (Pipeline::new(), own_key(&self.prefix, "v2", shard, "probe"));
        commands.cmd("CLUSTER").arg("SLOTS");
        commands
            .add_command(script::load(&key))
            .add_command(script::probe(&key));
        let mut replies = ask(&mut connection, commands).await?.into_iter();
        let slots = replies.next().unwrap_or(Value::Nil);
        // After any other error some calls may still work, so the connection is kept. The calls
        // that fail report the error themselves.
        if let Some(error) = replies
            .filter_map(|reply| succeeded(reply).err())
            .find(|e| is_not_primary(e))
        {
            return Err(error);
        }
        Ok(Dialed {
            topology: slots
                .as_sequence()
                .map(|slots| Topology::new(slots, &address)),
            address,
            connection,
            round_trip,
        })
    }

    /// Tries a write on each shard. Returns the shards that the server redirects, with their
    /// addresses.
    async fn try_writes(
        &self,
        dialed: &mut Dialed,
        shards: &[usize],
    ) -> Result<Vec<(Address, usize)>, String> {
        // One slow answer may be this process's own fault.
        for _ in 0..3 {
            if dialed.round_trip > self.timeout {
                dialed.round_trip = dialed.round_trip.min(ping(&mut dialed.connection).await?);
            }
        }
        if dialed.round_trip > self.timeout {
            let (took, timeout) = (dialed.round_trip.as_millis(), self.timeout);
            return Err(format!(
                "a round trip takes {took} ms, so no call would be answered within the timeout of {timeout:?}: raise the timeout"
            ));
        }
        let mut probes = Pipeline::new();
        for &shard in shards {
            probes.add_command(script::probe(&own_key(&self.prefix, "v2", shard, "probe")));
        }
        let mut elsewhere = Vec::new();
        for (reply, &shard) in ask(&mut dialed.connection, probes)
            .await?
            .into_iter()
            .zip(shards)
        {
            let Err(error) = succeeded(reply) else {
                continue;
            };
            match error.split_once(' ') {
                Some(("MOVED", details)) => {
                    let unknown = || format!("it knows no address for a primary ({error})");
                    let target = redirect_target(&dialed.address, details).ok_or_else(unknown)?;
                    elsewhere.push((target, shard));
                }
                // The slot is migrating, and calls will follow it.
                Some(("ASK", _)) => {}
                _ => return Err(format!("a trial write failed: {error}")),
            }
        }
        Ok(elsewhere)
    }

    pub(super) async fn open(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
    ) -> Result<Connection, String> {
        let connection = Connection::open(address, self.tls.as_ref(), login).await;
        connection.map_err(|cause| cause.to_string())
    }

    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let timeout = self.handshake_timeout();
        let outcome = tokio::time::timeout(timeout, work).await;
        outcome.unwrap_or_else(|_| Err(format!("no answer in {timeout:?}")))
    }
}

/// The time of a round trip.
async fn ping(connection: &mut Connection) -> Result<Duration, String> {
    let (mut ping, started) = (Pipeline::new(), Instant::now());
    ping.cmd("PING");
    succeeded(ask(connection, ping).await?.swap_remove(0))?;
    Ok(started.elapsed())
}

/// One value for each command.
pub(super) async fn ask(
    connection: &mut Connection,
    commands: Pipeline,
) -> Result<Vec<Value>, String> {
    (connection.ask(commands).await).map_err(|cause| cause.to_string())
}

/// A server's error as its code and its details.
pub(super) fn succeeded(reply: Value) -> Result<Value, String> {
    match reply {
        Value::ServerError(error) => Err(format!(
            "{} {}",
            error.code(),
            error.details().unwrap_or_default()
        )),
        value => Ok(value),
    }
}
