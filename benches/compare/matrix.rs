//! Known keys: each type of key at each size, on one thread, on all cores, and one call at a time.

use std::time::Duration;

use ringlimit::Rate;

use crate::cell::{Cell, Entrant, GOVERNOR, SPREADS};
use crate::contenders::{self as limiters, Algorithm, Contender, GENEROUS, STRICT, Setup};
use crate::keys::{self, Spread, Subject};
use crate::table::{self, Target};
use crate::timing::{self, Calls, Mostly};
use crate::{chart, ratios, system};

/// Requests that each contender's percentiles are taken over.
const PERCENTILE_SAMPLES: usize = 500_000;

#[derive(Default)]
struct Results {
    cells: Vec<Cell>,
    percentile_rows: Vec<String>,
    pingora_errors: Vec<(Spread, f64)>,
}

/// `only` keeps the workloads whose size and key type contain all of these words.
pub fn report(only: &[String], redraws_chart: bool) {
    let mut results = Results::default();
    for (row, spread) in SPREADS.into_iter().enumerate() {
        // Outcomes alternate, so that each size and each type of key has both.
        let outcome = |column: usize| [Mostly::Allowed, Mostly::Denied][(row + column) % 2];
        results.measure(only, spread, outcome(0), ("short id", keys::short_id));
        results.measure(only, spread, outcome(1), ("integer", keys::integer));
        results.measure(only, spread, outcome(2), ("UUID", keys::uuid));
        results.measure(only, spread, outcome(3), ("API key", keys::api_key));
        results.measure(only, spread, outcome(4), ("address", keys::address));
    }
    ratios::print(&results.cells, &results.pingora_errors);
    table::begin(
        "Percentiles of single allowed calls",
        "Keys | Limiter | p50 | p99 | p99.99 | Worst | Over governor's",
    );
    println!("{}", results.percentile_rows.join("\n"));
    if redraws_chart && only.is_empty() {
        chart::write(&results.cells);
    }
}

/// A policy that people run, wherever each key's share of the requests allows it.
fn rate_for(spread: Spread, mostly: Mostly) -> Rate {
    let per = |limit, seconds| Rate {
        limit,
        window: Duration::from_secs(seconds),
    };
    match (mostly, spread) {
        (Mostly::Allowed, Spread::Uniform(10_000)) => per(10_000, 1),
        (Mostly::Allowed, Spread::Uniform(200_000)) | (Mostly::Denied, Spread::Uniform(1)) => {
            per(100, 1)
        }
        (Mostly::Allowed, Spread::Uniform(1_000_000))
        | (Mostly::Denied, Spread::Uniform(10_000)) => per(100, 60),
        (Mostly::Allowed, _) => GENEROUS,
        (Mostly::Denied, _) => STRICT,
    }
}

fn field<K: Subject>(rate: Rate, keys: usize) -> Vec<(Entrant, Contender<'static, K>)> {
    let mut field = vec![(Entrant::Pingora, limiters::pingora(rate, keys))];
    for algorithm in Algorithm::ALL {
        let ours = limiters::ours(algorithm.limiter(rate));
        field.push((Entrant::Ours(algorithm), ours));
    }
    for setup in [Setup::AsShipped, Setup::LikeForLike] {
        let mut add = |name, algorithm, contender| {
            field.push((Entrant::Peer(name, algorithm, setup), contender));
        };
        add(
            GOVERNOR,
            Algorithm::TokenBucket,
            limiters::governor(rate, setup),
        );
        add(
            "deques",
            Algorithm::SlidingLog,
            limiters::deques(rate, setup),
        );
        for algorithm in Algorithm::ALL {
            add(
                "rate-net",
                algorithm,
                limiters::rate_net(algorithm, rate, setup),
            );
        }
    }
    field
}

