//! *Rules* are a policy compiled for deciding requests. Each set of rules links to the one that
//! replaced it.
//!
//! A segment names the rules of the keys in it, and a key with a node of its own names its own.
//! A policy changes by linking those rules to a successor. That one write is the point at which the
//! change takes effect for all keys; their states are converted afterwards. Rules are freed when
//! the last segment and node have left them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::ring;
use crate::model::decision::PolicyInfo;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::Now;
use crate::strategies::bit_width;
use crate::strategies::counter::Counter;
use crate::strategies::custom::Custom;
use crate::strategies::fixed_window::{CalendarWindow, FixedWindow};
use crate::strategies::sliding_log::{SlidingLog, TICK_BITS};
use crate::strategies::token_bucket::TokenBucket;
use crate::sync::OnceLock;

/// The most that a log's limit times its window in ticks may come to, if a time and a total are to
/// share one word.
const MAX_UNIT_TICKS: u128 = 1 << 60;

/// With a wider value, a word has bits for less than a minute of time. An inline state would then
/// run out of time so often that the key is better off with a node of its own.
const MAX_PLAIN_VALUE_BITS: u32 = 46;

#[repr(u8)]
pub(super) enum Algorithm {
    FixedWindow(FixedWindow),
    TokenBucket(TokenBucket),
    SlidingLog(SlidingLog),
    Calendar(Box<CalendarWindow>),
    Custom(Box<Custom>),
    Exempt,
}

impl Algorithm {
    fn of(policy: &Policy) -> Self {
        match policy.strategy() {
            _ if let Some(window) = CalendarWindow::of(policy) => Self::Calendar(window),
            StrategyKind::FixedWindow => Self::FixedWindow(FixedWindow::new(policy)),
            StrategyKind::SlidingWindow => Self::SlidingLog(SlidingLog::new(policy)),
            StrategyKind::TokenBucket => Self::TokenBucket(TokenBucket::new(policy)),
            StrategyKind::Custom(strategy) => {
                let (strategy, policy) = (strategy.clone(), policy.clone());
                Self::Custom(Box::new(Custom { strategy, policy }))
            }
        }
    }

    #[inline]
    pub(super) fn counter(&self) -> Option<&dyn Counter> {
        match self {
            Self::FixedWindow(counter) => Some(counter),
            Self::TokenBucket(counter) => Some(counter),
            Self::Calendar(counter) => Some(&**counter),
            _ => None,
        }
    }
}

/// What becomes of a key's usage when its policy changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    Afresh,
    /// What counts at this time, or at the key's newest request if that is later, goes on
    /// counting if the strategy is the same. A live time holds only for keys on the live clock.
    Carry(Now),
}

/// The alignment gives the `Arc`'s counts a cache line of their own. Nodes write to those counts,
/// and every request reads the fields.
#[repr(C, align(64))]
pub(crate) struct Rules {
    pub(super) algorithm: Algorithm,
    pub(crate) info: PolicyInfo,
    /// The width of the value in a state of one word.
    pub(super) value_bits: u32,
    /// The bits that a log's window takes in milliseconds, for its [`deadline`](super::deadline).
    pub(super) window_bits: u32,
    successor: OnceLock<(Arc<Rules>, Handover)>,
    /// The width of the running total in a log's ring.
    pub(super) total_bits: u32,
    /// The low bits of a tick that a log's ring has no room for.
    pub(super) dropped_bits: u32,
    /// Whether a key under these rules can be plain. If not, each key needs a node of its own.
    pub(super) allows_plain: bool,
    /// Whether these are the rules of a [tier](super::tier).
    pub(super) is_tier: bool,
    /// `None` for an exemption.
    pub(crate) policy: Option<Policy>,
    /// Rules have the epoch of their predecessor if its usage carries over to them, and otherwise a
    /// new one.
    pub(super) epoch: u64,
    /// The number of rules before these in their chain.
    pub(super) serial: u64,
}

impl Rules {
    /// The rules for keys with no override.
    pub(super) fn for_all(policy: Policy) -> Self {
        let mut rules = Self::for_one_key(Some(policy));
        let is_custom = matches!(rules.algorithm, Algorithm::Custom(_));
        rules.allows_plain =
            !is_custom && rules.dropped_bits == 0 && rules.value_bits <= MAX_PLAIN_VALUE_BITS;
        rules
    }

    /// The rules of an override or, with no policy, of an exemption.
    pub(super) fn for_one_key(policy: Option<Policy>) -> Self {
        let mut rules = Self {
            algorithm: policy.as_ref().map_or(Algorithm::Exempt, Algorithm::of),
            info: policy.as_ref().map_or(PolicyInfo::EXEMPT, PolicyInfo::of),
            value_bits: 0,
            window_bits: 0,
            successor: OnceLock::new(),
            total_bits: 0,
            dropped_bits: 0,
            allows_plain: false,
            is_tier: false,
            policy,
            epoch: unique_id(),
            serial: 0,
        };
        if let Some(counter) = rules.algorithm.counter() {
            rules.value_bits = bit_width(counter.max_used()) + counter.fraction_bits();
        } else if let Algorithm::SlidingLog(SlidingLog { limit, window }) = rules.algorithm {
            if u128::from(limit) * u128::from(window) > MAX_UNIT_TICKS {
                rules.dropped_bits = TICK_BITS;
            }
            rules.value_bits = bit_width(limit);
            rules.window_bits = bit_width(window >> TICK_BITS);
            rules.total_bits = ring::total_bits(limit, window >> rules.dropped_bits);
        }
        rules
    }

    #[inline(always)]
    pub(super) fn successor(&self) -> Option<&(Arc<Rules>, Handover)> {
        self.successor.get()
    }

    #[inline(always)]
    pub(super) fn is_outdated(&self) -> bool {
        self.successor().is_some()
    }

    #[inline]
    pub(super) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        let mut rules = self;
        while let Some((next, _)) = rules.successor() {
            rules = next;
        }
        rules
    }

    /// The length of a lockout, or 0 if the policy has none.
    #[inline(always)]
    pub(super) fn lockout_millis(&self) -> u64 {
        self.policy.as_ref().map_or(0, Policy::lockout_millis)
    }

    /// The millisecond on the clock that the strategy follows.
    pub(super) fn time(&self, now: Now) -> u64 {
        (self.algorithm.counter())
            .map_or(now.steady, |counter| counter.time(now))
            .millis
    }

    /// Whether usage under these rules still counts under `policy`.
    pub(super) fn carries_over_to(&self, policy: Option<&Policy>) -> bool {
        self.policy.as_ref().map(Policy::strategy) == policy.map(Policy::strategy)
    }

    /// Makes `policy` the successor of these rules, which must be the newest. Returns what happens
    /// to usage, or `None` if the policy is the same.
    pub(super) fn supersede(&self, policy: &Policy, wanted: Handover) -> Option<Handover> {
        if wanted != Handover::Afresh && self.policy.as_ref() == Some(policy) {
            return None;
        }
        let mut next = Self::for_all(policy.clone());
        next.serial = self.serial + 1;
        let mut handover = Handover::Afresh;
        if wanted != Handover::Afresh && self.carries_over_to(Some(policy)) {
            (next.epoch, handover) = (self.epoch, wanted);
        }
        self.successor.set((Arc::new(next), handover)).ok()?;
        Some(handover)
    }
}

impl Drop for Rules {
    /// Unlinks in a loop, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut link = self.successor.take();
        while let Some(mut next) = link.and_then(|(next, _)| Arc::into_inner(next)) {
            link = next.successor.take();
        }
    }
}

/// A number that the process gives out once.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
