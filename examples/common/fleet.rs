//! A file's resources on Redis.

use std::sync::Arc;
use std::time::Duration;

use ringlimit::config::{Config, Reloader};
use ringlimit::http::Engine;
use ringlimit::redis::{RedisRegistry, RedisStore};

use super::{Options, Result};

pub struct Fleet {
    registry: Arc<RedisRegistry>,
    reloader: Reloader<RedisRegistry>,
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
        let registry = Arc::new(RedisRegistry::new(store));
        let reloader = Reloader::new(Arc::clone(&registry));
        Ok(Self { registry, reloader })
    }

    pub fn apply(&self, config: &Config) -> Result<Vec<Engine>> {
        self.reloader.try_apply(config)?;
        (config.resources().iter())
            .map(|resource| Ok(self.registry.resource(resource.id())?.into()))
            .collect()
    }
}
