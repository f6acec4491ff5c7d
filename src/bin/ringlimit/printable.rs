//! Text from files, made safe to show.

use std::fmt::Write;
use std::io::Write as _;

/// Escapes whatever a terminal would act on or hide, and bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_printable(character) {
                text.push(character);
            } else {
                text.extend(character.escape_debug());
            }
        }
        for byte in chunk.invalid() {
            write!(text, "\\x{byte:02x}").expect("a string takes any text");
        }
    }
    text
}

/// As [`printable`], cut short to fit a line.
pub fn excerpt(bytes: &[u8]) -> String {
    const MAX_CHARACTERS: usize = 60;
    let mut text = printable(bytes);
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    text
}

pub fn is_printable(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    // `escape_debug` escapes accents and vowel signs at the start of a string, so test the
    // character after a letter.
    String::from_iter(['a', character]).escape_debug().count() == 2
}

/// A count with its thousands set apart.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// "1 line" or "1,024 lines".
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(count))
}

/// Messages quote files, so they are escaped here, in one place.
pub fn tell(kind: &str, message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(
        std::io::stderr(),
        "{kind}: {}",
        printable(message.as_bytes())
    );
}
