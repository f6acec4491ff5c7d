//! ringlimit beside its peers. Needs Linux with glibc, for the coarse clock and malloc's figures.
//!
//! `cargo bench --bench compare` prints every table as Markdown and redraws `docs/speed.svg`.
//! Names after `--` choose sections, for example `-- matrix memory`.

mod chart;
mod contenders;
mod growth;
mod interfaces;
mod keys;
mod matrix;
mod memory;
mod operations;
mod system;
mod table;
mod timing;

use std::process::ExitCode;
use std::time::Instant;

const SECTIONS: [(&str, fn()); 5] = [
    ("matrix", matrix::report),
    ("growth", growth::report),
    ("interfaces", interfaces::report),
    ("operations", operations::report),
    ("memory", memory::report),
];

fn main() -> ExitCode {
    let names = SECTIONS.map(|(name, _)| name);
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!(
            "unknown section {unknown:?}; the sections are {}",
            names.join(", ")
        );
        return ExitCode::FAILURE;
    }
    let start = Instant::now();
    for (name, report) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            report();
        }
    }
    println!(
        "\n{} cores, {:.0} s.",
        system::cores(),
        start.elapsed().as_secs_f64()
    );
    ExitCode::SUCCESS
}
