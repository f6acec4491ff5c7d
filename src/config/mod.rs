//! Resources, limits and overrides from a TOML file.
//!
//! A [`Config`] is a file that has been checked in full, and a [`Reloader`] puts one into force
//! in a registry. A gate reads such a file itself: see `Gate::from_file`.
//!
//! ```
//! use ringlimit::Registry;
//! use ringlimit::config::{Config, Reloader};
//! use std::sync::Arc;
//!
//! let text = r#"
//!     [resources.search]
//!     strategy = "token-bucket"
//!     limits = "10/s"
//!     burst = 50
//!     overrides = [
//!         { key = "partner", limits = "200/s" },
//!         { ip = "192.0.2.7", exempt = true },
//!     ]
//! "#;
//! let registry = Arc::new(Registry::new());
//! let reloader = Reloader::new(Arc::clone(&registry));
//! reloader.apply(&Config::parse(text, &registry)?);
//! assert_eq!(registry.check("search", "partner")?.remaining(), 199);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod gate;
mod key_field;
mod overrides;
mod policies;
mod reload;
mod resource;
mod source;
mod syntax;
mod validate;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::error::ConfigError;
use self::gate::GateSettings;
pub use self::reload::Reloader;
pub use self::resource::Resource;
use crate::Registry;
use crate::backend::Backend;
use crate::rules::check;
use crate::rules::description::Description;

const MAX_MEBIBYTES: usize = 8;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

/// The contents of a valid file. Making one changes no limiter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) gate: GateSettings,
    gate_error: Option<ConfigError>,
    path: Origin,
    /// Sorted by id.
    resources: Vec<Resource>,
}

/// The file that a configuration was read from. All origins compare equal, so that configurations
/// compare by their contents alone.
#[derive(Clone, Debug, Default, Eq)]
struct Origin(Option<std::path::PathBuf>);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Config {
    /// Reads and checks a file of at most 8 MiB, in UTF-8 or in UTF-16 with a byte order mark.
    /// `registry` only supplies the names of custom strategies.
    pub fn read(path: impl AsRef<Path>, registry: &Registry) -> Result<Self, ConfigError> {
        Self::read_for_gate(path.as_ref(), registry)?.checked_alone()
    }

    /// As [`read`](Self::read), for the text of a file.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, ConfigError> {
        Self::from_bytes(text.as_bytes(), registry, |_| ())?.checked_alone()
    }

    /// Reads a file but does not check its resources against one another. The gate does that, because a
    /// limit given in code may guard one of the file's resources.
    pub(crate) fn read_for_gate(path: &Path, registry: &Registry) -> Result<Self, ConfigError> {
        Self::read_adapted(path, registry, |_| ())
    }

    /// `adapt` may change each rule before it is checked.
    pub(crate) fn read_adapted(
        path: &Path,
        registry: &Registry,
        adapt: fn(&mut Description),
    ) -> Result<Self, ConfigError> {
        let config = decode(path)
            .map_err(|error| ConfigError::new(format_args!("cannot read the file: {error}")))
            .and_then(|bytes| Self::from_bytes(&bytes, registry, adapt));
        Ok(Self {
            path: Origin(Some(path.to_owned())),
            ..config.map_err(|error| error.in_file(path))?
        })
    }

    fn checked_alone(self) -> Result<Self, ConfigError> {
        self.check_beside(&[], |_| true, |_| true).map(|()| self)
    }

    /// Whether a gate would run this file, given the closures that it names. It refuses an override
    /// whose `key` reads as a network, which would match no client. A registry takes such a key as text,
    /// since your own code may pass that text to `check`.
    pub fn check_for_gate(&self) -> Result<(), ConfigError> {
        self.gate_error
            .clone()
            .map_or(Ok(()), |error| Err(self.locate(error)))
    }

    /// Checks the resources against one another, against the rules given in code, and against the
    /// closures that code has named.
    pub(crate) fn check_beside(
        &self,
        in_code: &[&Description],
        has_key: impl Fn(&str) -> bool,
        has_cost: impl Fn(&str) -> bool,
    ) -> Result<(), ConfigError> {
        let rules = Vec::from_iter(
            self.resources
                .iter()
                .map(|resource| &*resource.rule)
                .chain(in_code.iter().copied()),
        );
        check::together(&rules, has_key, has_cost).map_err(|mistake| self.locate(mistake.into()))
    }

    /// Whether a backend can decide all its policies.
    pub(crate) fn check_for(&self, backend: &Backend) -> Result<(), ConfigError> {
        for Resource { rule, .. } in &self.resources {
            (rule
                .policies()
                .try_for_each(|policy| backend.accepts(policy)))
            .map_err(|cause| {
                self.locate(
                    ConfigError::new(format_args!("resource {:?}: {cause}", rule.name))
                        .on(rule.lines.rule),
                )
            })?;
        }
        Ok(())
    }

    /// Adds the file's path to an error, if it was read from one.
    pub(crate) fn locate(&self, error: ConfigError) -> ConfigError {
        self.path
            .0
            .iter()
            .fold(error, |error, path| error.in_file(path))
    }

    /// The resources, sorted by id.
    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// The resource with this id.
    pub fn resource(&self, id: &str) -> Option<&Resource> {
        let found = (self.resources).binary_search_by(|resource| resource.id().cmp(id));
        found.ok().map(|index| &self.resources[index])
    }

    fn from_bytes(
        bytes: &[u8],
        registry: &Registry,
        adapt: fn(&mut Description),
    ) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_BYTES {
            let cause = format_args!("the file is larger than {MAX_MEBIBYTES} MiB");
            return Err(ConfigError::new(cause));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line_ends = bytes[..error.valid_up_to()]
                .iter()
                .filter(|&&byte| byte == b'\n');
            let line = crate::rules::description::Line(Some(1 + line_ends.count()));
            ConfigError::new("the text is not UTF-8; save the file as UTF-8").on(line)
        })?;
        validate::config(text, registry, adapt)
    }
}

/// Stops one byte past the size limit, so that an endless file is refused too.
fn decode(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(File::open(path)?)
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
