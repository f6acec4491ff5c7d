//! A policy made ready to decide, and the chain of its successors.
//!
//! Each key's state points to the rules it was written under. A policy changes by linking those
//! rules to a successor. That one write is the point at which the change takes effect for all
//! keys; each key converts its state when it is next touched. Rules are freed when the last key
//! has left them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::ring;
use crate::model::decision::Terms;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::{Clock, When};
use crate::strategies::bit_width;
use crate::strategies::counter::Counter;
use crate::strategies::custom::Custom;
use crate::strategies::fixed_window::FixedWindow;
use crate::strategies::sliding_log::SlidingLog;
use crate::strategies::token_bucket::TokenBucket;
use crate::sync::OnceLock;

/// The specialised paths that a request can take. They are integers so that code can be generic
/// over them.
pub(crate) mod route {
    pub(crate) const FIXED_WINDOW: u8 = 0;
    pub(crate) const TOKEN_BUCKET: u8 = 1;
    pub(crate) const SLIDING_LOG: u8 = 2;
    pub(crate) const ANY: u8 = 3;
}

#[repr(u8)]
pub(super) enum Engine {
    FixedWindow(FixedWindow),
    TokenBucket(TokenBucket),
    SlidingLog(SlidingLog),
    Custom(Custom),
    Exempt,
}

impl Engine {
    #[inline(always)]
    pub(super) fn route(&self) -> u8 {
        match self {
            Self::FixedWindow(_) => route::FIXED_WINDOW,
            Self::TokenBucket(_) => route::TOKEN_BUCKET,
            Self::SlidingLog(_) => route::SLIDING_LOG,
            Self::Custom(_) | Self::Exempt => route::ANY,
        }
    }

    pub(super) fn counter(&self) -> Option<&dyn Counter> {
        match self {
            Self::FixedWindow(counter) => Some(counter),
            Self::TokenBucket(counter) => Some(counter),
            _ => None,
        }
    }
}

/// What becomes of a key's usage when its policy changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    Afresh,
    /// What counts at this time, or at the key's newest request if that is later, goes on
    /// counting if the strategy is the same.
    CarryAt(u64),
}

/// Aligned so that the `Arc` counts, which inserts write, have a cache line of their own.
#[repr(align(128))]
pub(crate) struct Rules {
    successor: OnceLock<(Arc<Rules>, Handover)>,
    pub(super) engine: Engine,
    /// The width of the value in a state word, unless a state needs another.
    pub(super) value_bits: u32,
    pub(super) clock: Clock,
    pub(crate) terms: Terms,
    /// `None` for an exemption.
    pub(super) policy: Option<Policy>,
    /// The same along a chain for as long as usage carries over.
    pub(super) epoch: u64,
    /// The number of rules before these in their chain.
    pub(super) serial: u64,
}

impl Rules {
    pub(super) fn new(policy: Option<Policy>) -> Self {
        let (engine, clock) = match &policy {
            Some(policy) => prepare(policy),
            None => (Engine::Exempt, Clock::resolving(u64::MAX)),
        };
        let value_bits = match &engine {
            Engine::SlidingLog(log) => ring::total_bits(log),
            other => other.counter().map_or(0, |c| bit_width(c.max_used())),
        };
        Self {
            successor: OnceLock::new(),
            engine,
            value_bits,
            clock,
            terms: policy.as_ref().map_or(Terms::EXEMPT, Terms::of),
            policy,
            epoch: unique_id(),
            serial: 0,
        }
    }

    #[inline(always)]
    pub(super) fn successor(&self) -> Option<&(Arc<Rules>, Handover)> {
        self.successor.get()
    }

    /// The route on the live clock in the low byte, and at the caller's time in the next.
    pub(super) fn routes(&self) -> usize {
        let route = self.engine.route();
        let is_coarse = self.clock.lag_millis(When::Live) != 0;
        u16::from_le_bytes([if is_coarse { route } else { route::ANY }, route]).into()
    }

    pub(super) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        let mut rules = self;
        while let Some((next, _)) = rules.successor() {
            rules = next;
        }
        rules
    }

    /// Whether usage under these rules still counts under `policy`.
    pub(super) fn carries_over_to(&self, policy: Option<&Policy>) -> bool {
        self.policy.as_ref().map(Policy::strategy) == policy.map(Policy::strategy)
    }

    /// Links the end of a chain to `policy`. Gives the handover, or `None` if nothing changed.
    pub(super) fn supersede(&self, policy: &Policy, wanted: Handover) -> Option<Handover> {
        if wanted != Handover::Afresh && self.policy.as_ref() == Some(policy) {
            return None;
        }
        let mut next = Self::new(Some(policy.clone()));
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

/// The engine for a policy, and a clock that resolves the shortest interval it depends on.
fn prepare(policy: &Policy) -> (Engine, Clock) {
    let by_window = Clock::resolving(policy.window_millis());
    match policy.strategy() {
        StrategyKind::FixedWindow => (Engine::FixedWindow(FixedWindow::new(policy)), by_window),
        StrategyKind::SlidingWindow => (Engine::SlidingLog(SlidingLog::new(policy)), by_window),
        StrategyKind::TokenBucket => (
            Engine::TokenBucket(TokenBucket::new(policy)),
            Clock::resolving(TokenBucket::refill_millis(policy)),
        ),
        StrategyKind::Custom(strategy) => {
            let (strategy, policy) = (strategy.clone(), policy.clone());
            (
                Engine::Custom(Custom { strategy, policy }),
                Clock::precise(),
            )
        }
    }
}

/// A number that the process gives out once.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
