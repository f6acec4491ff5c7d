//! The `ringlimit` command.
//!
//! A replay flows one way: `input` reads files into `traffic`, `replay` decides it, and `report`
//! prints the outcome.

mod args;
mod check;
mod input;
mod printable;
mod progress;
mod replay;
mod report;
mod traffic;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use ringlimit::config::{Config, ConfigError};
use ringlimit::{RateLimiter, Registry};

use crate::args::{Cli, Command, Output, ReplayArgs};
use crate::printable::printable;
use crate::progress::Progress;
use crate::replay::Detail;
use crate::report::Summary;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Policy(#[from] ringlimit::Error),
    #[error(transparent)]
    Input(#[from] input::InputError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let result = match command {
        Command::Replay(args) => run_replay(&args, &mut out),
        Command::Check { file } => run_check(&file, &mut out),
    };
    match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            tell("error", &failure.to_string());
            ExitCode::FAILURE
        }
    }
}

fn run_replay(args: &ReplayArgs, out: &mut impl Write) -> Result<(), Failure> {
    let limits = args.limits()?;
    let detail = match args.output {
        Output::Decisions => Detail::EachRequest,
        _ => Detail::EachUser,
    };

    // A process's first decision registers with the kernel: free now, 10 ms once there are threads.
    RateLimiter::new(1, 1)?.allow(0, 0);

    let progress = Progress::new();
    let (traffic, sources) = input::read(&args.files, &args.input, &progress)?;
    let outcome = replay::run(&traffic, &limits, detail, &progress);
    drop(progress);

    for note in sources.iter().flat_map(input::Source::notes) {
        tell("note", &note);
    }
    let summary = || Summary::new(&sources, &outcome, args.top);
    match args.output {
        Output::Summary => report::write_text(&summary(), out),
        Output::Json => report::write_json(&summary(), out),
        Output::Csv => report::write_users(&outcome, out),
        Output::Decisions => report::write_decisions(&outcome, out),
    }?;
    Ok(())
}

fn run_check(path: &Path, out: &mut impl Write) -> Result<(), Failure> {
    let config = Config::read(path, &Registry::new())?;
    Ok(check::describe(path, &config, out)?)
}

/// Messages quote files, so they are escaped here, in one place.
fn tell(kind: &str, message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{kind}: {}", printable(message.as_bytes()));
}
