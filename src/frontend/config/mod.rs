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

pub(crate) mod backend;
mod error;
mod gate;
mod key;
mod overrides;
mod policies;
mod reload;
pub(crate) mod resource;
mod source;
mod syntax;
mod validate;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::error::ConfigError;
use self::gate::GateSettings;
#[cfg(feature = "http")]
pub(crate) use self::key::OverrideKey;
pub use self::reload::Reloader;
pub use self::resource::Resource;
use crate::Registry;

const MAX_MEBIBYTES: usize = 8;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

/// The contents of a valid file. Making one changes no limiter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) gate: GateSettings,
    gate_error: Option<ConfigError>,
    /// Sorted by id.
    resources: Vec<Resource>,
}

impl Config {
    /// Reads and checks a file of at most 8 MiB, in UTF-8 or in UTF-16 with a byte order mark.
    /// `registry` only supplies the names of custom strategies.
    pub fn read(path: impl AsRef<Path>, registry: &Registry) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        decode(path)
            .map_err(|error| ConfigError::new(format_args!("cannot read the file: {error}")))
            .and_then(|bytes| Self::from_bytes(&bytes, registry))
            .map_err(|error| error.in_file(path))
            .map(|config| Self {
                gate_error: config.gate_error.map(|error| error.in_file(path)),
                ..config
            })
    }

    /// As [`read`](Self::read), for the text of a file.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, ConfigError> {
        Self::from_bytes(text.as_bytes(), registry)
    }

    /// Whether a gate would run this file. It refuses an override whose `key` reads as a network,
    /// which would match no client. A registry takes such a key as text, since your own code may
    /// pass that text to `check`.
    pub fn check_for_gate(&self) -> Result<(), ConfigError> {
        self.gate_error.clone().map_or(Ok(()), Err)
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

    fn from_bytes(bytes: &[u8], registry: &Registry) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_BYTES {
            let cause = format_args!("the file is larger than {MAX_MEBIBYTES} MiB");
            return Err(ConfigError::new(cause));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            ConfigError::new("the text is not UTF-8; save the file as UTF-8")
                .at(bytes, error.valid_up_to())
        })?;
        validate::config(text, registry)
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
