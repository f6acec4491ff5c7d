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
use crate::store::probe::{KeyHasher, Probe, StoredKey, widen};
use crate::strategies::Demand;
use crate::strategies::sliding_log::{Log, SlidingLog};

/// Below this many requests, waking other threads costs more than it saves.
const MIN_PARALLEL: usize = 16_384;

/// Each worker hashes every key to find its own, so more than this gain little.
const MAX_WORKERS: usize = 8;

/// Requests whose decisions fill one word.
const BLOCK: usize = u64::BITS as usize;

/// Room that a small input does not outgrow.
const FIRST_USERS: usize = 14;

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
        _ => rayon::current_num_threads().min(MAX_WORKERS),
    };
    let share = |worker| Users::new(log).allow_share(requests, &hasher, worker, workers);
    let allowed = if workers == 1 {
        share(0)
    } else {
        let merge =
            |all: Vec<u64>, share: Vec<u64>| all.iter().zip(share).map(|(a, b)| a | b).collect();
        (0..workers)
            .into_par_iter()
            .map(share)
            .reduce_with(merge)
            .unwrap_or_default()
    };
    let mut decisions = Vec::with_capacity(allowed.len() * BLOCK);
    for block in allowed {
        decisions.extend((0..BLOCK).map(|bit| block >> bit & 1 == 1));
    }
    decisions.truncate(requests.len());
    Ok(decisions)
}

struct Users {
    log: SlidingLog,
    /// The hash of each key and its position in `logs`. Small, so that growing it is cheap.
    index: HashTable<(u32, usize)>,
    logs: Vec<(StoredKey, Log)>,
}

impl Users {
    fn new(log: SlidingLog) -> Self {
        Self {
            log,
            index: HashTable::with_capacity(FIRST_USERS),
            logs: Vec::with_capacity(FIRST_USERS),
        }
    }

    /// A bit for each request, set if it is this worker's and passes.
    ///
    /// Each step runs over a whole block, because cache misses overlap only while no
    /// unpredictable branch comes between them.
    fn allow_share(
        mut self,
        requests: &[(impl Key, u64)],
        hasher: &KeyHasher,
        worker: usize,
        workers: usize,
    ) -> Vec<u64> {
        let mut allowed = Vec::with_capacity(requests.len().div_ceil(BLOCK));
        let (mut own, mut positions) = ([(0, hasher.whole()); BLOCK], [0; BLOCK]);
        for block in requests.chunks(BLOCK) {
            let mut count = 0;
            for (bit, (key, _)) in block.iter().enumerate() {
                let probe = hasher.probe(key.as_key());
                own[count] = (bit, probe);
                count += usize::from(probe.part(workers) == worker);
            }
            for ((_, probe), position) in own[..count].iter().zip(&mut positions) {
                *position = self.position_of(probe);
            }
            let mut bits = 0;
            for (&(bit, _), &position) in own[..count].iter().zip(&positions) {
                if let Some(now) = caller_millis(Duration::from_secs(block[bit].1)) {
                    let ruling = self.logs[position]
                        .1
                        .decide(&self.log, now, Demand::spend(1));
                    bits |= u64::from(ruling.denial.is_none()) << bit;
                }
            }
            allowed.push(bits);
        }
        allowed
    }

    #[inline(always)]
    fn position_of(&mut self, probe: &Probe<'_>) -> usize {
        let is_it = |&(_, position): &(u32, usize)| probe.matches(&self.logs[position].0);
        if let Some(&(_, position)) = self.index.find(probe.wide_hash(), is_it) {
            return position;
        }
        let entry = (probe.hash(), self.logs.len());
        (self.index).insert_unique(probe.wide_hash(), entry, |&(hash, _)| widen(hash));
        self.logs.push((probe.to_stored(), Log::default()));
        entry.1
    }
}
