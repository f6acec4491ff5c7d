//! A connection that many limiters share, and its settings.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::denials::DenialCache;
use super::error::Error;
use super::limiter::RedisLimiter;
use super::link::{Certificates, Dialer, Link, Settings};
use super::shared::{RedisCore, StoreCore, WhenDown};
use super::unanswered::Unanswered;
use crate::model::policy::Policy;

const MAX_TIMEOUT: Duration = Duration::from_secs(3_600);

/// A connection to a Redis or Valkey server or Cluster, from which limiters are made.
///
/// Clones and limiters share the connection, which closes with the last of them.
#[derive(Clone)]
pub struct RedisStore {
    pub(super) store: Arc<StoreCore>,
    pub(super) when_down: WhenDown,
}

impl RedisStore {
    /// Connects with the default settings of [`builder`](Self::builder).
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts a connection to `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for
    /// TLS with feature `redis-tls`. For a Cluster, name any of its nodes. For Sentinel, write
    /// `redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]]/SERVICE[/DB]`.
    pub fn builder(url: &str) -> Builder {
        Builder {
            settings: Settings {
                urls: vec![url.to_owned()],
                certificates: Certificates::default(),
                sentinel_login: None,
                prefix: "ringlimit".to_owned(),
                timeout: Duration::from_millis(100),
            },
            replicas: 1,
            max_keys: crate::limiter::Builder::DEFAULT_MAX_KEYS,
            max_bytes: crate::limiter::Builder::DEFAULT_MAX_BYTES,
            denial_cache: 65_536,
        }
    }

    /// A handle to the same connection, whose new limiters follow `when_down` in an outage.
    #[must_use]
    pub fn when_down(&self, when_down: WhenDown) -> Self {
        Self {
            when_down,
            ..self.clone()
        }
    }

    /// A limiter for the resource `name`. Nothing is sent, and stored usage goes on counting.
    ///
    /// It is an error if the strategy is a custom one, or if the policy is a bucket that the
    /// server cannot count exactly.
    pub fn limiter(&self, name: &str, policy: Policy) -> Result<RedisLimiter, Error> {
        let shared = Arc::new(RedisCore::new(
            Arc::clone(&self.store),
            name,
            policy,
            self.when_down,
        )?);
        let mut list = self.list();
        // Prune the list only when it is about to grow, so that this takes constant time on
        // average.
        if list.len() == list.capacity() {
            list.retain(|limiter| limiter.strong_count() != 0);
        }
        list.push(Arc::downgrade(&shared));
        Ok(RedisLimiter { shared, at: None })
    }

    /// The store's limiters that still have a handle.
    #[cfg(feature = "metrics")]
    pub(crate) fn limiters(&self) -> Vec<RedisLimiter> {
        let handle = |shared| RedisLimiter { shared, at: None };
        self.list()
            .iter()
            .filter_map(Weak::upgrade)
            .map(handle)
            .collect()
    }

    fn list(&self) -> MutexGuard<'_, Vec<Weak<RedisCore>>> {
        self.store
            .limiters
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.store.prefix)
            .field("when_down", &self.when_down)
            .finish_non_exhaustive()
    }
}

/// Settings for a [`RedisStore`], from [`RedisStore::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    settings: Settings,
    replicas: u32,
    max_keys: usize,
    max_bytes: usize,
    denial_cache: usize,
}

impl Builder {
    /// Another node of the same Cluster, or another Sentinel, to ask when the first is down. Only
    /// its host and port are used.
    pub fn seed(mut self, url: &str) -> Self {
        self.settings.urls.push(url.to_owned());
        self
    }

    /// The login for Sentinels that ask for one. The URL's is for the servers that hold the data.
    /// An empty `user` is the default user.
    pub fn sentinel_login(mut self, user: &str, password: &str) -> Self {
        self.settings.sentinel_login = Some((user.to_owned(), password.to_owned()));
        self
    }

    /// What every key on the server starts with, `ringlimit` by default. It may hold no brace.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.settings.prefix = prefix.to_owned();
        self
    }

    /// How long a call waits for the server: 1 ms to an hour, and 100 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// The least number of processes to assume, 1 by default. Stores with the same prefix count one
    /// another on the server, so this matters only before a first count. During an outage each enforces
    /// the limit and the burst divided by the count, rounded down but at least 1.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = replicas;
        self
    }

    /// The most keys whose usage each limiter tracks in process, for use in an outage. See
    /// [`crate::Builder::max_keys`], which has the same default.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// The most memory that each limiter takes for the usage that it tracks in process, and for what it
    /// has yet to write back after an outage. See [`crate::Builder::max_bytes`], which has the same
    /// default.
    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// The most keys whose denials are answered in process, 65,536 by default. With 0, every
    /// request goes to the server.
    pub fn denial_cache(mut self, keys: usize) -> Self {
        self.denial_cache = keys;
        self
    }

    /// The certificates to trust for TLS, as PEM, in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.certificates.roots = Some(pem.into());
        self
    }

    /// The certificate chain and private key, as PEM, for a server that asks for them.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.settings.certificates.client = Some((chain.into(), key.into()));
        self
    }

    /// Connects now, and tries a write on every primary. So a wrong address, password, certificate or
    /// permission is an error, as is a read-only replica or a round trip over the timeout. If other
    /// stores use the server, it then waits about a quarter of a second, so that they learn of this
    /// store.
    ///
    /// The connection runs as a task of the current Tokio runtime, and recovers by itself.
    pub async fn connect(self) -> Result<RedisStore, Error> {
        let store = self.connect_lazy()?;
        store.store.link.connect().await?;
        Ok(store)
    }

    /// Checks the settings only. The first request connects, on its own runtime, so a process can
    /// start during an outage or before it has a runtime. Failures go to the `log` crate.
    pub fn connect_lazy(self) -> Result<RedisStore, Error> {
        if self.settings.prefix.contains(['{', '}']) {
            return Err(Error::setting("prefix", "a brace would set the hash tag"));
        }
        if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&self.settings.timeout) {
            return Err(Error::setting("timeout", "it must be from 1 ms to an hour"));
        }
        if self.replicas == 0 {
            return Err(Error::setting("replicas", "there must be at least 1"));
        }
        if self.max_keys == 0 {
            return Err(crate::model::error::Error::ZeroMaxKeys.into());
        }
        if self.max_bytes == 0 {
            return Err(crate::model::error::Error::ZeroMaxBytes.into());
        }
        let store = Arc::new(StoreCore {
            prefix: self.settings.prefix.clone(),
            link: Arc::new(Link::new(Dialer::new(self.settings)?, self.replicas)),
            denials: DenialCache::new(self.denial_cache),
            unanswered: Unanswered::new(),
            limiters: Mutex::default(),
            max_keys: self.max_keys,
            max_bytes: self.max_bytes,
        });
        Ok(RedisStore {
            store,
            when_down: WhenDown::default(),
        })
    }
}

/// Leaves out the URLs, which may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("prefix", &self.settings.prefix)
            .field("timeout", &self.settings.timeout)
            .field("replicas", &self.replicas)
            .finish_non_exhaustive()
    }
}
