//! Answers that are known to hold for a while, so that a flood does not reach the server.
//!
//! Recalling one takes no lock, and writes nothing that other threads read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use smallvec::SmallVec;

use super::keys::{SHARDS, UserKey};
use crate::model::decision::{Decision, Denial, PolicyInfo};

/// A reset or a refund on another replica is seen after at most this long.
const MAX_AGE_MILLIS: u64 = 1_000;

/// Different questions remembered for one key.
const PER_KEY: usize = 4;

/// A full cache looks for expired answers at most this often.
const SWEEP_MILLIS: u64 = 100;

/// For each limit of a request, the id of its rules, the cost and what a decision reports of them.
pub(super) type Question = SmallVec<[(u64, u32, PolicyInfo); 2]>;

/// For each limit of a request, its decision.
pub(super) type Decisions = SmallVec<[Decision; 2]>;

#[derive(Clone)]
struct Answer {
    question: Question,
    decisions: Decisions,
    received_at: u64,
    holds_until: u64,
}

type Answers = papaya::HashMap<Box<[u8]>, Vec<Answer>, ahash::RandomState>;

/// A question that the server has to answer.
pub(super) struct Miss {
    question: Question,
    generation: u64,
    asked_at: u64,
}

pub(super) struct Denials {
    /// Made at the first denial.
    answers: OnceLock<Answers>,
    max_keys: usize,
    /// How often a key of each shard was forgotten. An answer on its way meanwhile may be stale.
    generations: [AtomicU64; SHARDS],
    next_sweep: AtomicU64,
}

impl Denials {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            answers: OnceLock::new(),
            max_keys,
            generations: std::array::from_fn(|_| AtomicU64::new(0)),
            next_sweep: AtomicU64::new(0),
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
        let all = self.answers.get().map(Answers::pin);
        let mut answers = all
            .iter()
            .filter_map(|all| all.get(&key.bytes[..]))
            .flatten();
        let Some(answer) = answers.find(|a| now < a.holds_until && a.question == question) else {
            return Some(Miss {
                question,
                generation: self.generations[key.shard].load(SeqCst),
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

        let is_stale = || self.generations[key.shard].load(SeqCst) != miss.generation;
        if holds_until <= now || self.max_keys == 0 || is_stale() {
            return;
        }
        let all = self.answers.get_or_init(Answers::default).pin();
        let known = all.get(&key.bytes[..]);
        if known.is_none() && all.len() >= self.max_keys {
            let claim = |next| (now >= next).then_some(now + SWEEP_MILLIS);
            if self
                .next_sweep
                .fetch_update(Relaxed, Relaxed, claim)
                .is_ok()
            {
                all.retain(|_, answers| answers.iter().any(|answer| now < answer.holds_until));
            }
            if all.len() >= self.max_keys {
                return;
            }
        }
        let holds = |answer: &&Answer| now < answer.holds_until && answer.question != miss.question;
        let mut answers: Vec<_> = known.into_iter().flatten().filter(holds).cloned().collect();
        answers.drain(..answers.len().saturating_sub(PER_KEY - 1));
        answers.push(Answer {
            question: miss.question,
            decisions: decisions.clone(),
            received_at: now,
            holds_until,
        });
        all.insert(key.bytes[..].into(), answers);
        // With the fence in `forget`: either that removes this answer, or this sees it was called.
        fence(SeqCst);
        if is_stale() {
            all.remove(&key.bytes[..]);
        }
    }

    pub(super) fn forget(&self, key: &UserKey) {
        self.generations[key.shard].fetch_add(1, SeqCst);
        fence(SeqCst);
        if let Some(all) = self.answers.get() {
            all.pin().remove(&key.bytes[..]);
        }
    }
}
