//! *Rules* are a policy compiled for deciding requests. Each set of rules links to the one that
//! replaced it.
//!
//! A segment names the rules of the keys in it, and a key with a node of its own names its own.
//! A policy changes by linking those rules to a successor. That one write is the point at which the
//! change takes effect for all keys; their states are converted afterwards. Rules are freed when
//! the last segment and node have left them.

pub(super) mod leap;

use std::sync::Arc;

use crate::model::id::unique_id;

use self::leap::Leap;
use super::plan::{Plans, PreparedPlan};
use crate::model::decision::PolicyInfo;
use crate::model::policy::{Policy, StrategyKind};
use crate::model::time::Now;
use crate::store::words::deadline::Deadlines;
use crate::store::words::frame::{SLOT_LOW_BITS, Split};
use crate::store::words::ring;
use crate::strategies::bit_width;
use crate::strategies::counter::Counter;
use crate::strategies::custom::Custom;
use crate::strategies::envelope::Envelope;
use crate::strategies::fixed_window::{CalendarWindow, FixedWindow};
use crate::strategies::sliding_log::{SlidingLog, TICK_BITS};
use crate::strategies::token_bucket::TokenBucket;
use crate::sync::{Guard, OnceLock, Published};

/// The most that a log's limit times its window in ticks may come to, if a time and a total are to
/// share one word.
const MAX_UNIT_TICKS: u128 = 1 << 60;

/// With a wider value, a word has bits for less than 16 seconds of time. An inline state would then
/// run out of time so often that the key is better off with a node of its own.
const MAX_PLAIN_VALUE_BITS: u32 = 46;

#[repr(u8)]
pub(crate) enum Algorithm {
    FixedWindow(FixedWindow),
    TokenBucket(TokenBucket),
    SlidingLog(SlidingLog),
    Calendar(Box<CalendarWindow>),
    Custom(Box<Custom>),
    Exempt,
}

impl Algorithm {
    fn of(policy: &Policy, with_plans: Option<Envelope>) -> Self {
        match policy.strategy() {
            _ if let Some(window) = CalendarWindow::of(policy) => Self::Calendar(window),
            StrategyKind::FixedWindow => Self::FixedWindow(FixedWindow::new(policy)),
            StrategyKind::SlidingWindow => Self::SlidingLog(SlidingLog::new(policy)),
            StrategyKind::TokenBucket => Self::TokenBucket(TokenBucket::new(policy, with_plans)),
            StrategyKind::Custom(strategy) => {
                let (strategy, policy) = (strategy.clone(), policy.clone());
                Self::Custom(Box::new(Custom { strategy, policy }))
            }
        }
    }

    #[inline]
    pub(crate) fn counter(&self) -> Option<&dyn Counter> {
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
    pub(crate) algorithm: Algorithm,
    pub(crate) info: PolicyInfo,
    /// 0 for none.
    pub(crate) lockout_millis: u64,
    /// The meter of the plans that these rules take, or 0 if they take none.
    pub(crate) meter: u64,
    /// How an inline state is divided.
    pub(crate) slot_split: Split,
    /// How the words of a log's ring are divided.
    pub(crate) ring_split: Split,
    pub(crate) deadlines: Deadlines,
    successor: OnceLock<(Arc<Rules>, Handover)>,
    leap: Published<Leap>,
    /// The width of the value in a state of one word.
    pub(crate) value_bits: u32,
    /// The low bits of a tick that a log's ring has no room for.
    pub(crate) dropped_bits: u32,
    /// Whether a key under these rules can be plain. If not, each key needs a node of its own.
    pub(crate) allows_plain: bool,
    /// The range of limits that covers the policy and the plans.
    pub(crate) envelope: Envelope,
    /// `None` for an exemption.
    pub(crate) policy: Option<Policy>,
    /// Rules have the epoch of their predecessor if its usage carries over to them, and otherwise a
    /// new one.
    pub(crate) epoch: u64,
    /// The number of rules before these in their chain.
    pub(crate) serial: u64,
}

impl Rules {
    /// The rules for keys with no override.
    pub(crate) fn for_all(policy: Policy, plans: Option<Plans>) -> Self {
        let mut rules = Self::new(Some(policy), plans);
        let is_custom = matches!(rules.algorithm, Algorithm::Custom(_));
        rules.allows_plain =
            !is_custom && rules.dropped_bits == 0 && rules.value_bits <= MAX_PLAIN_VALUE_BITS;
        rules
    }

