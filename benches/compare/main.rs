//! ringlimit beside its peers. Needs Linux with glibc, for malloc's figures.
//!
//! `cargo bench --bench compare` prints every table as Markdown. Names after `--` choose sections,
//! for example `-- matrix memory`. Other words choose the matrix's workloads, for example
//! `-- matrix 10k UUID`. With `-- --chart`, a run of the whole matrix redraws `docs/speed.svg`.

mod cell;
mod chart;
mod cold;
mod contenders;
mod filling;
mod growth;
mod interfaces;
mod keys;
mod matrix;
mod memory;
mod operations;
mod quotas;
mod ratios;
mod system;
mod table;
mod timing;

use std::time::Instant;

fn main() {
    let arguments = std::env::args().skip(1).filter(|arg| !arg.starts_with('-'));
    let names = [
        "matrix",
        "filling",
        "cold",
        "growth",
        "interfaces",
        "operations",
        "quotas",
        "memory",
    ];
    let (chosen, words): (Vec<_>, Vec<_>) =
        arguments.partition(|arg| names.contains(&arg.as_str()));
    let sections: [&dyn Fn(); 8] = [
        &|| matrix::report(&words, std::env::args().any(|arg| arg == "--chart")),
        &filling::report,
        &cold::report,
        &growth::report,
        &interfaces::report,
        &operations::report,
        &quotas::report,
        &memory::report,
    ];
    let start = Instant::now();
    for (name, report) in names.into_iter().zip(sections) {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            report();
        }
    }
    println!(
        "\n{} cores, {:.0} s.",
        system::cores(),
        start.elapsed().as_secs_f64()
    );
}
