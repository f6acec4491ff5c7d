//! Timing contenders in turn, so that the machine's noise falls on all of them alike.

use std::fmt;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::contenders::Contender;
use crate::system;

pub const ROUNDS: usize = 5;

/// Each turn first warms the caches that the other contenders have used.
const WARM_UP: Duration = Duration::from_millis(8);
const TURN: Duration = Duration::from_millis(24);

/// Requests between two looks at the clock. A power of two.
const BATCH: usize = 512;

/// Turns that may be thrown away while a window that has just renewed is spent again.
const MAX_RETRIES: usize = 1_000;

/// Keys that are filled together, so that they stay in the cache from one request to the next.
const FILL_BLOCK: usize = 16_384;

/// How requests are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    /// In a tight loop on each thread, where the processor overlaps one call with the next.
    Threads(usize),
    /// Each call ends before the next starts, as in a proxy that has other work between them.
    OneAtATime,
}

impl Calls {
    pub fn threads(self) -> usize {
        match self {
            Self::Threads(threads) => threads,
            Self::OneAtATime => 1,
        }
    }

    fn run<K>(self, contender: &Contender<'_, K>, requests: &[K]) -> usize {
        match self {
            Self::Threads(_) => contender(requests),
            Self::OneAtATime => {
                let alone = |request| {
                    system::serialize();
                    contender(request)
                };
                requests.chunks(1).map(alone).sum()
            }
        }
    }
}

/// What a cell's name says of its requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mostly {
    Allowed,
    Denied,
}

impl Mostly {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Denied => "denied",
        }
    }

    pub fn holds(self, allowed: usize, requests: usize) -> bool {
        let share = allowed as f64 / requests as f64;
        match self {
            Self::Allowed => share >= 0.95,
            Self::Denied => share <= 0.05,
        }
    }

    pub fn assert(self, allowed: usize, requests: usize) {
        let name = self.name();
        assert!(
            self.holds(allowed, requests),
            "{allowed} of {requests} passed, not mostly {name}"
        );
    }
}

/// Nanoseconds, from several rounds.
#[derive(Clone, Copy)]
pub struct Figure {
    pub median: f64,
    /// Half the distance between the quartiles, as a share of the median.
    pub spread: f64,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} ns ±{:.0}%", self.median, 100.0 * self.spread)
    }
}

/// The figure of each of `count` measurements, which take turns.
pub fn figures(count: usize, rounds: usize, mut measure: impl FnMut(usize) -> f64) -> Vec<Figure> {
    let mut samples = vec![Vec::new(); count];
    for round in 0..rounds {
        for index in (0..count).map(|turn| (turn + round) % count) {
            samples[index].push(measure(index));
        }
    }
    let figure = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        let (median, quarter) = (samples[(rounds - 1) / 2], rounds / 4);
        let spread = (samples[rounds - 1 - quarter] - samples[quarter]) / 2.0 / median;
        Figure { median, spread }
    };
    samples.into_iter().map(figure).collect()
}

/// As [`figures`], for the medians alone.
pub fn alternate(count: usize, rounds: usize, measure: impl FnMut(usize) -> f64) -> Vec<f64> {
    let figures = figures(count, rounds, measure);
    figures.iter().map(|figure| figure.median).collect()
}

pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let index = ((samples.len() - 1) as f64 * share) as usize;
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}

/// Each contender's nanoseconds a decision: wall time over the decisions of all threads.
pub fn race<'c, K: Sync + 'c>(
    contenders: impl IntoIterator<Item = &'c Contender<'c, K>>,
    requests: &[K],
    calls: Calls,
    mostly: Mostly,
) -> Vec<f64> {
    let contenders: Vec<_> = contenders.into_iter().collect();
    let mut rng = fastrand::Rng::with_seed(2);
    alternate(contenders.len(), ROUNDS, |index| {
        turn(contenders[index], requests, calls, mostly, &mut rng)
    })
}

/// One turn of one contender in which most requests had the outcome that is named.
pub fn turn<K: Sync>(
    contender: &Contender<'_, K>,
    requests: &[K],
    calls: Calls,
    mostly: Mostly,
    rng: &mut fastrand::Rng,
) -> f64 {
    let turns = std::iter::repeat_with(|| any_turn(contender, requests, calls, rng));
    let turn = turns
        .take(MAX_RETRIES)
        .find(|&(_, allowed, count)| mostly.holds(allowed, count));
    let (time, _, count) = turn.unwrap_or_else(|| panic!("no turn was mostly {}", mostly.name()));
    time.as_nanos() as f64 / count as f64
}

/// The time, the requests that passed and all requests. Each thread starts at a place of its own.
fn any_turn<K: Sync>(
    contender: &Contender<'_, K>,
    requests: &[K],
    calls: Calls,
    rng: &mut fastrand::Rng,
) -> (Duration, usize, usize) {
    let threads = calls.threads();
    let barrier = Barrier::new(threads);
    let work = |first_batch: usize| {
        let mut batches = requests.chunks(BATCH).cycle().skip(first_batch);
        let mut run_for = |length| {
            let (start, mut allowed, mut count) = (Instant::now(), 0, 0);
            for batch in batches.by_ref().take_while(|_| start.elapsed() < length) {
                allowed += calls.run(contender, batch);
                count += batch.len();
            }
            (start, Instant::now(), allowed, count)
        };
        barrier.wait();
        run_for(WARM_UP);
        run_for(TURN)
    };
    let results: Vec<_> = thread::scope(|scope| {
        let starts = (0..threads).map(|_| rng.usize(..requests.len().div_ceil(BATCH)));
        let workers: Vec<_> = starts
            .map(|start| scope.spawn(move || work(start)))
            .collect();
        workers
            .into_iter()
            .map(|worker| worker.join().expect("a worker panicked"))
            .collect()
    });
    let (start, end, allowed, count) = (results.into_iter())
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2, a.3 + b.3))
        .expect("there is a thread");
    (end - start, allowed, count)
}

/// The nanoseconds of each call on its own, with one reading of the precise clock included.
pub fn each_call<K>(contender: &Contender<'_, K>, requests: &[K]) -> Vec<f64> {
    let mut nanos = vec![f64::NAN; requests.len()];
    let mut last = Instant::now();
    for (request, nanos) in requests.chunks(1).zip(&mut nanos) {
        contender(request);
        let now = Instant::now();
        *nanos = (now - last).as_nanos() as f64;
        last = now;
    }
    nanos
}

/// The nanoseconds that `work` takes.
pub fn once(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

/// Makes each of `keys` keys known, with `times` requests.
pub fn fill<K>(contender: &Contender<'_, K>, keys: &[K], times: u32) -> usize {
    let repeated = |block| (0..times).map(|_| contender(block)).sum::<usize>();
    keys.chunks(FILL_BLOCK).map(repeated).sum()
}
