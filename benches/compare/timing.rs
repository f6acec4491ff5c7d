//! Timing contenders in turn, so that the machine's noise falls on all of them alike.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::contenders::Contender;

const ROUNDS: usize = 7;

/// Each turn first warms the caches that the other contenders have used.
const WARM_UP: Duration = Duration::from_millis(8);
const TURN: Duration = Duration::from_millis(24);

/// Requests between two looks at the clock. A power of two.
const BATCH: usize = 512;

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

    pub fn assert(self, allowed: usize, requests: usize) {
        let share = allowed as f64 / requests as f64;
        let holds = match self {
            Self::Allowed => share >= 0.95,
            Self::Denied => share <= 0.05,
        };
        assert!(
            holds,
            "{share:.3} passed in a cell that is mostly {}",
            self.name()
        );
    }
}

/// The median of each of `count` measurements, which take turns.
pub fn alternate(count: usize, rounds: usize, mut measure: impl FnMut(usize) -> f64) -> Vec<f64> {
    let mut samples = vec![Vec::new(); count];
    for round in 0..rounds {
        for index in (0..count).map(|turn| (turn + round) % count) {
            samples[index].push(measure(index));
        }
    }
    samples
        .iter_mut()
        .map(|samples| quantile(samples, 0.5))
        .collect()
}

pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let index = ((samples.len() - 1) as f64 * share) as usize;
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}

/// Each contender's nanoseconds a decision: wall time over the decisions of all threads.
pub fn race<'c, K: Sync + 'c>(
    contenders: impl IntoIterator<Item = &'c Contender<'c, K>>,
    requests: &[K],
    threads: usize,
    mostly: Mostly,
) -> Vec<f64> {
    let contenders: Vec<_> = contenders.into_iter().collect();
    let mut rng = fastrand::Rng::with_seed(2);
    alternate(contenders.len(), ROUNDS, |index| {
        turn(contenders[index], requests, threads, mostly, &mut rng)
    })
}

/// One turn of one contender. Each thread starts at a place of its own in `requests`.
pub fn turn<K: Sync>(
    contender: &Contender<'_, K>,
    requests: &[K],
    threads: usize,
    mostly: Mostly,
    rng: &mut fastrand::Rng,
) -> f64 {
    let barrier = Barrier::new(threads);
    let work = |first_batch: usize| {
        let mut batches = requests.chunks(BATCH).cycle().skip(first_batch);
        let mut run_for = |length| {
            let (start, mut allowed, mut count) = (Instant::now(), 0, 0);
            for batch in batches.by_ref().take_while(|_| start.elapsed() < length) {
                allowed += contender(batch);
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
    mostly.assert(allowed, count);
    (end - start).as_nanos() as f64 / count as f64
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
    let repeated = |key| (0..times).map(|_| contender(key)).sum::<usize>();
    keys.chunks(1).map(repeated).sum()
}
