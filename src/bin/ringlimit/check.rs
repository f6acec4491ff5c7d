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
        write!(
            out,
            "  {}: {}",
            printable(resource.id().as_bytes()),
            resource.policy()
        )?;
        let exemptions = resource
            .overrides()
            .filter(|(_, policy)| policy.is_none())
            .count();
        let overrides = resource.overrides().len() - exemptions;
        for (count, noun) in [(overrides, "override"), (exemptions, "exemption")] {
            if count != 0 {
                write!(out, ", {}", counted(count as u64, noun))?;
            }
        }
        if let Some(max_keys) = resource.max_keys() {
            write!(out, ", at most {}", counted(max_keys as u64, "key"))?;
        }
        if let Some(max_bytes) = resource.max_bytes() {
            write!(out, ", at most {}", counted(max_bytes as u64, "byte"))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
