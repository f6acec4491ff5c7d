//! Reading requests from the files that people have.
//!
//! Each step knows only those before it:
//!
//! 1. `bytes` turns a file into text, and cuts that into blocks of whole records.
//! 2. `wrapper` takes off what syslog or a container runtime has put around each line.
//! 3. `format` tells what the text is, and splits each record into fields.
//! 4. `fields` chooses which of those to use.
//!
//! All cores then read blocks through a `sink` into the replay's [`Destination`].

mod bytes;
mod fields;
mod format;
mod options;
mod problem;
mod reader;
mod sink;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;
mod wrapper;

pub use self::fields::{Chooser, ClientFields};
pub use self::options::Options;
pub use self::problem::{InputError, Problem, Reason, Role};
pub use self::reader::read;
pub use self::sink::{Chosen, Destination};
pub use self::summary::Source;
