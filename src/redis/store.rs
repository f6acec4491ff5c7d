//! A connection that many limiters share, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{ClientTlsConfig, TlsCertificates};

use super::denials::Denials;
use super::error::Error;
use super::link::{Dialer, Link};

const MAX_TIMEOUT: Duration = Duration::from_secs(3_600);

/// What a request gets when the server does not answer in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenDown {
    /// This process enforces its share of the policy, starting from the usage that it has seen.
    /// See [`Builder::replicas`].
    #[default]
    Share,
    /// It passes, unless its cost never fits.
    Allow,
    /// It is denied with [`Denial::Unavailable`](crate::Denial::Unavailable).
    Deny,
}

/// A connection to a Redis or Valkey server or Cluster, from which limiters are made.
///
/// Clones and limiters share the connection, which closes with the last of them.
#[derive(Clone)]
pub struct RedisStore {
    pub(super) store: Arc<Store>,
    pub(super) when_down: WhenDown,
}

pub(super) struct Store {
    pub(super) link: Link,
    pub(super) denials: Denials,
    pub(super) prefix: String,
    pub(super) replicas: u32,
    pub(super) max_keys: usize,
}

impl RedisStore {
    /// Connects with the default settings of [`builder`](Self::builder).
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts a connection to `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for
    /// TLS. For a Cluster, name any of its nodes.
    pub fn builder(url: &str) -> Builder {
        Builder {
            urls: vec![url.to_owned()],
            certificates: TlsCertificates {
                client_tls: None,
                root_cert: None,
            },
            prefix: "ringlimit".to_owned(),
            timeout: Duration::from_millis(100),
            replicas: 1,
            max_keys: crate::limiter::Builder::DEFAULT_MAX_KEYS,
            denial_cache: 65_536,
        }
    }

    /// A handle to the same connection, whose new limiters meet an outage in another way.
    #[must_use]
    pub fn when_down(&self, when_down: WhenDown) -> Self {
        let store = Arc::clone(&self.store);
        Self { store, when_down }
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
    urls: Vec<String>,
    certificates: TlsCertificates,
    prefix: String,
    timeout: Duration,
    replicas: u32,
    max_keys: usize,
    denial_cache: usize,
}

impl Builder {
    /// Another node of the same Cluster, to ask when the first is down. Only its host and port
    /// are used.
    pub fn seed(mut self, url: &str) -> Self {
        self.urls.push(url.to_owned());
        self
    }

    /// What every key on the server starts with, `ringlimit` by default. It may hold no brace.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.prefix = prefix.to_owned();
        self
    }

    /// How long a call waits for the server: 1 ms to an hour, and 100 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many processes share the limits, 1 by default. During an outage each enforces the
    /// limit and the burst divided by this, rounded down but at least 1.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = replicas;
        self
    }

    /// The most keys whose usage each limiter follows in process against an outage.
    /// See [`crate::Builder::max_keys`], which has the same default.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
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
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// The certificate chain and private key, as PEM, for a server that asks for them.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client_tls = Some(ClientTlsConfig {
            client_cert: chain.into(),
            client_key: key.into(),
        });
        self
    }

    /// Connects now, so that a wrong address, password or certificate is an error.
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
        if self.prefix.contains(['{', '}']) {
            return Err(Error::setting("prefix", "a brace would set the hash tag"));
        }
        if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&self.timeout) {
            return Err(Error::setting("timeout", "it must be from 1 ms to an hour"));
        }
        if self.replicas == 0 {
            return Err(Error::setting("replicas", "there must be at least 1"));
        }
        if self.max_keys == 0 {
            return Err(crate::model::error::Error::ZeroMaxKeys.into());
        }
        let dialer = Dialer::new(&self.urls, self.certificates, self.timeout)?;
        let store = Arc::new(Store {
            link: Link::new(dialer),
            denials: Denials::new(self.denial_cache),
            prefix: self.prefix,
            replicas: self.replicas,
            max_keys: self.max_keys,
        });
        let when_down = WhenDown::default();
        Ok(RedisStore { store, when_down })
    }
}

/// Leaves out the URLs, which may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("replicas", &self.replicas)
            .finish_non_exhaustive()
    }
}
