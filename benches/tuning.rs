//! Criterion benchmarks of single calls, beside governor and rate-net. They serve for tuning;
//! the published figures come from `benches/compare`.

#[expect(dead_code, reason = "the comparison uses the rest")]
#[path = "compare"]
mod compare {
    pub mod contenders;
    pub mod keys;
    pub mod system;
}

use compare::contenders::{self, Algorithm, GENEROUS, STRICT, Setup};
use compare::{keys, system};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const BATCH: usize = 1_024;

fn known_keys(criterion: &mut Criterion) {
    for spread in [1, 10_000, 1_000_000].map(keys::Spread::Uniform) {
        let requests = spread.requests(keys::short_id);
        for (outcome, rate, fills, passing) in [
            ("allowed", GENEROUS, 1, BATCH),
            ("denied", STRICT, STRICT.limit, 0),
        ] {
            let mut group = criterion.benchmark_group(format!("{}/{outcome}", spread.name()));
            group.throughput(Throughput::Elements(BATCH as u64));
            let mut bench =
                |name: String, make: &dyn Fn() -> contenders::Contender<'static, String>| {
                    // Made on first use, so that a filtered run fills only its own limiters.
                    let contender = std::cell::LazyCell::new(|| {
                        let contender = make();
                        for key in (0..spread.keys()).map(keys::short_id) {
                            contender(&vec![key; fills as usize]);
                        }
                        contender
                    });
                    let mut batches = requests.chunks(BATCH).cycle();
                    group.bench_function(name, |bencher| {
                        let contender = &*contender;
                        bencher.iter(|| assert_eq!(batches.next().map(contender), Some(passing)));
                    });
                };
            bench("governor".into(), &|| {
                contenders::governor(rate, Setup::AsShipped)
            });
            for algorithm in Algorithm::ALL {
                let name = algorithm.name();
                bench(format!("ringlimit {name}"), &|| {
                    contenders::ours(algorithm.limiter(rate))
                });
                bench(format!("rate-net {name}"), &|| {
                    contenders::rate_net(algorithm, rate, Setup::AsShipped)
                });
            }
        }
    }
}

criterion_group!(benches, known_keys);
criterion_main!(benches);
