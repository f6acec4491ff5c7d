//! Long runs and floods that look for over-admission and leaks. `scripts/soak` runs them all.

mod audit;
mod flood;
mod mix;
mod resident;
mod subject;
#[path = "../weighted_window.rs"]
#[expect(dead_code, reason = "its `main`")]
mod weighted_window;
mod worker;

use std::process::ExitCode;

use clap::Parser;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Mix every operation on several threads, and check that no window held too much
    Mix(mix::Options),
    /// Send a capped limiter ten times as many keys as it may hold
    Flood(flood::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Mix(options) => mix::run(&options),
        Command::Flood(options) => flood::run(&options),
    };
    if let Err(error) = outcome {
        eprintln!("soak failed: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
