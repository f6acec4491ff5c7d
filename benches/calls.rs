//! Criterion groups: our three strategies beside governor and deques, on one thread and on all.
//!
//! ```sh
//! cargo bench --bench calls -- --save-baseline before
//! cargo bench --bench calls -- --baseline before
//! cargo bench --bench calls -- 'integer/1M uniform/allowed'
//! ```

#[expect(dead_code, reason = "the comparison uses the rest")]
#[path = "compare"]
mod compare {
    pub mod contenders;
    pub mod keys;
    pub mod system;
    pub mod timing;
}

use std::cell::LazyCell;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use compare::contenders::{self, Algorithm, Contender, GENEROUS, STRICT, Setup};
use compare::keys::{self, Spread, Subject};
use compare::system;
use compare::timing::{self, Mostly};
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use ringlimit::Rate;

const BATCH: usize = 1_024;

type Group<'a> = BenchmarkGroup<'a, criterion::measurement::WallTime>;
type Maker<K> = Box<dyn Fn() -> Contender<'static, K>>;

fn field<K: Subject>(rate: Rate) -> Vec<(String, Maker<K>)> {
    let mut field: Vec<(_, Maker<K>)> = vec![
        (
            "governor".into(),
            Box::new(move || contenders::governor(rate, Setup::AsShipped)),
        ),
        (
            "deques".into(),
            Box::new(move || contenders::deques(rate, Setup::AsShipped)),
        ),
    ];
    for algorithm in Algorithm::ALL {
        let make = move || contenders::ours(algorithm.limiter(rate));
        field.push((format!("ringlimit {}", algorithm.name()), Box::new(make)));
    }
    field
}

fn group(criterion: &mut Criterion, name: String, requests: usize) -> Group<'_> {
    let mut group = criterion.benchmark_group(name);
    (group.throughput(Throughput::Elements(requests as u64)))
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    group
}

/// The time in which each of so many threads decides `batches` batches.
fn on_threads<K: Sync>(
    contender: &Contender<'_, K>,
    requests: &[K],
    threads: usize,
    batches: usize,
    mostly: Mostly,
) -> Duration {
    let barrier = Barrier::new(threads);
    let work = || {
        let first = fastrand::usize(..requests.len() / BATCH);
        let own = requests.chunks(BATCH).cycle().skip(first).take(batches);
        barrier.wait();
        let start = Instant::now();
        mostly.assert(own.map(contender).sum(), batches * BATCH);
        start.elapsed()
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        let times = workers
            .into_iter()
            .map(|worker| worker.join().expect("a worker panicked"));
        times.max().unwrap_or_default()
    })
}

fn known_keys<K: Subject>(criterion: &mut Criterion, key_type: &str, key: fn(usize) -> K) {
    let mut thread_counts = vec![1, system::cores()];
    thread_counts.dedup();
    for spread in [1, 10_000, 1_000_000].map(Spread::Uniform) {
        // These are made on first use, so that a filtered run fills only its own limiters.
        let requests = LazyCell::new(|| spread.requests(key));
        for (mostly, rate, fills) in [
            (Mostly::Allowed, GENEROUS, 2),
            (Mostly::Denied, STRICT, STRICT.limit),
        ] {
            for &threads in &thread_counts {
                let name = format!(
                    "{key_type}/{}/{}/{threads} threads",
                    spread.name(),
                    mostly.name()
                );
                let mut group = group(criterion, name, BATCH * threads);
                for (name, make) in field(rate) {
                    let contender = LazyCell::new(|| {
                        let contender = make();
                        timing::fill(
                            &contender,
                            &Vec::from_iter((0..spread.keys()).map(key)),
                            fills,
                        );
                        contender
                    });
                    group.bench_function(name, |bencher| {
                        let (contender, requests) = (&*contender, &*requests);
                        bencher.iter_custom(|batches| {
                            on_threads(contender, requests, threads, batches as usize, mostly)
                        });
                    });
                }
            }
        }
    }
}

/// Each iteration starts with an empty limiter, so it includes new keys and growing logs.
fn filling(criterion: &mut Criterion) {
    let requests = Spread::Uniform(20_000).draw(200_000, keys::integer);
    let mut group = group(
        criterion,
        "integer/20k uniform/filling".into(),
        requests.len(),
    );
    group.measurement_time(Duration::from_secs(3));
    for (name, make) in field("100/1m".parse().expect("a valid rate")) {
        group.bench_function(name, |bencher| {
            let fill = |contender: &mut Contender<'_, u64>| {
                Mostly::Allowed.assert(contender(&requests), requests.len());
            };
            bencher.iter_batched_ref(&make, fill, criterion::BatchSize::PerIteration);
        });
    }
}

fn all(criterion: &mut Criterion) {
    known_keys(criterion, "integer", keys::integer);
    known_keys(criterion, "short id", keys::short_id);
    filling(criterion);
}

criterion_group!(benches, all);
criterion_main!(benches);
