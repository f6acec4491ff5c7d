//! From a path to blocks of whole records.

pub mod blocks;
pub mod lines;
pub mod rows;
pub mod source;
pub mod values;
