//! `ringlimit replay` beside a plain Python script, as whole processes on generated files.
//!
//! `cargo bench --features cli --bench replay [-- FILTER]` runs the cases whose names contain the
//! filter. It needs `python3`, GNU `time` and 1.5 GB in the temporary directory.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/replay/baseline.py");
const LIMIT: &str = "10";
const WINDOW_SECONDS: &str = "60";
const REQUESTS_PER_SECOND: u64 = 200;
const START_SECONDS: u64 = 1_773_446_400;

/// Each side gets at least one run, and more while they fit this time. The median counts.
const TIME_FOR_RUNS: Duration = Duration::from_secs(3);

struct Case {
    extension: &'static str,
    lines: u64,
    users: u64,
}

struct Run {
    time: Duration,
    peak_bytes: u64,
    output: String,
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let folder = tempfile::tempdir()?;
    let idle_bytes = run(&ringlimit(Path::new("-")))?.peak_bytes;
    println!(
        "ringlimit takes {:.1} MB with no input\n",
        idle_bytes as f64 / 1e6
    );
    println!(
        "case                  users seen  ringlimit     Python  speed-up  bytes a request (Python)"
    );
    for extension in ["csv", "log"] {
        for lines in [1_000_000, 10_000_000] {
            for users in [10_000, 100_000] {
                let case = Case {
                    extension,
                    lines,
                    users,
                };
                if filter
                    .as_ref()
                    .is_none_or(|filter| case.name().contains(filter))
                {
                    case.compare(folder.path())?;
                }
            }
        }
    }
    Ok(())
}

impl Case {
    fn name(&self) -> String {
        let (millions, thousands) = (self.lines / 1_000_000, self.users / 1_000);
        format!("{}/{millions}M/{thousands}k", self.extension)
    }

    fn compare(&self, folder: &Path) -> Result<()> {
        let path = folder.join("traffic").with_extension(self.extension);
        self.generate(&path)?;
        let mut python = Command::new("python3");
        python.args([BASELINE, LIMIT, WINDOW_SECONDS]).arg(&path);
        let (ours, theirs) = (median_run(&ringlimit(&path))?, median_run(&python)?);
        std::fs::remove_file(path)?;

        let summary: serde_json::Value = serde_json::from_str(&ours.output)?;
        let totals = &summary["limits"][0];
        let totals = format!("{} {}", totals["allowed"], totals["denied"]);
        assert_eq!(totals, theirs.output.trim(), "the two must decide alike");
        println!(
            "{:<20} {:>11} {:>8.3} s {:>8.3} s {:>8.1}x {:>16.1} ({:.0})",
            self.name(),
            summary["users"].to_string(),
            ours.time.as_secs_f64(),
            theirs.time.as_secs_f64(),
            theirs.time.div_duration_f64(ours.time),
            ours.peak_bytes as f64 / self.lines as f64,
            theirs.peak_bytes as f64 / self.lines as f64,
        );
        Ok(())
    }

    /// A few users are far busier than the rest, and one line in 100 is up to 5 s late.
    fn generate(&self, path: &Path) -> io::Result<()> {
        let mut random = fastrand::Rng::with_seed(7);
        let mut file = BufWriter::new(File::create(path)?);
        if self.extension == "csv" {
            writeln!(file, "user,timestamp")?;
        }
        for line in 0..self.lines {
            let user = (random.f64().powi(3) * self.users as f64) as u32;
            let delay = if random.u8(..100) == 0 {
                random.u64(1..=5)
            } else {
                0
            };
            let seconds = START_SECONDS + line / REQUESTS_PER_SECOND - delay;
            if self.extension == "csv" {
                writeln!(file, "user{user},{seconds}")?;
                continue;
            }
            let date = Timestamp::from_second(seconds as i64).map_err(io::Error::other)?;
            writeln!(
                file,
                r#"{} - - [{}] "GET /api/items/{} HTTP/1.1" 200 {} "-" "Mozilla/5.0 (X11; Linux x86_64)""#,
                Ipv4Addr::from_bits(10 << 24 | user),
                date.strftime("%d/%b/%Y:%H:%M:%S +0000"),
                random.u32(..100_000),
                random.u32(200..20_000),
            )?;
        }
        // So that writing back does not compete with the runs.
        file.into_inner()?.sync_all()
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
    while runs.is_empty() || start.elapsed() < TIME_FOR_RUNS {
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
