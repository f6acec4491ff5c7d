//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use ringlimit::http::{Gate, GateBuilder};
use ringlimit::{Error, StrategyKind};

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
  ringlimit replay --limit 50000/1h --key api_key --cost tokens usage.jsonl
  ringlimit replay --config limits.toml access.log")]
    Replay(Box<ReplayArgs>),

    /// Check a TOML file of limits, and list what it sets
    Check {
        /// The file
        file: PathBuf,
    },

    /// Enforce a file of rules, as a reverse proxy or for a proxy or program that asks
    #[cfg(all(feature = "serve", unix))]
    #[command(after_help = "Examples:
  ringlimit serve limits.toml --upstream http://127.0.0.1:3000
  ringlimit serve limits.toml --for nginx --admin 127.0.0.1:9090")]
    Serve(Box<crate::serve::args::ServeArgs>),
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Servers' logs, CSV, TSV or JSON, plain or gzipped, in any order [default: standard input]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// A limit for each user, such as 3/10s or 100/1m; repeat it to compare several
    #[arg(
        short,
        long,
        required_unless_present = "config",
        allow_hyphen_values = true
    )]
    limit: Vec<String>,

    /// A file of rules, which are applied as a gate would, in place of --limit
    #[arg(long, value_name = "FILE", conflicts_with_all = ["limit", "strategy", "burst", "cost"])]
    pub config: Option<PathBuf>,

    /// Where the log has what a rule needs: method, path, host, status or a header's name
    #[arg(long = "field", value_name = "NAME=FIELD", value_parser = pair, conflicts_with = "limit")]
    pub fields: Vec<(String, String)>,

    /// A proxy whose forwarded list is believed; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    trusted_proxy: Vec<String>,

    /// How many leading bits of an IPv6 address name a client [default: 56]
    #[arg(long, value_name = "BITS", conflicts_with = "config")]
    ipv6_prefix: Option<u8>,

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
    /// What the flags say about finding clients.
    pub fn gate(&self) -> GateBuilder {
        let gate = self
            .trusted_proxy
            .iter()
            .fold(Gate::builder(), GateBuilder::trust_proxy);
        self.ipv6_prefix
            .into_iter()
            .fold(gate, GateBuilder::ipv6_prefix)
    }

    pub fn limits(&self) -> Result<Limits, Error> {
        Limits::new(&self.strategy, &self.limit, self.burst)
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, field) = text
        .split_once('=')
        .ok_or("write NAME=FIELD, such as x-api-key=12")?;
    Ok((name.to_owned(), field.to_owned()))
}
