//! Why a file was refused.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::rules::check::Mistake;
use crate::rules::description::Line;

/// Why a file was refused, and where. Nothing has been changed.
///
/// It prints on one line, as `limits.toml: line 3: burst must be at least 1; ...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    path: Option<PathBuf>,
    line: Option<usize>,
    cause: String,
}

impl ConfigError {
    /// The line at fault, from 1. `None` if the file as a whole is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self {
            path: None,
            line: None,
            cause: cause.to_string(),
        }
    }

    pub(crate) fn on(self, Line(line): Line) -> Self {
        Self { line, ..self }
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        let path = Some(path.to_owned());
        Self { path, ..self }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write_inert(f, &path.to_string_lossy())?;
            f.write_str(": ")?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        write_inert(f, &self.cause)
    }
}

impl std::error::Error for ConfigError {}

impl From<Mistake> for ConfigError {
    fn from(Mistake { line, cause }: Mistake) -> Self {
        Self::new(cause).on(line)
    }
}

/// The parser quotes the file as it is, and that must not steer a terminal or split a log line.
fn write_inert(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    text.chars().try_for_each(|c| match c {
        '"' | '\'' | '\\' => write!(f, "{c}"),
        _ => write!(f, "{}", c.escape_debug()),
    })
}
