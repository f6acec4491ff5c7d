//! Rounds of threads that mix every operation, with an audit after each round.

use std::num::NonZeroUsize;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringlimit::{Builder, Registry};

use crate::audit::Audit;
use crate::subject::{Clock, Subject};
use crate::weighted_window::WeightedWindow;
use crate::worker::Worker;
use crate::{Outcome, resident};

/// What each thread does between audits. It bounds the audit's memory.
const STEPS_PER_ROUND: usize = 10_000;

/// The peak of the last quarter may be this far above that of the second: a share, plus MiB.
const LEVEL: (f64, f64) = (1.1, 4.0);

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// More threads than cores get suspended in the middle of calls
    #[arg(long, default_value = "6")]
    threads: NonZeroUsize,
    /// Seeds the operations, though not how the threads interleave
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Do not require memory to stay level, as under a tool that holds on to freed blocks
    #[arg(long)]
    any_memory: bool,
}

pub fn run(options: &Options) -> Outcome {
    let registry = Registry::new();
    let subjects = subjects(&registry)?;
    let mut audits: Vec<Audit> = subjects.iter().map(|_| Audit::default()).collect();
    let (start, length) = (Instant::now(), Duration::from_secs(options.seconds));
    let (mut rng, mut steps, mut peaks) = (Rng::with_seed(options.seed), 0, [0.0_f64; 4]);

    let foci = (0..subjects.len()).cycle();
    for focus in foci.take_while(|_| start.elapsed() < length) {
        let quarter = (4.0 * start.elapsed().div_duration_f64(length)) as usize;
        thread::scope(|scope| {
            let threads: Vec<_> = (0..options.threads.get())
                .map(|_| Worker::new(&registry, &subjects, focus, rng.fork()))
                .map(|worker| scope.spawn(|| worker.run(STEPS_PER_ROUND)))
                .collect();
            for thread in threads {
                let admissions = thread.join().expect("no operation panics");
                (audits.iter_mut().zip(admissions)).for_each(|(audit, new)| audit.record(new));
            }
        });
        steps += options.threads.get() * STEPS_PER_ROUND;
        for (audit, subject) in audits.iter_mut().zip(&subjects) {
            let now = subject.audited_time(subject.clock.now());
            (audit.check(&subject.audited_policy()?, now))
                .map_err(|fault| format!("{}: {fault}", subject.id))?;
            if !subject.in_flight.is_empty() {
                return Err("a permit outlived its holder".into());
            }
        }
        let peak = &mut peaks[quarter.min(3)];
        *peak = peak.max(resident::mebibytes()?);
    }

    println!(
        "{steps} operations in {:.0?}, no window over its limit",
        start.elapsed()
    );
    for (audit, Subject { id, .. }) in audits.iter().zip(&subjects) {
        let (admissions, full) = (audit.admissions, audit.full_stretches);
        println!("{id:>52}: {admissions:>10} admissions, {full:>10} stretches exactly full");
    }
    println!("peak MiB resident in each quarter: {peaks:.1?}");
    if audits.iter().all(|audit| audit.full_stretches == 0) {
        return Err("no limit was ever reached, so the run shows nothing".into());
    }
    if !options.any_memory && peaks[3] > peaks[1] * LEVEL.0 + LEVEL.1 {
        return Err("memory did not stay level".into());
    }
    Ok(())
}

fn subjects(registry: &Registry) -> Outcome<Vec<Subject>> {
    registry.register_strategy("weighted-window", WeightedWindow)?;
    let given = || Clock::Given(0.into());
    let uncapped = Builder::DEFAULT_MAX_KEYS;
    let mut rows = vec![("weighted-window", "20/100ms", given(), uncapped)];
    for strategy in ["sliding-window-log", "fixed-window-counter", "token-bucket"] {
        rows.extend([
            (strategy, "3/20ms", given(), 200),
            (strategy, "150/700ms", given(), uncapped),
            (strategy, "8/40ms", Clock::live()?, uncapped),
        ]);
    }
    let mut subjects = Vec::new();
    for (strategy, limits, clock, max_keys) in rows {
        subjects.push(Subject::new(
            registry.strategy(strategy)?,
            limits,
            clock,
            max_keys,
        )?);
    }
    let in_steps_of = |minutes| Clock::in_steps_of(Duration::from_mins(minutes));
    subjects.extend([
        Subject::on_calendar(20, "day", "America/New_York", in_steps_of(10))?,
        Subject::on_calendar(100, "month", "Australia/Lord_Howe", in_steps_of(60))?,
    ]);
    subjects.iter().for_each(|subject| subject.add_to(registry));
    Ok(subjects)
}
