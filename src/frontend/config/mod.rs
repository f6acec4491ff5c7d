//! Resources, limits and overrides from a TOML file.
//!
//! A [`Config`] is a file that has been checked in full, and a [`Reloader`] puts one into force.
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

mod backend;
mod error;
mod key;
mod reload;
mod syntax;
mod validate;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::error::ConfigError;
use self::key::OverrideKey;
pub use self::reload::Reloader;
use crate::{Key, KeyRef, Policy, Registry, WhenFull};

const MAX_MEBIBYTES: usize = 8;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

/// The contents of a valid file. Making one changes no limiter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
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
    }

    /// As [`read`](Self::read), for the text of a file.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, ConfigError> {
        Self::from_bytes(text.as_bytes(), registry)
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
        validate::resources(text, registry).map(|resources| Self { resources })
    }
}

/// One resource of a [`Config`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    id: String,
    policy: Policy,
    max_keys: Option<usize>,
    max_bytes: Option<usize>,
    when_full: Option<WhenFull>,
    /// `None` for an exemption.
    overrides: BTreeMap<OverrideKey, Option<Policy>>,
}

impl Resource {
    /// The id under which a registry lists it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The policy for keys with no override.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The key cap, if the file sets one.
    pub fn max_keys(&self) -> Option<usize> {
        self.max_keys
    }

    /// The byte budget, if the file sets one.
    pub fn max_bytes(&self) -> Option<usize> {
        self.max_bytes
    }

    /// Each key that is treated apart, with its own policy or `None` if it is exempt.
    pub fn overrides(&self) -> impl ExactSizeIterator<Item = (KeyRef<'_>, Option<&Policy>)> {
        (self.overrides.iter()).map(|(key, policy)| (key.as_key(), policy.as_ref()))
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
