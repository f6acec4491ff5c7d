//! CSV, TSV and their kin.

mod header;
mod rows;

pub use self::header::Rows;
#[cfg(test)]
pub use self::rows::reader;
pub use self::rows::{Table, comma_beside};
