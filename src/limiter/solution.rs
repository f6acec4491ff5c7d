//! Deciding a whole list of requests at once.
//!
//! Each worker owns the logs of its share of the keys. So nothing is shared, evicted or capped,
//! and the result is that of a serial run whatever the order of the timestamps.

use std::time::Duration;

use hashbrown::HashTable;
use rayon::prelude::*;

use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::model::time::caller_millis;
use crate::store::probe::{KeyHasher, StoredKey, widen};
use crate::strategies::Demand;
use crate::strategies::sliding_log::{Log, SlidingLog};

/// Below this many requests, waking other threads costs more than it saves.
const MIN_PARALLEL: usize = 16_384;

/// Requests that a worker picks its own from at a time.
const BLOCK: usize = 256;

/// Decides each `(user, timestamp_seconds)` in order, under an exact sliding window of
/// `max_requests` per `window_seconds` for each user.
///
/// Large inputs are spread over cores by user. No key cap applies. The errors are those of
/// [`RateLimiter::new`](crate::RateLimiter::new).
///
/// ```
/// let requests = [("u1", 1), ("u1", 2), ("u1", 3), ("u1", 4), ("u1", 12)];
/// assert_eq!(ringlimit::solution(3, 10, &requests)?, [true, true, true, false, true]);
/// # Ok::<(), ringlimit::Error>(())
/// ```
pub fn solution<K: Key + Sync>(
    max_requests: u32,
    window_seconds: u64,
    requests: &[(K, u64)],
) -> Result<Vec<bool>, Error> {
    let policy = Policy::sliding_window(max_requests, Duration::from_secs(window_seconds))?;
    let (log, hasher) = (SlidingLog::new(&policy), KeyHasher::new());
    let workers = match requests.len() {
        ..MIN_PARALLEL => 1,
        _ => rayon::current_num_threads().min(u8::MAX.into()),
    };
    if workers == 1 {
        let mut users = Users::new(log, &hasher);
        return Ok(requests
            .iter()
            .map(|request| users.allow(request))
            .collect());
    }

    let owners: Vec<u8> = (requests.par_iter())
        .map(|(key, _)| hasher.probe(key.as_key()).part(workers) as u8)
        .collect();
    let shares: Vec<Vec<bool>> = (0..workers as u8)
        .into_par_iter()
        .map(|worker| Users::new(log, &hasher).allow_share(requests, &owners, worker))
        .collect();
    let mut shares: Vec<_> = shares.iter().map(|share| share.iter()).collect();
    let next_of = |&owner: &u8| shares[usize::from(owner)].next() == Some(&true);
    Ok(owners.iter().map(next_of).collect())
}

struct Users<'h> {
    log: SlidingLog,
    hasher: &'h KeyHasher,
    /// The hash of each key and its position in `logs`. Small, so that growing it is cheap.
    index: HashTable<(u32, usize)>,
    logs: Vec<(StoredKey, Log)>,
}

impl<'h> Users<'h> {
    fn new(log: SlidingLog, hasher: &'h KeyHasher) -> Self {
        Self {
            log,
            hasher,
            index: HashTable::new(),
            logs: Vec::new(),
        }
    }

    fn allow_share(mut self, requests: &[(impl Key, u64)], owners: &[u8], worker: u8) -> Vec<bool> {
        let mut allowed = Vec::new();
        for (requests, owners) in requests.chunks(BLOCK).zip(owners.chunks(BLOCK)) {
            // Picked without a branch, which would be mispredicted half the time.
            let (mut own, mut count) = ([0; BLOCK], 0);
            for (position, &owner) in owners.iter().enumerate() {
                own[count] = position;
                count += usize::from(owner == worker);
            }
            allowed.extend(
                own[..count]
                    .iter()
                    .map(|&position| self.allow(&requests[position])),
            );
        }
        allowed
    }

    #[inline]
    fn allow(&mut self, (key, seconds): &(impl Key, u64)) -> bool {
        let Some(now) = caller_millis(Duration::from_secs(*seconds)) else {
            return false;
        };
        let probe = self.hasher.probe(key.as_key());
        let is_it = |&(_, position): &(u32, usize)| probe.matches(&self.logs[position].0);
        let position = match self.index.find(probe.wide_hash(), is_it) {
            Some(&(_, position)) => position,
            None => {
                let entry = (probe.hash(), self.logs.len());
                (self.index).insert_unique(probe.wide_hash(), entry, |&(hash, _)| widen(hash));
                self.logs.push((probe.to_stored(), Log::default()));
                entry.1
            }
        };
        let ruling = self.logs[position]
            .1
            .decide(&self.log, now, Demand::spend(1));
        ruling.denial.is_none()
    }
}
