//! Deciding the traffic under each limit, and counting what happened.

mod judge;
mod limits;
mod reading;
mod sufficient;
mod timeline;

use rayon::prelude::*;

use self::judge::Judge;
pub use self::limits::{Limits, Window, span_name};
pub use self::reading::Reading;
use self::sufficient::Question;
pub use self::sufficient::UNREACHABLE;
pub use self::timeline::Timeline;
use crate::progress::Progress;
use crate::traffic::{Partition, Traffic};

/// How much of the outcome to keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    EachUser,
    EachRequest,
}

pub struct Outcome<'a> {
    pub traffic: &'a Traffic,
    pub limits: &'a Limits,
    pub timeline: Timeline,
    partitions: Vec<PartOutcome>,
}

/// What happened to one user.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub key: &'a [u8],
    pub requests: u32,
    /// For each limit.
    pub denied: &'a [u32],
    /// For each window, the smallest limit that denies this user nothing.
    pub sufficient: &'a [u64],
}

pub fn run<'a>(
    traffic: &'a Traffic,
    limits: &'a Limits,
    detail: Detail,
    progress: &Progress,
) -> Outcome<'a> {
    progress.begin_deciding(traffic.requests());
    let timeline = Timeline::covering(traffic.span());
    let new_judges = || limits.policies.iter().map(Judge::new).collect::<Vec<_>>();
    let partitions = (traffic.partitions().par_iter())
        .map_init(new_judges, |judges, partition| {
            let outcome = PartOutcome::new(partition, limits, judges, timeline, detail);
            progress.advance(partition.requests() as u64);
            outcome
        })
        .collect();
    Outcome {
        traffic,
        limits,
        timeline,
        partitions,
    }
}

impl Outcome<'_> {
    pub fn users(&self) -> impl Iterator<Item = User<'_>> {
        let (limits, windows) = (self.limits.policies.len(), self.limits.windows.len());
        (self.partitions.iter().zip(self.traffic.partitions())).flat_map(
            move |(outcome, partition)| {
                (0..partition.users()).map(move |user| User {
                    key: partition.key(user),
                    requests: outcome.requests[user],
                    denied: &outcome.denied[user * limits..][..limits],
                    sufficient: &outcome.sufficient[user * windows..][..windows],
                })
            },
        )
    }

    /// For each step of the timeline, how many requests a limit denied and how many it allowed.
    pub fn steps(&self, limit: usize) -> Vec<[u64; 2]> {
        let mut steps = vec![[0; 2]; self.timeline.steps];
        for partition in &self.partitions {
            for (sum, counts) in steps.iter_mut().zip(&partition.steps[limit]) {
                *sum = [sum[0] + counts[0], sum[1] + counts[1]];
            }
        }
        steps
    }

    /// For each request in input order, whether each limit allowed it.
    /// This needs [`Detail::EachRequest`].
    pub fn decisions(&self) -> impl Iterator<Item = &[bool]> {
        let limits = self.limits.policies.len();
        (self.traffic.input_order()).map(move |(partition, position)| {
            &self.partitions[partition].allowed[position * limits..][..limits]
        })
    }
}

/// The lists are flat: a user's or a request's values for all limits stand together.
struct PartOutcome {
    requests: Vec<u32>,
    denied: Vec<u32>,
    sufficient: Vec<u64>,
    allowed: Vec<bool>,
    steps: Vec<Vec<[u64; 2]>>,
}

impl PartOutcome {
    fn new(
        partition: &Partition,
        limits: &Limits,
        judges: &mut [Judge<'_>],
        timeline: Timeline,
        detail: Detail,
    ) -> Self {
        let count = judges.len();
        let mut outcome = Self {
            requests: Vec::with_capacity(partition.users()),
            denied: Vec::with_capacity(partition.users() * count),
            sufficient: Vec::with_capacity(partition.users() * limits.windows.len()),
            allowed: match detail {
                Detail::EachUser => Vec::new(),
                Detail::EachRequest => vec![false; partition.requests() * count],
            },
            steps: vec![vec![[0; 2]; timeline.steps]; count],
        };
        partition.for_each_history(|history| {
            outcome.requests.push(history.positions().len() as u32);
            for (limit, judge) in judges.iter_mut().enumerate() {
                let (steps, mut denied) = (&mut outcome.steps[limit], 0);
                judge.decide(history, |position, millis, allowed| {
                    denied += u32::from(!allowed);
                    steps[timeline.step_of(millis)][usize::from(allowed)] += 1;
                    if detail == Detail::EachRequest {
                        outcome.allowed[position * count + limit] = allowed;
                    }
                });
                outcome.denied.push(denied);
            }
            outcome
                .sufficient
                .extend(limits.windows.iter().map(|window| {
                    Question { history, window }.smallest_limit(limits.strategy(), limits.burst)
                }));
        });
        outcome
    }
}
