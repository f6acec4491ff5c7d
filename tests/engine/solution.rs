//! Deciding a whole list of requests.

use std::collections::{HashMap, VecDeque};

use ringlimit::solution;

use crate::simulation::for_seeds;
use crate::support::LAST_SECOND;

fn queue_per_user(limit: u32, window: u64, requests: &[(u32, u64)]) -> Vec<bool> {
    let mut queues = HashMap::<u32, VecDeque<u64>>::new();
    let allow = |&(user, time): &(u32, u64)| {
        let queue = queues.entry(user).or_default();
        let now = time.max(queue.back().copied().unwrap_or(0));
        let expired = queue.partition_point(|&at| at + window <= now);
        let is_allowed = time <= LAST_SECOND && queue.len() - expired < limit as usize;
        if is_allowed {
            queue.drain(..expired);
            queue.push_back(now);
        }
        is_allowed
    };
    requests.iter().map(allow).collect()
}

/// Gives the number of requests denied.
fn compare(seeds: u64, length: usize) -> u64 {
    for_seeds(seeds, |mut rng| {
        let limit = rng.choice([0, 1, 2, 3, 17, 100, 10_000]).unwrap();
        let window = rng.choice([1, 2, 10, 3_600, 1_000_000_000]).unwrap();
        let users = rng.choice([1, 2, 50, 100_000]).unwrap();
        let mut clock = rng
            .choice([0, 1_800_000_000, LAST_SECOND - window])
            .unwrap();
        let request = |_| {
            if rng.u32(..=limit.min(500)) == 0 {
                clock += rng.u64(..=window.div_ceil(4));
            }
            let time = match rng.u16(..2_000) {
                0 => u64::MAX,
                1..200 => clock.saturating_sub(rng.u64(..=3 * window)),
                _ => clock,
            };
            (rng.u32(..users), time)
        };
        let requests: Vec<_> = (0..length).map(request).collect();
        let allowed = solution(limit, window, &requests).unwrap();
        assert!(allowed == queue_per_user(limit, window, &requests));
        allowed.iter().filter(|allowed| !**allowed).count() as u64
    })
}

#[test]
fn no_requests_give_no_decisions() {
    assert_eq!(solution::<&str>(3, 10, &[]), Ok(vec![]));
}

#[test]
fn short_lists_match_a_queue_per_user() {
    assert!(compare(200, 300) > 1_000);
}

#[test]
fn lists_spread_over_several_workers_match_a_queue_per_user() {
    assert!(compare(8, 40_001) > 1_000);
}

#[test]
fn the_time_of_some_users_never_makes_others_forgotten() {
    let at = |users: std::ops::Range<u32>, time| users.map(move |user| (user, time));
    let requests: Vec<_> = (at(0..20_000, 5))
        .chain(at(20_000..40_000, LAST_SECOND))
        .chain(at(0..20_000, 6))
        .collect();
    let allowed = solution(1, 10, &requests).unwrap();
    assert!(allowed[..40_000].iter().all(|allowed| *allowed));
    assert!(!allowed[40_000..].contains(&true));
}
