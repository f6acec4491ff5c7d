//! What the text of one field, or its name, means.

pub mod address;
pub mod names;
pub mod number;
pub mod time;
