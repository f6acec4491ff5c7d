//! One workload of the matrix, and its results.

use ringlimit::Rate;

use crate::contenders::{Algorithm, Setup};
use crate::keys::Spread;
use crate::timing::{Calls, Figure, Mostly};

pub const GOVERNOR: &str = "governor";

pub const SPREADS: [Spread; 5] = [
    Spread::Uniform(1),
    Spread::Uniform(10_000),
    Spread::Uniform(200_000),
    Spread::Uniform(1_000_000),
    Spread::Zipf(1_000_000),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Entrant {
    Ours(Algorithm),
    Peer(&'static str, Algorithm, Setup),
    Pingora,
    Floor,
}

/// One workload, and each entrant's nanoseconds a decision on it.
pub struct Cell {
    pub spread: Spread,
    pub key_type: &'static str,
    pub rate: Rate,
    pub mostly: Mostly,
    pub calls: Calls,
    pub times: Vec<(Entrant, Figure)>,
}

impl Cell {
    pub fn time(&self, wanted: Entrant) -> f64 {
        self.figure(wanted).median
    }

    pub fn figure(&self, wanted: Entrant) -> Figure {
        let found = self.times.iter().find(|(entrant, _)| *entrant == wanted);
        found.expect("the entrant ran this cell").1
    }

    pub fn ours(&self, algorithm: Algorithm) -> f64 {
        self.time(Entrant::Ours(algorithm))
    }

    pub fn fastest_peer(&self, algorithm: Algorithm, setup: Setup) -> (&'static str, Figure) {
        let peers = self
            .times
            .iter()
            .filter_map(|&(entrant, time)| match entrant {
                Entrant::Peer(name, a, s) if (a, s) == (algorithm, setup) => Some((name, time)),
                _ => None,
            });
        peers
            .min_by(|a, b| a.1.median.total_cmp(&b.1.median))
            .expect("every algorithm has a peer")
    }
}
