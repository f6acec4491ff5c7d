//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use ringlimit::{Error, Rate, StrategyKind};

use crate::input;
use crate::replay::Limits;

/// Try rate limits on your own traffic, and check limit files.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show whom a limit would have blocked
    #[command(after_help = "Examples:
  ringlimit replay --limit 3/10s access.log
  ringlimit replay --limit 60/1m --limit 300/1m access.log*
  ringlimit replay --limit 50000/1h --key api_key --cost tokens usage.jsonl")]
    Replay(Box<ReplayArgs>),

    /// Check a TOML file of limits, and list what it sets
    Check {
        /// The file
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Access logs, CSV, TSV or JSON, plain or gzipped, in any order [default: standard input]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// A limit for each user, such as 3/10s or 100/1m; repeat it to compare several
    #[arg(short, long, required = true, allow_hyphen_values = true)]
    limit: Vec<Rate>,

    /// sliding-window-log, fixed-window-counter or token-bucket
    #[arg(short, long, value_name = "NAME", default_value = "sliding-window-log")]
    strategy: StrategyKind,

    /// The size of a token bucket [default: the limit]
    #[arg(long, value_name = "TOKENS")]
    burst: Option<u32>,

    /// What to print
    #[arg(short, long, value_name = "FORM", default_value = "summary")]
    pub output: Output,

    /// How many of the most denied users to list
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    pub top: usize,

    #[command(flatten, next_help_heading = "Reading the input")]
    pub input: input::Options,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    /// Totals, the most denied users, a chart and the limits that would have sufficed
    Summary,
    /// The summary as JSON
    Json,
    /// A row for each user
    Csv,
    /// "allow" or "deny" for each request, in input order
    Decisions,
}

impl ReplayArgs {
    pub fn limits(&self) -> Result<Limits, Error> {
        Limits::new(&self.strategy, &self.limit, self.burst)
    }
}
