//! The limiters that a gateway's options ask for.

use std::path::PathBuf;
use std::sync::Arc;

use ringlimit::config::{Config, Reloader};
use ringlimit::http::Engine;
use ringlimit::{Rate, Registry};

#[cfg(feature = "redis")]
use super::fleet::Fleet;
use super::{Options, Result};

pub struct Limits {
    limit: Option<Rate>,
    file: Option<PathBuf>,
    registry: Arc<Registry>,
    keeper: Keeper,
}

/// Where usage is kept.
enum Keeper {
    Process(Reloader),
    #[cfg(feature = "redis")]
    Redis(Fleet),
}

impl Limits {
    pub async fn new(options: &Options) -> Result<Self> {
        let registry = Arc::new(Registry::new());
        let keeper = match &options.redis {
            None => Keeper::Process(Reloader::new(Arc::clone(&registry))),
            #[cfg(feature = "redis")]
            Some(url) => Keeper::Redis(Fleet::connect(url, options).await?),
            #[cfg(not(feature = "redis"))]
            Some(_) => return Err("--redis needs a build with the feature `redis`".into()),
        };
        Ok(Self {
            limit: options.limit,
            file: options.config.clone(),
            registry,
            keeper,
        })
    }

    /// The limiters to enforce now. They keep their usage; on an error nothing changes.
    pub fn load(&mut self) -> Result<Vec<Engine>> {
        let config = self.read()?;
        match &mut self.keeper {
            Keeper::Process(reloader) => {
                reloader.apply(&config);
                (config.resources().iter())
                    .map(|resource| Ok(self.registry.resource(resource.id())?.into()))
                    .collect()
            }
            #[cfg(feature = "redis")]
            Keeper::Redis(fleet) => fleet.apply(&config),
        }
    }

    fn read(&self) -> Result<Config> {
        let config = match (&self.file, self.limit) {
            (Some(file), _) => Config::read(file, &self.registry)?,
            (None, limit) => {
                let limit = limit.ok_or("give --limit or --config")?;
                let text = "[resources.default]\nstrategy = 'sliding-window-log'";
                Config::parse(&format!("{text}\nlimits = '{limit}'"), &self.registry)?
            }
        };
        if config.resources().is_empty() {
            return Err("the file has no resources".into());
        }
        Ok(config)
    }
}
