//! The settings of a gate that takes its rules from a config file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::builder::GateBuilder;
use super::error::BuildError;
use super::file::{File, Limiters};
use super::published::{InUse, Published};
use super::rule::{ChooseTier, Rule};
use super::rules::{Options, Rules};
use crate::Registry;
use crate::config::{Config, Reloader};

#[derive(Default)]
pub(super) struct FileSettings {
    path: Option<PathBuf>,
    config: Option<Config>,
    limiters: Option<Box<dyn Limiters>>,
}

impl GateBuilder {
    /// Takes rules from a [config file](crate::config), beside any limits given in code.
    /// [`Gate::reload`](super::Gate::reload) reads it again.
    ///
    /// The file's trusted proxies and origins add to those given here, and its other settings
    /// replace these.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        (self.file.path, self.file.config) = (Some(path.as_ref().to_owned()), None);
        self
    }

    /// As [`file`](Self::file), for one that has been read. [`Gate::apply`](super::Gate::apply)
    /// takes the next.
    pub fn config(mut self, config: Config) -> Self {
        (self.file.path, self.file.config) = (None, Some(config));
        self
    }

    /// Keeps the file's limiters in a registry of yours, for its statistics, snapshots, custom
    /// strategies or manual clock.
    pub fn registry(mut self, registry: Arc<Registry>) -> Self {
        self.file.limiters = Some(Box::new(Reloader::new(registry)));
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
        self.file.limiters = Some(Box::new(Reloader::new(registry)));
        self
    }
}

impl FileSettings {
    /// The file in force beside the `rules` from code, or `None` if no file was given.
    pub(super) fn open(
        self,
        rules: &[Arc<Rule>],
        options: &Options,
        choose_tier: Option<ChooseTier>,
    ) -> Result<Option<(File, Published)>, BuildError> {
        let has_registry = self.limiters.is_some();
        let limiters =
            (self.limiters).unwrap_or_else(|| Box::new(Reloader::new(Arc::new(Registry::new()))));
        let config = match (self.config, &self.path) {
            (Some(config), _) => config,
            (None, Some(path)) => limiters.read(path)?,
            (None, None) if has_registry => {
                return Err(BuildError::InvalidRule(
                    "a registry or Redis is for the limits of a file, but none was given".into(),
                ));
            }
            (None, None) => return Ok(None),
        };
        let file = File {
            path: self.path,
            limiters,
            options: options.clone(),
            rules: rules.to_vec(),
            choose_tier,
            in_force: Default::default(),
        };
        let empty = Rules::new(Vec::new(), Options::default());
        let published = Published::Reloadable(ArcSwap::from_pointee(InUse(Arc::new(empty))));
        file.apply(|| Ok(config), &published)?;
        Ok(Some((file, published)))
    }
}
