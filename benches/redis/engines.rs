//! The two limiters under test, behind one call.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};
use ringlimit::Policy;
use ringlimit::redis::{RedisLimiter, RedisStore};

use crate::server::Server;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Engine {
    Ringlimit(RedisLimiter),
    /// Its callers share one connection, which pipelines their commands.
    SortedSet(Arc<SortedSet>),
}

pub struct SortedSet {
    connection: MultiplexedConnection,
    script: String,
    policy: Policy,
}

impl Engine {
    /// The sorted set, then ringlimit.
    pub async fn both(server: &Server, policy: &Policy) -> [Self; 2] {
        let address = (server.url().into_connection_info().unwrap())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(TIMEOUT))
            .set_pipeline_buffer_size(1_024);
        let client = redis::Client::open(address).unwrap();
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        let sorted_set = SortedSet {
            connection: connection.await.unwrap(),
            script: server.query(&["SCRIPT", "LOAD", include_str!("sorted_set.lua")]),
            policy: policy.clone(),
        };
        let limiter = limiter(server, policy).await;
        [Self::SortedSet(sorted_set.into()), Self::Ringlimit(limiter)]
    }

    /// Whether the request passes. `serial` tells it from the key's other requests.
    pub async fn allows(&self, key: &str, serial: usize) -> bool {
        match self {
            Self::Ringlimit(limiter) => {
                let decision = limiter.check(key).await;
                assert!(!decision.is_degraded());
                decision.is_allowed()
            }
            Self::SortedSet(set) => {
                // The member is as long as a fleet needs for it to be unique: 64 bits in hex.
                let (passed, _, _): (u8, u32, u64) = redis::cmd("EVALSHA")
                    .arg((&set.script, 1, format!("ratelimit:api:{key}")))
                    .arg((set.policy.limit(), set.policy.window_millis()))
                    .arg(format!("f{serial:015x}"))
                    .query_async(&mut set.connection.clone())
                    .await
                    .unwrap();
                passed == 1
            }
        }
    }
}

/// A limiter with the default settings, but for a timeout that a loaded machine cannot reach.
pub async fn limiter(server: &Server, policy: &Policy) -> RedisLimiter {
    let store = RedisStore::builder(&server.url()).timeout(TIMEOUT);
    let store = store.connect().await.unwrap();
    store.limiter("api", policy.clone()).unwrap()
}