    /// The rules of an override or, with no policy, of an exemption.
    pub(crate) fn for_one_key(policy: Option<Policy>) -> Self {
        Self::new(policy, None)
    }

    fn new(policy: Option<Policy>, plans: Option<Plans>) -> Self {
        let own = policy.as_ref().map(Envelope::of).unwrap_or_default();
        let with_plans = plans.map(|plans| own.with(plans.envelope));
        let algorithm = |policy| Algorithm::of(policy, with_plans);
        let mut rules = Self {
            algorithm: policy.as_ref().map_or(Algorithm::Exempt, algorithm),
            info: policy.as_ref().map_or(PolicyInfo::EXEMPT, PolicyInfo::of),
            lockout_millis: policy.as_ref().map_or(0, Policy::lockout_millis),
            meter: plans.map_or(0, |plans| plans.meter),
            slot_split: Split::above(0),
            ring_split: Split::above(0),
            deadlines: Deadlines::default(),
            successor: OnceLock::new(),
            leap: Published::new(),
            value_bits: 0,
            dropped_bits: 0,
            allows_plain: false,
            envelope: with_plans.unwrap_or(own),
            policy,
            epoch: unique_id(),
            serial: 0,
        };
        if let Some(counter) = rules.algorithm.counter() {
            let max_used = counter.max_used(&rules.envelope);
            rules.value_bits = bit_width(max_used) + counter.fraction_bits();
        } else if let Algorithm::SlidingLog(log) = rules.algorithm {
            let most = rules.envelope.capacity;
            if u128::from(most) * u128::from(log.window) > MAX_UNIT_TICKS {
                rules.dropped_bits = TICK_BITS;
            }
            rules.value_bits = bit_width(most);
            rules.ring_split = ring::split_for(most, log.window >> rules.dropped_bits);
            if plans.is_none() {
                rules.deadlines = Deadlines::for_log(&log);
            }
        }
        rules.slot_split = Split::above(rules.value_bits.min(MAX_PLAIN_VALUE_BITS) + SLOT_LOW_BITS);
        rules
    }

    #[inline(always)]
    pub(crate) fn takes(&self, plan: &PreparedPlan) -> bool {
        self.meter == plan.meter
    }

    pub(crate) fn plans(&self) -> Option<Plans> {
        let (meter, envelope) = (self.meter, self.envelope);
        (meter != 0).then_some(Plans { meter, envelope })
    }

    #[inline(always)]
    pub(crate) fn successor(&self) -> Option<&(Arc<Rules>, Handover)> {
        self.successor.get()
    }

    #[inline(always)]
    pub(crate) fn is_outdated(&self) -> bool {
        self.successor().is_some()
    }

    #[inline]
    pub(crate) fn latest<'g>(self: &'g Arc<Self>, guard: &'g Guard) -> &'g Arc<Self> {
        let mut rules = self;
        while let Some((next, _)) = rules.successor() {
            rules = rules.leap.load(guard).map_or(next, |leap| &leap.to);
        }
        rules
    }

    /// 0 for an exemption.
    pub(crate) fn window_millis(&self) -> u64 {
        self.policy.as_ref().map_or(0, Policy::window_millis)
    }

    /// The millisecond on the clock that the strategy follows.
    pub(crate) fn time(&self, now: Now) -> u64 {
        (self.algorithm.counter())
            .map_or(now.steady, |counter| counter.time(now))
            .millis
    }

    /// Whether usage under these rules still counts under `policy`.
    pub(crate) fn carries_over_to(&self, policy: Option<&Policy>) -> bool {
        self.policy.as_ref().map(Policy::strategy) == policy.map(Policy::strategy)
    }

    /// Gives these rules, which must be the newest, a successor. Returns what happens to usage.
    pub(crate) fn supersede(
        &self,
        policy: &Policy,
        plans: Option<Plans>,
        wanted: Handover,
    ) -> Option<Handover> {
        let mut next = Self::for_all(policy.clone(), plans);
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
        self.leap = Published::new();
        let mut link = self.successor.take();
        while let Some(mut next) = link.and_then(|(next, _)| Arc::into_inner(next)) {
            link = next.successor.take();
        }
    }
}
