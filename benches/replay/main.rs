//! `ringlimit replay` as a whole process on generated files: beside a plain Python script, in each
//! format, and under a file of rules.
//!
//! `cargo bench --features cli --bench replay [-- FILTER]` runs the cases whose names contain the
//! filter. It needs `python3`, GNU `time` and 5 GB in the temporary directory.

mod logs;

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::logs::Format;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/replay/baseline.py");
const LIMIT: &str = "10";
const WINDOW_SECONDS: &str = "60";
const SIZES: [u64; 2] = [1_000_000, 10_000_000];

/// Every generated request meets both resources.
const RULES: &str = r#"
[resources.site]
limits = ["100/1s"]

[resources.api]
paths = ["/api/{*rest}"]
limits = ["10/1m", "1000/1d"]
"#;

/// A command runs at least once, and again until this time is up. The median counts.
const TIME_FOR_RUNS: Duration = Duration::from_secs(3);

/// The same, while it has had fewer than three runs.
const TIME_FOR_THREE: Duration = Duration::from_secs(12);

struct Run {
    time: Duration,
    peak_bytes: u64,
    output: String,
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let is_wanted = |name: &str| filter.as_ref().is_none_or(|filter| name.contains(filter));
    let folder = tempfile::tempdir()?;
    let idle_bytes = run(&ringlimit(Path::new("-")))?.peak_bytes;
    println!(
        "ringlimit takes {:.1} MB with no input",
        idle_bytes as f64 / 1e6
    );
    beside_python(folder.path(), &is_wanted)?;
    formats(folder.path(), &is_wanted)?;
    rules(folder.path(), &is_wanted)
}

fn beside_python(folder: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    println!("\nTarget: 10x, and 32 bytes a request");
    println!(
        "case                    users seen  ringlimit     Python  speed-up  bytes a request (Python)"
    );
    for (format, extension) in [(Format::Csv, "csv"), (Format::Access, "log")] {
        for (lines, users) in SIZES
            .into_iter()
            .flat_map(|lines| [(lines, 10_000), (lines, 100_000)])
        {
            let name = format!(
                "python/{extension}/{}M/{}k",
                lines / 1_000_000,
                users / 1_000
            );
            if !is_wanted(&name) {
                continue;
            }
            let path = folder.join("traffic").with_extension(extension);
            format.generate(&path, lines, users)?;
            let mut python = Command::new("python3");
            python.args([BASELINE, LIMIT, WINDOW_SECONDS]).arg(&path);
            let (ours, theirs) = (median_run(&ringlimit(&path))?, median_run(&python)?);
            std::fs::remove_file(path)?;

            assert_eq!(
                ours.totals()?,
                theirs.output.trim(),
                "the two must decide alike"
            );
            println!(
                "{name:<22} {:>11} {:>8.3} s {:>8.3} s {:>8.1}x {:>16.1} ({:.0})",
                ours.summary()?["users"].to_string(),
                ours.time.as_secs_f64(),
                theirs.time.as_secs_f64(),
                theirs.time.div_duration_f64(ours.time),
                ours.peak_bytes as f64 / lines as f64,
                theirs.peak_bytes as f64 / lines as f64,
            );
        }
    }
    Ok(())
}

fn formats(folder: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    println!("\nTarget: half the bytes a second of an access log");
    println!("case                        time  MB a second  of an access log's  bytes a request");
    let path = folder.join("traffic");
    for lines in SIZES {
        let name = |format: Format| format!("formats/{}M/{}", lines / 1_000_000, format.name());
        let wanted = Vec::from_iter(
            Format::OTHERS
                .into_iter()
                .filter(|&format| is_wanted(&name(format))),
        );
        let mut access = None;
        for &format in wanted
            .first()
            .map(|_| &Format::Access)
            .into_iter()
            .chain(&wanted)
        {
            format.generate(&path, lines, 100_000)?;
            let run = median_run(&ringlimit(&path))?;
            let speed = path.metadata()?.len() as f64 / run.time.as_secs_f64();
            let (access_speed, totals) = access.get_or_insert((speed, run.totals()?));
            assert_eq!(
                run.totals()?,
                *totals,
                "{format:?} must decide as the access log does"
            );
            println!(
                "{:<22} {:>7.3} s {:>12.0} {:>18.2}x {:>16.1}",
                name(format),
                run.time.as_secs_f64(),
                speed / 1e6,
                speed / *access_speed,
                run.peak_bytes as f64 / lines as f64,
            );
        }
    }
    Ok(())
}

fn rules(folder: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    println!("\nTarget: 32 bytes for each resource that a request meets");
    println!("case                        time  bytes a request and resource");
    let (path, file) = (folder.join("traffic"), folder.join("limits.toml"));
    std::fs::write(&file, RULES)?;
    for (lines, users) in SIZES
        .into_iter()
        .flat_map(|lines| [(lines, 10_000), (lines, 100_000)])
    {
        let name = format!("rules/{}M/{}k", lines / 1_000_000, users / 1_000);
        if !is_wanted(&name) {
            continue;
        }
        Format::Access.generate(&path, lines, users)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringlimit"));
        command
            .args(["replay", "--output", "json", "--config"])
            .args([&file, &path]);
        let run = median_run(&command)?;
        for resource in run.summary()?["resources"]
            .as_array()
            .ok_or("no resources")?
        {
            assert_eq!(
                resource["requests"], lines,
                "each request must meet each resource"
            );
        }
        let bytes = run.peak_bytes as f64 / (2 * lines) as f64;
        println!("{name:<22} {:>7.3} s {bytes:>29.1}", run.time.as_secs_f64());
    }
    Ok(())
}

impl Run {
    fn summary(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.output)?)
    }

    /// The allowed and the denied count, as the Python script prints them.
    fn totals(&self) -> Result<String> {
        let totals = &self.summary()?["limits"][0];
        Ok(format!("{} {}", totals["allowed"], totals["denied"]))
    }
}

fn ringlimit(path: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlimit"));
    let limit = format!("{LIMIT}/{WINDOW_SECONDS}s");
    command
        .args(["replay", "--output", "json", "--limit", &limit])
        .arg(path);
    command
}

fn median_run(command: &Command) -> Result<Run> {
    let (start, mut runs) = (Instant::now(), Vec::new());
    let time = |runs: usize| {
        if runs < 3 {
            TIME_FOR_THREE
        } else {
            TIME_FOR_RUNS
        }
    };
    while runs.is_empty() || start.elapsed() < time(runs.len()) {
        runs.push(run(command)?);
    }
    runs.sort_by_key(|run| run.time);
    Ok(runs.swap_remove(runs.len() / 2))
}

fn run(command: &Command) -> Result<Run> {
    let mut timed = Command::new("time");
    timed
        .args(["-f", "%M"])
        .arg(command.get_program())
        .args(command.get_args());
    let start = Instant::now();
    let output = timed
        .output()
        .map_err(|error| format!("cannot run GNU time: {error}"))?;
    let time = start.elapsed();
    let errors = String::from_utf8(output.stderr)?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {errors}").into());
    }
    Ok(Run {
        time,
        peak_bytes: errors.lines().last().unwrap_or_default().parse::<u64>()? * 1_024,
        output: String::from_utf8(output.stdout)?,
    })
}
