//! Deciding a whole list of requests at once.
//!
//! Each worker owns the logs of its share of the keys. So nothing is shared, evicted or capped,
//! and the result is that of a serial run whatever the order of the timestamps.

use std::hint::select_unpredictable;
use std::time::Duration;

use hashbrown::HashTable;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::model::error::Error;
use crate::model::key::Key;
use crate::model::policy::Policy;
use crate::model::time::caller_millis;
use crate::store::tables::key::{HashedKey, KeyHasher};

/// Below this many requests, waking other threads costs more than it saves.
const MIN_PARALLEL: usize = 16_384;

/// Each worker hashes every key to find its own, so more workers than this gain little.
const MAX_WORKERS: usize = 8;

/// Requests whose decisions fill one word.
const BLOCK: usize = u64::BITS as usize;

/// The initial capacity, which a small input never outgrows.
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
    let hasher = KeyHasher::new();
    let workers = match requests.len() {
        ..MIN_PARALLEL => 1,
        _ => rayon::current_num_threads().min(MAX_WORKERS),
    };
    let share = |worker| Users::new(&policy).allow_share(requests, &hasher, worker, workers);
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

/// The times of a user's last `limit` admitted requests, in a circle.
///
/// With every cost 1 and only a verdict wanted, one comparison decides: whether the request that was
/// admitted `limit` admissions ago has expired. That is twice as fast as a log that counts its entries.
#[derive(Default)]
struct Admitted {
    times: SmallVec<[u64; 2]>,
    /// Where the oldest is, once there are `limit`.
    oldest: usize,
    newest_at: u64,
}

impl Admitted {
    #[inline(always)]
    fn admit(&mut self, now: u64, limit: usize, window: u64) -> bool {
        let at = now.max(self.newest_at);
        if self.times.len() < limit {
            self.times.push(at);
        } else if let Some(oldest) = self.times.get_mut(self.oldest)
            && *oldest + window <= at
        {
            *oldest = at;
            self.oldest = select_unpredictable(self.oldest + 1 == limit, 0, self.oldest + 1);
        } else {
            return false;
        }
        self.newest_at = at;
        true
    }
}

struct Users {
    limit: usize,
    window: u64,
    /// Half of each key's hash, and its position in `users`. Small, so that growing it is cheap.
    index: HashTable<(u32, usize)>,
    users: Vec<(HashedKey, Admitted)>,
}

impl Users {
    fn new(policy: &Policy) -> Self {
        Self {
            limit: policy.limit() as usize,
            window: policy.window_millis(),
            index: HashTable::with_capacity(FIRST_USERS),
            users: Vec::with_capacity(FIRST_USERS),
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
        let (mut own, mut positions) = ([0; BLOCK], [0; BLOCK]);
        for block in requests.chunks(BLOCK) {
            let mut count = 0;
            for (bit, (key, _)) in block.iter().enumerate() {
                own[count] = bit;
                let part = |key: HashedKey| key.part(workers);
                count +=
                    usize::from(workers == 1 || hasher.with_hashed(&key.as_key(), part) == worker);
            }
            for (&bit, position) in own[..count].iter().zip(&mut positions) {
                *position = hasher.with_hashed(
                    &block[bit].0.as_key(),
                    #[inline(always)]
                    |key| self.position_of(key),
                );
            }
            let mut bits = 0;
            for (&bit, &position) in own[..count].iter().zip(&positions) {
                if let Some(now) = caller_millis(Duration::from_secs(block[bit].1)) {
                    let passes = self.users[position].1.admit(now, self.limit, self.window);
                    bits |= u64::from(passes) << bit;
                }
            }
            allowed.push(bits);
        }
        allowed
    }

    #[inline(always)]
    fn position_of(&mut self, key: HashedKey) -> usize {
        let found = self.index.find(
            widen(key.hash as u32),
            #[inline(always)]
            |&(_, position)| key.matches(&self.users[position].0),
        );
        if let Some(&(_, position)) = found {
            return position;
        }
        let entry = (key.hash as u32, self.users.len());
        (self.index).insert_unique(widen(entry.0), entry, |&(hash, _)| widen(hash));
        self.users.push((key, Admitted::default()));
        entry.1
    }
}

/// Spreads 32 bits of hash over 64, because a `HashTable` uses both the lowest bits and the top
/// seven.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
