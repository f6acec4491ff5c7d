//! The `ringlimit` command.
//!
//! A replay flows one way: `input` reads files, `replay` decides their requests under `--limit` or
//! `rules` does under `--config`, and `report` prints the outcome.

mod args;
mod check;
mod input;
mod printable;
mod progress;
mod replay;
mod report;
mod rules;
#[cfg(all(feature = "serve", unix))]
mod serve;
mod traffic;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use ringlimit::Registry;
use ringlimit::config::{Config, ConfigError};
use ringlimit::http::replay::{Clients, Replay};

use crate::args::{Cli, Command, Output, ReplayArgs};
use crate::printable::tell;
use crate::progress::Progress;
use crate::replay::Detail;
use crate::report::{RulesSummary, Summary};
use crate::traffic::Traffic;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Policy(#[from] ringlimit::Error),
    #[error(transparent)]
    Input(#[from] input::InputError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Gate(#[from] ringlimit::http::BuildError),
    #[cfg(all(feature = "serve", unix))]
    #[error(transparent)]
    Serve(serve::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    let result = match command {
        Command::Replay(args) => match &args.config {
            Some(file) => run_rules(&args, file, &mut out),
            None => run_replay(&args, &mut out),
        },
        #[cfg(all(feature = "serve", unix))]
        Command::Serve(args) => serve::run(&args).map_err(Failure::Serve),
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

    let (clients, traffic) = (Clients::new(args.gate())?, Traffic::new());

    let (progress, mut reading) = (Progress::new(), replay::Reading { traffic, clients });
    let sources = input::read(&args.files, &args.input, &mut reading, &progress)?;
    let outcome = replay::run(&reading.traffic, &limits, detail, &progress);
    drop(progress);

    tell_notes(&sources);
    let summary = || Summary::new(&sources, &outcome, args.top);
    match args.output {
        Output::Summary => report::write_text(&summary(), out),
        Output::Json => report::write_json(&summary(), out),
        Output::Csv => report::write_users(&outcome, out),
        Output::Decisions => report::write_decisions(outcome.decisions(), out),
    }?;
    Ok(())
}

fn run_rules(args: &ReplayArgs, file: &Path, out: &mut impl Write) -> Result<(), Failure> {
    let replay = Replay::new(args.gate(), Config::read(file, &Registry::new())?)?;
    let (progress, mut reading) = (
        Progress::new(),
        rules::RulesReading::new(&replay, &args.fields),
    );
    let sources = input::read(&args.files, &args.input, &mut reading, &progress)?;
    let outcome = rules::decide(reading, &progress);
    drop(progress);

    tell_notes(&sources);
    let summary = |top| RulesSummary::new(&sources, &replay, &outcome, top);
    match args.output {
        Output::Summary => summary(Some(args.top)).write_text(out),
        Output::Json => report::write_json(&summary(Some(args.top)), out),
        Output::Csv => summary(None).write_users(out),
        Output::Decisions => report::write_decisions(outcome.allowed.chunks(1), out),
    }?;
    Ok(())
}

fn run_check(path: &Path, out: &mut impl Write) -> Result<(), Failure> {
    let config = Config::read(path, &Registry::new())?;
    config.check_for_gate()?;
    Ok(check::describe(path, &config, out)?)
}

fn tell_notes(sources: &[input::Source]) {
    (sources.iter().flat_map(input::Source::notes)).for_each(|note| tell("note", &note));
}
