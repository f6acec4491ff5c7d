//! A file's resources on Redis.

use std::time::Duration;

use ringlimit::config::Config;
use ringlimit::http::Engine;
use ringlimit::redis::{RedisLimiter, RedisStore};

use super::{Options, Result};

pub struct Fleet {
    store: RedisStore,
    limiters: Vec<RedisLimiter>,
}

impl Fleet {
    pub async fn connect(url: &str, options: &Options) -> Result<Self> {
        #[cfg(feature = "redis-tls")]
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let store = RedisStore::builder(url)
            .replicas(options.replicas)
            .timeout(Duration::from_millis(options.redis_timeout_ms))
            .connect()
            .await?;
        let limiters = Vec::new();
        Ok(Self { store, limiters })
    }

    pub fn apply(&mut self, config: &Config) -> Result<Vec<Engine>> {
        let mut limiters = Vec::new();
        for resource in config.resources() {
            let id = resource.id();
            if resource.overrides().len() != 0
                || resource.max_keys().is_some()
                || resource.max_bytes().is_some()
            {
                return Err(format!(
                    "resource {id:?}: --redis takes no overrides, max_keys or max_bytes"
                )
                .into());
            }
            limiters.push(self.store.limiter(id, resource.policy().clone())?);
        }
        // All are valid. An old limiter is kept because it remembers usage against an outage.
        for new in &mut limiters {
            if let Some(old) = self.limiters.iter().find(|old| old.name() == new.name()) {
                old.update(new.policy())?;
                *new = old.clone();
            }
        }
        self.limiters = limiters;
        Ok(self.limiters.iter().cloned().map(Engine::from).collect())
    }
}
