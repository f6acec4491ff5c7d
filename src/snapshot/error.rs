//! What can go wrong with a snapshot.

use std::io;
use std::path::PathBuf;

/// Why a save or a restore failed. It has changed nothing.
#[derive(Debug, thiserror::Error)]
#[error("snapshot {path:?}: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What went wrong with it.
    pub cause: Cause,
}

/// See [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The file could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is some other kind of file.
    #[error("this is not a ringlimit snapshot")]
    NotASnapshot,
    /// Its format has this version, which only a later release reads.
    #[error("format version {0} needs a later release of ringlimit")]
    UnknownVersion(u32),
    /// It has been cut short or altered.
    #[error("the file is damaged: {0}")]
    Damaged(&'static str),
    /// It has a calendar window that this build or this system cannot follow.
    #[error(transparent)]
    Calendar(crate::Error),
    /// It has nothing for the limiter of this name.
    #[error("it has no limiter named {0:?}")]
    OtherLimiter(String),
}

impl Error {
    /// Whether there is no such file, as at a first start.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.cause, Cause::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}
