//! The forms in which a replay is printed.

mod chart;
mod lists;
mod resources;
mod summary;
mod text;

use std::io::{self, Write};

pub use self::lists::{write_decisions, write_users};
pub use self::resources::RulesSummary;
pub use self::summary::Summary;
pub use self::text::write_text;
use crate::printable::is_printable;

pub fn write_json(summary: &impl serde::Serialize, out: &mut impl Write) -> io::Result<()> {
    // JSON lets a string hold some characters raw that a terminal would act on.
    for character in serde_json::to_string_pretty(summary)?.chars() {
        if character == '\n' || is_printable(character) {
            write!(out, "{character}")?;
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
        }
    }
    writeln!(out)
}
