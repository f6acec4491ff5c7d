//! What a request asks of each of its limits.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::keys::UserKey;
use super::receipt::ChargeRecord;
use super::rules::RedisRules;
use super::script::Instruction;
use super::shared::RedisCore;

pub(super) enum Intent<'a> {
    Peek,
    /// If any claim is reserved, the slice has a record for each claim, which receives what a refund needs.
    Charge(&'a mut [ChargeRecord]),
}

/// One limit of a request.
#[derive(Clone, Copy)]
pub(super) struct RedisClaim<'a> {
    pub(super) limiter: &'a RedisCore,
    /// The caller's time, if the server's is not to be used.
    pub(super) at: Option<u64>,
    pub(super) cost: u32,
    /// Whether the request counts in the limiter's statistics.
    pub(super) is_counted: bool,
    /// The limiter that counts it if it is decided without the server.
    pub(super) reported_as: &'a RedisCore,
    /// If set, the request is decided by these rules, whatever the key's rules are by then.
    pub(super) rules: Option<&'a Arc<RedisRules>>,
    pub(super) is_reserved: bool,
    /// Whether a denial may start a lockout.
    pub(super) may_lock: bool,
}

impl Intent<'_> {
    /// Where a reserved claim's charge is to be noted.
    pub(super) fn record(
        &mut self,
        index: usize,
        claim: &RedisClaim<'_>,
    ) -> Option<&mut ChargeRecord> {
        match self {
            Self::Charge(records) if claim.is_reserved => records.get_mut(index),
            _ => None,
        }
    }
}

impl RedisClaim<'_> {
    #[inline]
    pub(super) fn with_rules<T>(&self, key: &UserKey, read: impl Fn(&Arc<RedisRules>) -> T) -> T {
        match self.rules {
            Some(rules) => read(rules),
            None => self.limiter.policies.with_rules(key, read),
        }
    }
}

/// A claim with the rules that it is decided by.
pub(super) struct RedisMember<'a> {
    pub(super) claim: RedisClaim<'a>,
    pub(super) rules: Arc<RedisRules>,
}

impl<'a> RedisMember<'a> {
    pub(super) fn new(claim: RedisClaim<'a>, key: &UserKey) -> Self {
        claim.limiter.corrections.correct_first(key);
        let rules = claim.with_rules(key, Arc::clone);
        Self { claim, rules }
    }

    pub(super) fn instruction(&self) -> Instruction {
        let RedisClaim {
            cost,
            is_reserved,
            may_lock,
            ..
        } = self.claim;
        Instruction {
            amount: cost.into(),
            bound: cost.into(),
            lineage: if is_reserved {
                (RandomState::new().hash_one(()) as u32).max(1)
            } else {
                0
            },
            opens: is_reserved,
            may_lock,
            ..Instruction::default()
        }
    }
}