impl Results {
    fn measure<K: Subject>(
        &mut self,
        only: &[String],
        spread: Spread,
        mostly: Mostly,
        (key_type, key): (&'static str, fn(usize) -> K),
    ) {
        let name = format!("{}, {key_type}", spread.name());
        if !only.iter().all(|word| name.contains(word)) {
            return;
        }
        let rate = rate_for(spread, mostly);
        // Two requests give a log its ring, so that it is timed in its steady state.
        let fills = if mostly == Mostly::Denied {
            rate.limit
        } else {
            2
        };
        let (field, requests) = (field(rate, spread.keys()), spread.requests(key));
        let floor = limiters::floor(spread.keys(), mostly == Mostly::Allowed);
        let indexes = spread.requests(|index| index);
        let all_keys: Vec<K> = (0..spread.keys()).map(key).collect();
        for (entrant, contender) in &field {
            // Every one of these requests is within the limit.
            let wanted = all_keys.len() * fills as usize;
            let wrong = 1.0 - timing::fill(contender, &all_keys, fills) as f64 / wanted as f64;
            match entrant {
                Entrant::Pingora if mostly == Mostly::Denied => {
                    self.pingora_errors.push((spread, wrong))
                }
                Entrant::Pingora => {}
                _ => assert_eq!(wrong, 0.0, "a limiter denied a request within the limit"),
            }
            if mostly == Mostly::Denied {
                // Every key has been denied before, as in a flood that has gone on for a while.
                contender(&all_keys);
            }
        }

        for calls in [
            Calls::Threads(1),
            Calls::Threads(system::cores()),
            Calls::OneAtATime,
        ] {
            let runs = |entrant: Entrant| match entrant {
                // Its estimates are too high, so it may deny what the others admit.
                Entrant::Pingora => mostly == Mostly::Denied && calls != Calls::OneAtATime,
                Entrant::Peer(.., Setup::LikeForLike) => calls != Calls::OneAtATime,
                _ => true,
            };
            let runners = Vec::from_iter(field.iter().filter(|(entrant, _)| runs(*entrant)));
            let rng = &mut fastrand::Rng::with_seed(2);
            let turn = |index: usize| match runners.get(index) {
                Some((_, contender)) => timing::turn(contender, &requests, calls, mostly, rng),
                None => timing::turn(&floor, &indexes, calls, mostly, rng),
            };
            let times = timing::figures(runners.len() + 1, timing::ROUNDS, turn);
            let entrants = runners.iter().map(|(entrant, _)| *entrant);
            self.cells.push(Cell {
                spread,
                key_type,
                rate,
                mostly,
                calls,
                times: entrants.chain([Entrant::Floor]).zip(times).collect(),
            });
        }
        if mostly == Mostly::Allowed && key_type == "integer" {
            let sample = requests.iter().cycle().take(PERCENTILE_SAMPLES);
            self.measure_percentiles(spread, &field, &sample.cloned().collect::<Vec<_>>());
        }
    }

    fn measure_percentiles<K>(
        &mut self,
        spread: Spread,
        field: &[(Entrant, Contender<'_, K>)],
        requests: &[K],
    ) {
        let named = field
            .iter()
            .filter_map(|(entrant, contender)| match *entrant {
                Entrant::Ours(algorithm) => Some(("ringlimit", algorithm, contender)),
                Entrant::Peer(name, algorithm, Setup::AsShipped) if name != "rate-net" => {
                    Some((name, algorithm, contender))
                }
                _ => None,
            });
        let named = Vec::from_iter(named);
        // The worst call of one round is mostly the machine's noise, so each column is a median.
        let mut rounds = vec![Vec::new(); named.len()];
        for _ in 0..timing::ROUNDS {
            for ((.., contender), rounds) in named.iter().zip(&mut rounds) {
                let mut calls = timing::each_call(contender, requests);
                rounds.push([0.5, 0.99, 0.9999, 1.0].map(|q| timing::quantile(&mut calls, q)));
            }
        }
        let median = |row: usize, column: usize| {
            timing::quantile(
                &mut Vec::from_iter(rounds[row].iter().map(|r| r[column])),
                0.5,
            )
        };
        let governor = named.iter().position(|(name, ..)| *name == GOVERNOR);
        let reference = median(governor.expect("it is in the field"), 3);
        for (row, &(name, algorithm, _)) in named.iter().enumerate() {
            let target = match name == "ringlimit" && spread.keys() == 1_000_000 {
                true => Target::AtMost(3.0),
                false => Target::None,
            };
            self.percentile_rows.push(format!(
                "| {} | {name} {} | {} | {} |",
                spread.name(),
                algorithm.name(),
                [0, 1, 2, 3]
                    .map(|column| table::time(median(row, column)))
                    .join(" | "),
                target.judge(median(row, 3) / reference, "x"),
            ));
        }
    }
}
