//! The settings of a gate that takes its rules from a config file.

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::error::BuildError;
use super::file::{File, Limiters};
use super::published::{InUse, Published};
use super::rule::{ChooseTier, Rule};
use super::rules::{Options, RuleSet};
use crate::Registry;
use crate::config::{Config, Reloader};

#[derive(Default)]
pub(super) struct FileSettings {
    pub(super) path: Option<PathBuf>,
    pub(super) config: Option<Config>,
    pub(super) limiters: Option<Box<dyn Limiters>>,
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
        let empty = RuleSet::new(Vec::new(), Options::default());
        let published = Published::Reloadable(ArcSwap::from_pointee(InUse(Arc::new(empty))));
        file.apply(|| Ok(config), &published)?;
        Ok(Some((file, published)))
    }
}
