//! The text of a file, by which an error gets its line.

use std::fmt::Display;

use toml::Spanned;

use super::error::{ConfigError, line_of};

pub(super) type Checked<T> = Result<T, ConfigError>;

#[derive(Clone, Copy)]
pub(super) struct Source<'a>(pub(super) &'a str);

impl Source<'_> {
    /// Converts a value. An error names the value's line.
    pub(super) fn value<V, T, E: Display>(
        self,
        value: &Spanned<V>,
        convert: impl FnOnce(&V) -> Result<T, E>,
    ) -> Checked<T> {
        convert(value.get_ref()).map_err(|cause| self.fault(value.span().start, cause))
    }

    /// As [`value`](Self::value), for a field that may be absent.
    pub(super) fn field<V, T, E: Display>(
        self,
        field: &Option<Spanned<V>>,
        convert: impl FnOnce(&V) -> Result<T, E>,
    ) -> Checked<Option<T>> {
        (field.as_ref().map(|value| self.value(value, convert))).transpose()
    }

    pub(super) fn fault(self, offset: usize, cause: impl Display) -> ConfigError {
        ConfigError::new(cause).at(self.0.as_bytes(), offset)
    }

    pub(super) fn line_of(self, offset: usize) -> usize {
        line_of(self.0.as_bytes(), offset)
    }
}
