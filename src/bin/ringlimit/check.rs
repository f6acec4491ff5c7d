//! `ringlimit check`: what a valid limits file would put into force.

use std::io::{self, Write};
use std::path::Path;

use ringlimit::config::Config;

use crate::printable::{counted, printable};

pub fn describe(path: &Path, config: &Config, out: &mut impl Write) -> io::Result<()> {
    let resources = config.resources();
    let name = printable(path.as_os_str().as_encoded_bytes());
    writeln!(
        out,
        "{name} is valid: {}",
        counted(resources.len() as u64, "resource")
    )?;
    for resource in resources {
        write!(out, "  {}", printable(resource.to_string().as_bytes()))?;
        for (cap, noun) in [(resource.max_keys(), "key"), (resource.max_bytes(), "byte")] {
            if let Some(cap) = cap {
                write!(out, ", at most {}", counted(cap as u64, noun))?;
            }
        }
        writeln!(out)?;
        for window in resource.shared_windows() {
            writeln!(out, "    {}", printable(window.as_bytes()))?;
        }
    }
    Ok(())
}
