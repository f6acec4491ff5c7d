//! The figures of a replay. The text and the JSON output both show exactly these.

use std::cmp::Reverse;

use ringlimit::Policy;
use serde::{Serialize, Serializer};

use crate::input::Source;
use crate::printable::printable;
use crate::replay::{Outcome, UNREACHABLE, User, Window};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub requests: u64,
    pub users: u64,
    pub skipped_lines: u64,
    pub first_ms: Option<u64>,
    pub last_ms: Option<u64>,
    pub inputs: &'a [Source],
    pub strategy: &'a str,
    pub burst: Option<u32>,
    pub limits: Vec<LimitSummary>,
    pub most_denied: Vec<DeniedUser<'a>>,
    pub smallest_limits: Vec<SmallestLimits>,
    pub chart: Chart,
}

#[derive(Serialize)]
pub struct LimitSummary {
    pub limit: String,
    pub allowed: u64,
    pub denied: u64,
    pub denied_share: f64,
    pub users_denied: u64,
    pub users_denied_share: f64,
}

#[derive(Serialize)]
pub struct DeniedUser<'a> {
    #[serde(serialize_with = "as_text")]
    pub key: &'a [u8],
    pub requests: u32,
    pub denied: &'a [u32],
}

/// The smallest limits that leave a share of the users untouched, if any limit does.
#[derive(Serialize)]
pub struct SmallestLimits {
    pub window: String,
    pub p99: Option<u64>,
    pub p99_9: Option<u64>,
    pub all: Option<u64>,
}

/// For each limit, a count for each step.
#[derive(Serialize)]
pub struct Chart {
    pub start_ms: u64,
    pub step_ms: u64,
    pub allowed: Vec<Vec<u64>>,
    pub denied: Vec<Vec<u64>>,
}

impl<'a> Summary<'a> {
    pub fn new(inputs: &'a [Source], outcome: &'a Outcome<'a>, top: usize) -> Self {
        let Outcome {
            traffic, limits, ..
        } = outcome;
        let (requests, users) = (traffic.requests(), outcome.users().count() as u64);
        let chart = Chart::new(outcome);
        let summarize = |(limit, policy): (usize, &Policy)| {
            let denied: u64 = chart.denied[limit].iter().sum();
            let is_denied = |user: &User<'_>| user.denied[limit] != 0;
            let users_denied = outcome.users().filter(is_denied).count() as u64;
            LimitSummary {
                limit: limit_name(policy),
                allowed: requests - denied,
                denied,
                denied_share: denied as f64 / requests.max(1) as f64,
                users_denied,
                users_denied_share: users_denied as f64 / users.max(1) as f64,
            }
        };
        Self {
            requests,
            users,
            skipped_lines: inputs.iter().map(|input| input.skipped_lines).sum(),
            first_ms: traffic.span().map(|(first, _)| first),
            last_ms: traffic.span().map(|(_, last)| last),
            inputs,
            strategy: limits.strategy().name(),
            burst: limits.burst,
            limits: limits.policies.iter().enumerate().map(summarize).collect(),
            most_denied: most_denied(outcome, top),
            smallest_limits: (0..limits.windows.len())
                .map(|window| SmallestLimits::new(outcome, window))
                .collect(),
            chart,
        }
    }
}

impl SmallestLimits {
    fn new(outcome: &Outcome<'_>, window: usize) -> Self {
        let mut needs: Vec<u64> = (outcome.users().map(|user| user.sufficient[window])).collect();
        let mut for_share = |per_mille: usize| {
            let rank = (needs.len() * per_mille).div_ceil(1_000).checked_sub(1)?;
            Some(*needs.select_nth_unstable(rank).1).filter(|&limit| limit != UNREACHABLE)
        };
        Self {
            window: outcome.limits.windows[window].name(),
            p99: for_share(990),
            p99_9: for_share(999),
            all: for_share(1_000),
        }
    }
}

impl Chart {
    fn new(outcome: &Outcome<'_>) -> Self {
        let (denied, allowed) = (0..outcome.limits.policies.len())
            .map(|limit| {
                outcome
                    .steps(limit)
                    .into_iter()
                    .map(<(u64, u64)>::from)
                    .unzip()
            })
            .unzip();
        Self {
            start_ms: outcome.timeline.start_millis,
            step_ms: outcome.timeline.step_millis,
            allowed,
            denied,
        }
    }
}

fn denials(user: &User<'_>) -> u64 {
    user.denied.iter().map(|&denied| u64::from(denied)).sum()
}

/// The most denied come first, over all limits together.
pub fn rank<'a>(user: &User<'a>) -> impl Ord + use<'a> {
    (Reverse(denials(user)), Reverse(user.requests), user.key)
}

fn most_denied<'a>(outcome: &'a Outcome<'a>, top: usize) -> Vec<DeniedUser<'a>> {
    let mut users = Vec::new();
    let keep_top = |users: &mut Vec<User<'a>>| {
        users.sort_unstable_by_key(rank);
        users.truncate(top);
    };
    for user in outcome.users().filter(|user| denials(user) != 0) {
        users.push(user);
        if users.len() / 2 > top {
            keep_top(&mut users);
        }
    }
    keep_top(&mut users);
    let listed = users.iter().map(|user| DeniedUser {
        key: user.key,
        requests: user.requests,
        denied: user.denied,
    });
    listed.collect()
}

/// Such as "3/10s".
pub fn limit_name(policy: &Policy) -> String {
    format!("{}/{}", policy.limit(), Window::of(policy).name())
}

fn as_text<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(key) {
        Ok(text) => serializer.serialize_str(text),
        Err(_) => serializer.serialize_str(&printable(key)),
    }
}
