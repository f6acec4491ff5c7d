//! The tables that compare the matrix's cells with their peers.

use crate::cell::{Cell, Entrant, GOVERNOR, SPREADS};
use crate::contenders::{Algorithm, Setup};
use crate::keys::Spread;
use crate::table::{self, Target};
use crate::timing::{Calls, Mostly};

pub fn print(cells: &[Cell], pingora_errors: &[(Spread, f64)]) {
    let is_latency = |cell: &&Cell| cell.calls == Calls::OneAtATime;
    let (latency, throughput): (Vec<_>, Vec<_>) = cells.iter().partition(is_latency);
    let (at_least, shipped) = (Target::AtLeast, Setup::AsShipped);
    let title = "Against the fastest exact peer, as shipped";
    against_peers(title, &throughput, shipped, [at_least(2.0), at_least(3.5)]);
    let title = "Like for like: peers with our hasher and clock";
    against_peers(
        title,
        &throughput,
        Setup::LikeForLike,
        [at_least(0.9), at_least(2.2)],
    );
    let title = "Latency: one call at a time, against the fastest exact peer";
    against_peers(title, &latency, shipped, [Target::None, at_least(2.0)]);
    against_governor(&throughput);
    beside_pingora(&throughput, pingora_errors);
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logs: Vec<f64> = values.into_iter().map(f64::ln).collect();
    (logs.iter().sum::<f64>() / logs.len() as f64).exp()
}

/// Our speed as a multiple of governor's.
pub fn over_governor(cell: &Cell, algorithm: Algorithm, setup: Setup) -> f64 {
    let governor = Entrant::Peer(GOVERNOR, Algorithm::TokenBucket, setup);
    cell.time(governor) / cell.ours(algorithm)
}

fn against_peers(title: &str, cells: &[&Cell], setup: Setup, [each, on_average]: [Target; 2]) {
    let names = Algorithm::ALL.map(Algorithm::name).join(" | ");
    table::begin(title, &format!("Keys | Policy | Threads | Floor | {names}"));
    let ratio = |cell: &Cell, algorithm| {
        cell.fastest_peer(algorithm, setup).1.median / cell.ours(algorithm)
    };
    let (mut met, mut worst) = (0, f64::INFINITY);
    for cell in cells {
        let columns = Algorithm::ALL.map(|algorithm| {
            let ours = cell.figure(Entrant::Ours(algorithm));
            let (peer, theirs) = cell.fastest_peer(algorithm, setup);
            let (ratio, floor) = (ratio(cell, algorithm), cell.time(Entrant::Floor));
            // Nothing can be much faster than the floor, whatever the peer takes.
            let target = match ours.median <= 1.15 * floor && ratio >= 1.2 {
                true => Target::None,
                false => each,
            };
            met += usize::from(target.is_met_by(ratio));
            worst = worst.min(ratio);
            format!("{}: {ours}, {peer} {theirs}", target.judge(ratio, "x"))
        });
        println!(
            "| {}, {} | {}, {} | {} | {} | {} |",
            cell.spread.name(),
            cell.key_type,
            cell.rate,
            cell.mostly.name(),
            cell.calls.threads(),
            cell.figure(Entrant::Floor),
            columns.join(" | ")
        );
    }
    let means = Algorithm::ALL.map(|a| geometric_mean(cells.iter().map(|cell| ratio(cell, a))));
    let columns = means.map(|mean| format!("{mean:.2}x")).join(" | ");
    println!("| Geometric mean | | | | {columns} |");
    println!(
        "\nOf all cells: {}. {met} of {} meet their target, and the worst is {worst:.2}x.",
        on_average.judge(geometric_mean(means), "x"),
        cells.len() * Algorithm::ALL.len(),
    );
}

fn against_governor(cells: &[&Cell]) {
    table::begin(
        "Against governor",
        "Keys | Our bucket | Like for like | Our log | Like for like | Our fixed window | Like for like",
    );
    let row = |name: String, cells: &[&Cell], targets: [Target; 3]| {
        let algorithms = [
            Algorithm::TokenBucket,
            Algorithm::SlidingLog,
            Algorithm::FixedWindow,
        ];
        let columns = algorithms
            .into_iter()
            .zip(targets)
            .map(|(algorithm, target)| {
                let mean = |setup| {
                    geometric_mean(
                        cells
                            .iter()
                            .map(|cell| over_governor(cell, algorithm, setup)),
                    )
                };
                format!(
                    "{} | {:.2}x",
                    target.judge(mean(Setup::AsShipped), "x"),
                    mean(Setup::LikeForLike)
                )
            });
        println!("| {name} | {} |", Vec::from_iter(columns).join(" | "));
    };
    for cells in cells.chunk_by(|one, other| one.spread == other.spread) {
        row(cells[0].spread.name(), cells, [Target::None; 3]);
    }
    let targets = [Target::AtLeast(2.4), Target::AtLeast(1.8), Target::None];
    row("Geometric mean".to_owned(), cells, targets);
}

fn beside_pingora(cells: &[&Cell], pingora_errors: &[(Spread, f64)]) {
    table::begin(
        "Beside pingora-limits, which is approximate",
        "Keys | A denial by our log | By pingora-limits | It denies wrongly",
    );
    for spread in SPREADS {
        let cells: Vec<_> = (cells.iter().copied())
            .filter(|cell| cell.spread == spread)
            .collect();
        let Some((_, wrong)) = pingora_errors.iter().find(|(of, _)| *of == spread) else {
            continue;
        };
        let denial = |entrant| {
            let is_wanted =
                |cell: &&&Cell| (cell.mostly, cell.calls) == (Mostly::Denied, Calls::Threads(1));
            geometric_mean(
                cells
                    .iter()
                    .filter(is_wanted)
                    .map(|cell| cell.time(entrant)),
            )
        };
        println!(
            "| {} | {:.0} ns | {:.0} ns | {:.1}% |",
            spread.name(),
            denial(Entrant::Ours(Algorithm::SlidingLog)),
            denial(Entrant::Pingora),
            100.0 * wrong,
        );
    }
}
