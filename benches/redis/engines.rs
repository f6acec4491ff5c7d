//! The two limiters under test, behind one call.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};
use ringlimit::config::Config;
use ringlimit::http::Gate;
use ringlimit::redis::{RedisLimiter, RedisStore};
use ringlimit::{Policy, Registry};

use crate::server::Server;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Engine {
    Ringlimit(RedisLimiter),
    /// Its callers share one connection, which pipelines their commands.
    SortedSet(Arc<SortedSet>),
    /// A request must pass both, and is sent to both at once.
    TwoSortedSets(Arc<[SortedSet; 2]>),
    Gate(Gate),
}

#[derive(Clone)]
pub struct SortedSet {
    connection: MultiplexedConnection,
    script: String,
    name: &'static str,
    policy: Policy,
}

impl Engine {
    /// The sorted set, then ringlimit.
    pub async fn both(server: &Server, policy: &Policy) -> [Self; 2] {
        let sorted_set = SortedSet::new(server, "api", policy.clone()).await;
        [
            Self::SortedSet(sorted_set.into()),
            Self::Ringlimit(limiter(server, policy).await),
        ]
    }

    /// A sorted set for each limit, then a gate with one resource that has both.
    pub async fn with_two_windows(server: &Server, limits: [&str; 2]) -> [Self; 2] {
        let policy = |limit| Policy::parse("sliding-window-log", limit).unwrap();
        let short = SortedSet::new(server, "short", policy(limits[0])).await;
        let long = SortedSet {
            name: "long",
            policy: policy(limits[1]),
            ..short.clone()
        };
        let file =
            format!("[resources.api]\nby_authenticated_header = 'user'\nlimits = {limits:?}");
        let config = Config::parse(&file, &Registry::new()).unwrap();
        let gate = Gate::builder().config(config).redis(store(server).await);
        [
            Self::TwoSortedSets([short, long].into()),
            Self::Gate(gate.build().unwrap()),
        ]
    }

    /// Whether the request passes. `serial` tells it from the key's other requests.
    pub async fn allows(&self, key: &str, serial: usize) -> bool {
        match self {
            Self::Ringlimit(limiter) => {
                let decision = limiter.check(key).await;
                assert!(!decision.is_degraded());
                decision.is_allowed()
            }
            Self::SortedSet(set) => set.allows(key, serial).await,
            Self::TwoSortedSets(sets) => {
                tokio::join!(sets[0].allows(key, serial), sets[1].allows(key, serial))
                    == (true, true)
            }
            Self::Gate(gate) => {
                let (mut head, ()) = http::Request::builder()
                    .header("user", key)
                    .body(())
                    .unwrap()
                    .into_parts();
                gate.admit(&mut head, Some(Ipv4Addr::LOCALHOST.into()))
                    .await
                    .is_ok()
            }
        }
    }
}

impl SortedSet {
    async fn new(server: &Server, name: &'static str, policy: Policy) -> Self {
        let address = (server.url().into_connection_info().unwrap())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(TIMEOUT))
            .set_pipeline_buffer_size(1_024);
        let client = redis::Client::open(address).unwrap();
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        Self {
            connection: connection.await.unwrap(),
            script: server.query(&["SCRIPT", "LOAD", include_str!("sorted_set.lua")]),
            name,
            policy,
        }
    }

    async fn allows(&self, key: &str, serial: usize) -> bool {
        // The member is as long as a fleet needs for it to be unique: 64 bits in hex.
        let (passed, _, _): (u8, u32, u64) = redis::cmd("EVALSHA")
            .arg((&self.script, 1, format!("ratelimit:{}:{key}", self.name)))
            .arg((self.policy.limit(), self.policy.window_millis()))
            .arg(format!("f{serial:015x}"))
            .query_async(&mut self.connection.clone())
            .await
            .unwrap();
        passed == 1
    }
}

pub async fn limiter(server: &Server, policy: &Policy) -> RedisLimiter {
    store(server).await.limiter("api", policy.clone()).unwrap()
}

/// The default settings, but for a timeout that a loaded machine cannot reach.
async fn store(server: &Server) -> RedisStore {
    let store = RedisStore::builder(&server.url()).timeout(TIMEOUT);
    store.connect().await.unwrap()
}
