//! Known keys: each strategy, spread of keys, outcome and number of threads.

use crate::chart;
use crate::contenders::{self as limiters, Algorithm, Contender, GENEROUS, STRICT, Setup};
use crate::keys::{self, Spread, Subject};
use crate::system;
use crate::table::{self, Target};
use crate::timing::{self, Mostly};

const GOVERNOR: &str = "governor";

/// Requests that each contender's percentiles are taken over.
const LATENCY_SAMPLES: usize = 500_000;

#[derive(Clone, Copy, PartialEq)]
enum Entrant {
    Ours(Algorithm),
    Peer(&'static str, Algorithm, Setup),
    Pingora,
}

/// One workload, and each entrant's nanoseconds a decision on it.
pub struct Cell {
    pub spread: Spread,
    pub mostly: Mostly,
    pub threads: usize,
    shape: &'static str,
    times: Vec<(Entrant, f64)>,
}

impl Cell {
    fn time(&self, wanted: Entrant) -> f64 {
        let found = self.times.iter().find(|(entrant, _)| *entrant == wanted);
        found.expect("every entrant runs every cell").1
    }

    pub fn ours(&self, algorithm: Algorithm) -> f64 {
        self.time(Entrant::Ours(algorithm))
    }

    pub fn fastest_peer(&self, algorithm: Algorithm, setup: Setup) -> (&'static str, f64) {
        let peers = self
            .times
            .iter()
            .filter_map(|&(entrant, time)| match entrant {
                Entrant::Peer(name, a, s) if (a, s) == (algorithm, setup) => Some((name, time)),
                _ => None,
            });
        peers
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("every algorithm has a peer")
    }

