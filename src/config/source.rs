//! The text of a file, by which an error gets its line.

use std::fmt::Display;

use toml::Spanned;

use super::error::ConfigError;
use crate::rules::description::Line;

pub(super) type Checked<T> = Result<T, ConfigError>;

/// The offset of each line's end.
#[derive(Clone, Copy)]
pub(super) struct LineEnds<'a>(pub(super) &'a [usize]);

impl LineEnds<'_> {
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
        ConfigError::new(cause).on(self.line(offset))
    }

    pub(super) fn line(self, offset: usize) -> Line {
        Line(Some(1 + self.0.partition_point(|&end| end < offset)))
    }

    /// The line of a field, if it is there.
    pub(super) fn line_of<V>(self, field: &Option<Spanned<V>>) -> Option<Line> {
        Some(self.line(field.as_ref()?.span().start))
    }
}
