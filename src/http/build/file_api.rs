//! The methods of a gate and its builder that work with a config file.

use std::path::Path;
use std::sync::Arc;

use super::builder::GateBuilder;
use crate::Registry;
use crate::backend::Backend;
use crate::config::{Config, ConfigError};
use crate::http::compile::file::File;
use crate::http::gate::Gate;
use crate::http::gate::RuleSource;

impl GateBuilder {
    /// Takes rules from a [config file](crate::config), beside any limits given in code.
    /// [`Gate::reload`](crate::http::Gate::reload) reads it again.
    ///
    /// The file's trusted proxies and origins add to those given here, and its other settings
    /// replace these.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        (self.file.path, self.file.config) = (Some(path.as_ref().to_owned()), None);
        self
    }

    /// As [`file`](Self::file), for one that has been read. [`Gate::apply`](crate::http::Gate::apply)
    /// takes the next.
    pub fn config(mut self, config: Config) -> Self {
        (self.file.path, self.file.config) = (None, Some(config));
        self
    }

    /// Keeps the file's limiters in a registry of yours, for its statistics, snapshots, custom
    /// strategies or manual clock.
    pub fn registry(mut self, registry: Arc<Registry>) -> Self {
        self.file.backend = Some(Backend::Local(registry));
        self
    }

    /// Keeps the file's usage on Redis, shared with every gate that has the same resource ids.
    #[cfg(feature = "redis")]
    pub fn redis(self, store: crate::redis::RedisStore) -> Self {
        self.redis_registry(Arc::new(crate::redis::RedisRegistry::new(store)))
    }

    /// As [`redis`](Self::redis), in a registry of yours.
    #[cfg(feature = "redis")]
    pub fn redis_registry(mut self, registry: Arc<crate::redis::RedisRegistry>) -> Self {
        self.file.backend = Some(Backend::Redis(registry));
        self
    }
}

impl Gate {
    /// A gate with the rules of a [config file](crate::config), in this process.
    /// [`GateBuilder::file`](crate::http::GateBuilder::file) has more options.
    ///
    /// ```no_run
    /// let gate = ringlimit::http::Gate::from_file("limits.toml")?;
    ///
    /// // On SIGHUP, on a timer or from a file watcher:
    /// if let Err(error) = gate.reload() {
    ///     eprintln!("keeping the old rules: {error}");
    /// }
    /// # Ok::<(), ringlimit::http::BuildError>(())
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, crate::http::BuildError> {
        Self::builder().file(path).build()
    }

    /// Reads the gate's file again and [applies](Self::apply) it. On an error nothing changes.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let file = self.file();
        let (file, path) = (file.zip(file.and_then(|file| file.path.as_deref())))
            .ok_or_else(|| ConfigError::new("this gate has no file to reload"))?;
        file.apply(|| Config::read_for_gate(path, &file.backend.strategies()))
    }

    /// Puts other rules into force in a gate that was built from a file or a [`Config`]. Usage and
    /// permits are kept, and no request waits. Each limit switches atomically.
    pub fn apply(&self, config: &Config) -> Result<(), ConfigError> {
        let file =
            (self.file()).ok_or_else(|| ConfigError::new("this gate was not built from a file"))?;
        file.apply(|| Ok(config.clone()))
    }

    fn file(&self) -> Option<&File> {
        match &self.0.rules {
            RuleSource::File(file) => Some(file),
            RuleSource::Fixed(_) => None,
        }
    }
}
