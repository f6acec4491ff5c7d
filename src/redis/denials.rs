//! A cache of the server's denials, so that a flood of requests from a denied key does not reach
//! the server.
//!
//! A lookup takes no lock, and writes nothing that other threads read.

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

/// How many different requests are cached for one key.
const PER_KEY: usize = 4;

/// A full cache looks for expired answers at most this often.
const SWEEP_MILLIS: u64 = 100;

/// Identifies a request: for each of its limits, the id of the rules, the cost, and what a decision
/// reports about the policy.
pub(super) type RequestSignature = SmallVec<[(u64, u32, PolicyInfo); 2]>;

/// For each limit of a request, its decision.
pub(super) type Decisions = SmallVec<[Decision; 2]>;

#[derive(Clone)]
struct CachedDenial {
    signature: RequestSignature,
    decisions: Decisions,
    received_at: u64,
    holds_until: u64,
}

type CachedDenials = papaya::HashMap<Box<[u8]>, Vec<CachedDenial>, ahash::RandomState>;

/// A request that was not in the cache, with what is needed to cache the server's answer.
pub(super) struct Miss {
    signature: RequestSignature,
    generation: u64,
    asked_at: u64,
    /// Whether other requests of the key are cached, whose answers a charge would outdate.
    has_others: bool,
}

pub(super) struct DenialCache {
    /// Allocated at the first denial.
    answers: OnceLock<CachedDenials>,
    max_keys: usize,
    /// For each shard, how often a key has been invalidated. If that changes while a call is in
    /// flight, its answer may be stale and is not cached.
    generations: [AtomicU64; SHARDS],
    next_sweep: AtomicU64,
}

impl DenialCache {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            answers: OnceLock::new(),
            max_keys,
            generations: std::array::from_fn(|_| AtomicU64::new(0)),
            next_sweep: AtomicU64::new(0),
        }
    }

    /// If the request is cached, this writes its denial to `decisions` and returns `None`.
    pub(super) fn lookup(
        &self,
        key: &UserKey,
        signature: RequestSignature,
        now: u64,
        decisions: &mut Decisions,
    ) -> Option<Miss> {
        let all = self.answers.get().map(CachedDenials::pin);
        let answers =
            (all.as_ref().and_then(|all| all.get(&key.bytes[..]))).map_or(&[][..], Vec::as_slice);
        let Some(answer) = answers
            .iter()
            .find(|a| now < a.holds_until && a.signature == signature)
        else {
            return Some(Miss {
                signature,
                generation: self.generations[key.shard].load(SeqCst),
                asked_at: now,
                has_others: !answers.is_empty(),
            });
        };
        // Both times are rounded down, so take a millisecond off the age. No wait then comes out
        // too short.
        let age = now.saturating_sub(answer.received_at + 1);
        let left = |wait: Duration| (wait.as_millis() as u64).saturating_sub(age);
        for ((_, _, info), old) in signature.iter().zip(&answer.decisions) {
            let (wait, reset) = (left(old.refill_after()), left(old.reset_after()));
            let decision = info.decision(old.denial(), old.remaining(), wait, reset);
            decisions.push(decision.with_lockout(old.is_lockout()));
        }
        None
    }

    /// Caches the server's answer, if the server charged nothing.
    pub(super) fn insert(&self, key: &UserKey, miss: Miss, decisions: &Decisions, now: u64) {
        if decisions.iter().all(Decision::is_allowed) && !decisions.iter().all(Decision::would_deny)
        {
            if miss.has_others {
                self.invalidate(key);
            }
            return;
        }
        // The server decided no earlier than `asked_at`, and rounded its own time down. So the
        // denial holds at least until `asked_at` plus the wait, less a millisecond.
        let holds_for = (decisions.iter())
            .filter(|decision| decision.denial() == Some(Denial::OverLimit))
            .map(|decision| (decision.refill_after().as_millis() as u64).saturating_sub(1))
            .fold(MAX_AGE_MILLIS, u64::min);
        let holds_until = miss.asked_at + holds_for;

        let is_stale = || self.generations[key.shard].load(SeqCst) != miss.generation;
        if holds_until <= now || self.max_keys == 0 || is_stale() {
            return;
        }
        let all = self.answers.get_or_init(CachedDenials::default).pin();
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
        let holds =
            |answer: &&CachedDenial| now < answer.holds_until && answer.signature != miss.signature;
        let mut answers: Vec<_> = known.into_iter().flatten().filter(holds).cloned().collect();
        answers.drain(..answers.len().saturating_sub(PER_KEY - 1));
        answers.push(CachedDenial {
            signature: miss.signature,
            decisions: decisions.clone(),
            received_at: now,
            holds_until,
        });
        all.insert(key.bytes[..].into(), answers);
        // This pairs with the fence in `invalidate`. If the two race, either that removes this
        // entry, or this sees the new generation and removes the entry itself.
        fence(SeqCst);
        if is_stale() {
            all.remove(&key.bytes[..]);
        }
    }

    pub(super) fn invalidate(&self, key: &UserKey) {
        self.generations[key.shard].fetch_add(1, SeqCst);
        fence(SeqCst);
        if let Some(all) = self.answers.get() {
            all.pin().remove(&key.bytes[..]);
        }
    }
}