    fn label(&self) -> String {
        let (spread, mostly) = (self.spread.name(), self.mostly.name());
        format!("{spread}, {} | {mostly} | {}", self.shape, self.threads)
    }
}

#[derive(Default)]
struct Results {
    cells: Vec<Cell>,
    latency_rows: Vec<String>,
    pingora_errors: Vec<(Spread, f64)>,
}

pub fn report() {
    use Mostly::{Allowed, Denied};
    use Spread::{Uniform, Zipf};

    // Each shape of key is used once in cache and once out of it, allowed and denied.
    let mut results = Results::default();
    results.measure(Uniform(1), Allowed, "id", keys::short_id);
    results.measure(Uniform(1), Denied, "address", keys::address);
    results.measure(Uniform(10_000), Allowed, "integer", keys::integer);
    results.measure(Uniform(10_000), Denied, "UUID", keys::uuid);
    results.measure(Uniform(1_000_000), Allowed, "UUID", keys::uuid);
    results.measure(Uniform(1_000_000), Denied, "id", keys::short_id);
    results.measure(Zipf(1_000_000), Allowed, "address", keys::address);
    results.measure(Zipf(1_000_000), Denied, "integer", keys::integer);

    results.print_ratios(
        "Against the fastest exact peer, as shipped",
        Setup::AsShipped,
    );
    results.print_ratios(
        "Like for like: peers with our hasher and clock",
        Setup::LikeForLike,
    );
    results.print_others();
    chart::write(&results.cells);
}

impl Results {
    fn measure<K: Subject>(
        &mut self,
        spread: Spread,
        mostly: Mostly,
        shape: &'static str,
        key: fn(usize) -> K,
    ) {
        let (rate, fills) = match mostly {
            Mostly::Allowed => (GENEROUS, 1),
            Mostly::Denied => (STRICT, STRICT.limit),
        };
        let mut field: Vec<(Entrant, Contender<'_, K>)> =
            vec![(Entrant::Pingora, limiters::pingora(rate))];
        for algorithm in Algorithm::ALL {
            field.push((
                Entrant::Ours(algorithm),
                limiters::ours(algorithm.limiter(rate)),
            ));
        }
        for setup in [Setup::AsShipped, Setup::LikeForLike] {
            let peer = |name, algorithm| Entrant::Peer(name, algorithm, setup);
            field.push((
                peer(GOVERNOR, Algorithm::TokenBucket),
                limiters::governor(rate, setup),
            ));
            field.push((
                peer("deques", Algorithm::SlidingLog),
                limiters::deques(rate, setup),
            ));
            for algorithm in Algorithm::ALL {
                field.push((
                    peer("rate-net", algorithm),
                    limiters::rate_net(algorithm, rate, setup),
                ));
            }
        }

        let all_keys: Vec<K> = (0..spread.keys()).map(key).collect();
        for (entrant, contender) in &field {
            // Every one of these requests is within the limit.
            let wanted = all_keys.len() * fills as usize;
            let wrong = 1.0 - timing::fill(contender, &all_keys, fills) as f64 / wanted as f64;
            match entrant {
                Entrant::Pingora if mostly == Mostly::Denied => {
                    self.pingora_errors.push((spread, wrong))
                }
                _ => assert_eq!(wrong, 0.0, "a limiter denied a request within the limit"),
            }
        }

        let requests = spread.requests(key);
        for threads in [1, system::cores()] {
            let times = timing::race(field.iter().map(|(_, c)| c), &requests, threads, mostly);
            self.cells.push(Cell {
                spread,
                mostly,
                threads,
                shape,
                times: field
                    .iter()
                    .map(|(entrant, _)| *entrant)
                    .zip(times)
                    .collect(),
            });
        }
        if mostly == Mostly::Allowed && matches!(spread, Spread::Uniform(2..)) {
            let sample: Vec<K> = requests
                .iter()
                .cycle()
                .take(LATENCY_SAMPLES)
                .cloned()
                .collect();
            self.measure_latency(spread, &field, &sample);
        }
    }

    fn measure_latency<K>(
        &mut self,
        spread: Spread,
        field: &[(Entrant, Contender<'_, K>)],
        requests: &[K],
    ) {
        for (entrant, contender) in field {
            let name = match *entrant {
                Entrant::Ours(algorithm) => format!("ringlimit {}", algorithm.name()),
                Entrant::Peer(name, algorithm, Setup::AsShipped) => {
                    format!("{name} {}", algorithm.name())
                }
                _ => continue,
            };
            let mut calls = timing::each_call(contender, requests);
            let figures =
                [0.5, 0.99, 0.9999, 1.0].map(|q| table::time(timing::quantile(&mut calls, q)));
            (self.latency_rows).push(format!(
                "| {} | {name} | {} |",
                spread.name(),
                figures.join(" | ")
            ));
        }
    }

    fn print_ratios(&self, title: &str, setup: Setup) {
        let names = Algorithm::ALL.map(Algorithm::name).join(" | ");
        table::begin(title, &format!("Keys | Mostly | Threads | {names}"));
        let mut ratios = Vec::new();
        for cell in &self.cells {
            let is_hot_denial =
                (cell.spread.keys(), cell.mostly) == (1, Mostly::Denied) && cell.threads > 1;
            let least = if setup == Setup::AsShipped || is_hot_denial {
                2.0
            } else {
                1.0
            };
            let columns = Algorithm::ALL.map(|algorithm| {
                let (ours, (peer, theirs)) =
                    (cell.ours(algorithm), cell.fastest_peer(algorithm, setup));
                ratios.push(theirs / ours);
                let ratio = Target::AtLeast(least).judge(theirs / ours, "x");
                format!("{ratio}: {ours:.0} ns, {peer} {theirs:.0}")
            });
            println!("| {} | {} |", cell.label(), columns.join(" | "));
        }
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let target = if setup == Setup::AsShipped {
            Target::AtLeast(3.0)
        } else {
            Target::None
        };
        println!("\nGeometric mean: {}.", target.judge(mean, "x"));
    }

    fn print_others(&self) {
        table::begin(
            "Our exact log beside limiters that keep less",
            "Keys | Mostly | Threads | Our log | governor | Ratio | pingora-limits (approximate) | It denies wrongly",
        );
        for cell in &self.cells {
            let ours = cell.ours(Algorithm::SlidingLog);
            let governor = cell.time(Entrant::Peer(
                GOVERNOR,
                Algorithm::TokenBucket,
                Setup::AsShipped,
            ));
            let errors = self
                .pingora_errors
                .iter()
                .find(|(spread, _)| *spread == cell.spread);
            println!(
                "| {} | {ours:.0} ns | {governor:.0} ns | {} | {:.0} ns | {:.1}% |",
                cell.label(),
                Target::AtLeast(1.0).judge(governor / ours, "x"),
                cell.time(Entrant::Pingora),
                100.0 * errors.expect("every spread has a denied cell").1,
            );
        }

        table::begin_ratios("Denials on one key, from one thread to all cores");
        let is_hot_denial = |cell: &&Cell| (cell.spread.keys(), cell.mostly) == (1, Mostly::Denied);
        if let [one, all] = self.cells.iter().filter(is_hot_denial).collect::<Vec<_>>()[..] {
            for algorithm in Algorithm::ALL {
                let target = Target::AtLeast(0.9 * all.threads as f64);
                table::speedup(
                    algorithm.name(),
                    all.ours(algorithm),
                    ("1 thread", one.ours(algorithm)),
                    target,
                );
            }
        }

        table::begin(
            "Latency of single allowed calls",
            "Keys | Limiter | p50 | p99 | p99.99 | Worst",
        );
        println!("{}", self.latency_rows.join("\n"));
    }
}
