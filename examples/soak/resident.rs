//! The memory that this process holds, as Linux reports it.

use std::fs;

use crate::Outcome;

pub fn mebibytes() -> Outcome<f64> {
    let status = fs::read_to_string("/proc/self/status")
        .map_err(|error| format!("cannot read /proc/self/status: {error}"))?;
    let kibibytes = (status.lines())
        .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))
        .ok_or("/proc/self/status has no VmRSS")?;
    Ok(kibibytes.trim().parse::<f64>()? / 1_024.0)
}
