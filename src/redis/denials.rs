//! Answers that are known to hold for a while, so that a flood does not reach the server.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::keys::{SHARDS, UserKey};
use crate::model::decision::{Decision, Denial, PolicyInfo};

/// A reset or a refund on another replica is seen after at most this long.
const MAX_AGE_MILLIS: u64 = 1_000;

/// Different questions remembered for one key.
const PER_KEY: usize = 4;

/// A full shard looks for expired answers at most this often.
const SWEEP_MILLIS: u64 = 100;

/// For each limit of a request, the id of its rules, the cost and what a decision reports of them.
pub(super) type Question = SmallVec<[(u64, u32, PolicyInfo); 2]>;

/// For each limit of a request, its decision.
pub(super) type Decisions = SmallVec<[Decision; 2]>;

struct Answer {
    question: Question,
    decisions: Decisions,
    received_at: u64,
    holds_until: u64,
}

#[derive(Default)]
struct Shard {
    answers: HashMap<Box<[u8]>, Vec<Answer>, ahash::RandomState>,
    /// How often a key was forgotten. An answer that was on its way meanwhile may be stale.
    generation: u64,
    next_sweep: u64,
}

/// A question that the server has to answer.
pub(super) struct Miss {
    question: Question,
    generation: u64,
    asked_at: u64,
}

pub(super) struct Denials {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    keys_per_shard: usize,
}

impl Denials {
    pub(super) fn new(max_keys: usize) -> Self {
        let shards = max_keys.clamp(1, SHARDS);
        Self {
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            keys_per_shard: max_keys / shards,
        }
    }

    /// Writes the answer to `decisions` if it is known.
    pub(super) fn recall(
        &self,
        key: &UserKey,
        question: Question,
        now: u64,
        decisions: &mut Decisions,
    ) -> Option<Miss> {
        let shard = self.lock(key);
        let mut answers = shard.answers.get(&key.bytes[..]).into_iter().flatten();
        let Some(answer) = answers.find(|a| now < a.holds_until && a.question == question) else {
            return Some(Miss {
                question,
                generation: shard.generation,
                asked_at: now,
            });
        };
        // Less a millisecond for the rounding of both times, so that no wait comes out short.
        let age = now.saturating_sub(answer.received_at + 1);
        let left = |wait: Duration| (wait.as_millis() as u64).saturating_sub(age);
        for ((_, _, info), old) in question.iter().zip(&answer.decisions) {
            let (wait, reset) = (left(old.refill_after()), left(old.reset_after()));
            decisions.push(info.decision(old.denial(), old.remaining(), wait, reset));
        }
        None
    }

    /// Keeps the server's answer if it charged nothing.
    pub(super) fn remember(&self, key: &UserKey, miss: Miss, decisions: &Decisions, now: u64) {
        if decisions.iter().all(Decision::is_allowed) && !decisions.iter().all(Decision::would_deny)
        {
            return;
        }
        // The server decided after the question was asked, at a time that it rounded down.
        let holds_for = (decisions.iter())
            .filter(|decision| decision.denial() == Some(Denial::OverLimit))
            .map(|decision| (decision.refill_after().as_millis() as u64).saturating_sub(1))
            .fold(MAX_AGE_MILLIS, u64::min);
        let holds_until = miss.asked_at + holds_for;

        let mut shard = self.lock(key);
        if holds_until <= now || shard.generation != miss.generation {
            return;
        }
        if shard.answers.len() >= self.keys_per_shard && now >= shard.next_sweep {
            shard.next_sweep = now + SWEEP_MILLIS;
            (shard.answers).retain(|_, answers| answers.iter().any(|a| now < a.holds_until));
        }
        if shard.answers.len() >= self.keys_per_shard && !shard.answers.contains_key(&key.bytes[..])
        {
            return;
        }
        let answers =
            (shard.answers.entry(key.bytes[..].into())).or_insert_with(|| Vec::with_capacity(1));
        answers.retain(|answer| now < answer.holds_until && answer.question != miss.question);
        if answers.len() == PER_KEY {
            answers.remove(0);
        }
        answers.push(Answer {
            question: miss.question,
            decisions: decisions.clone(),
            received_at: now,
            holds_until,
        });
    }

    pub(super) fn forget(&self, key: &UserKey) {
        let mut shard = self.lock(key);
        shard.generation += 1;
        shard.answers.remove(&key.bytes[..]);
    }

    fn lock(&self, key: &UserKey) -> MutexGuard<'_, Shard> {
        let shard = &self.shards[key.shard % self.shards.len()];
        shard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
