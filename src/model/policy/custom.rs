//! The interface for strategies written outside this crate.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Policy;
use crate::model::error::Error;

/// A rate-limiting algorithm, as a pure transition on one key's state.
///
/// The engine does the rest: sharding, the compare-and-swap that commits a new state, reclaiming
/// the old one, eviction, shadow mode and statistics. Under contention it calls a method again
/// and discards the earlier result, so methods must have no side effects.
///
/// All times are milliseconds on the limiter's time line. For one key, `now` is never earlier
/// than its newest admitted request.
///
/// ```
/// use ringlimit::{Policy, Registry, Strategy, Verdict};
///
/// /// One request, then silence for a whole window.
/// struct Cooldown;
///
/// impl Strategy for Cooldown {
///     /// When the key may go again.
///     type State = u64;
///
///     fn decide(&self, policy: &Policy, state: Option<&u64>, now: u64, cost: u32) -> Verdict<u64> {
///         match state {
///             Some(&free_at) if now < free_at => Verdict::Deny { remaining: 0, retry_at: free_at },
///             _ if cost == 0 => Verdict::Allow { remaining: 1, state: now },
///             _ => Verdict::Allow { remaining: 0, state: now + policy.window_millis() },
///         }
///     }
///
///     fn expires_at(&self, _: &Policy, free_at: &u64) -> u64 {
///         *free_at
///     }
/// }
///
/// let registry = Registry::new();
/// registry.register_strategy("cooldown", Cooldown)?;
/// registry.add_resource("sms", "cooldown", "1/30s")?;
/// assert!(registry.is_allowed("sms", 0));
/// assert!(!registry.is_allowed("sms", 29));
/// # Ok::<(), ringlimit::Error>(())
/// ```
pub trait Strategy: Send + Sync + 'static {
    /// What is kept for each key.
    type State: Send + Sync + 'static;

    /// Decides a request. `state` is `None` for a key with no usage.
    ///
    /// A cost of 0 asks what remains: the engine passes the request and stores nothing.
    fn decide(
        &self,
        policy: &Policy,
        state: Option<&Self::State>,
        now: u64,
        cost: u32,
    ) -> Verdict<Self::State>;

    /// The time from which `state` decides like no state at all, so that it may be evicted.
    fn expires_at(&self, policy: &Policy, state: &Self::State) -> u64;

    /// The state that a key keeps when its policy is updated at `now`.
    /// The default, `None`, starts afresh.
    fn carry_over(
        &self,
        old: &Policy,
        new: &Policy,
        state: &Self::State,
        now: u64,
    ) -> Option<Self::State> {
        let _ = (old, new, state, now);
        None
    }

    /// The state after giving back up to `units` of a request admitted at `charged_at`, and how
    /// many units that returned. The default, `None`, makes refunds an error.
    fn refund(
        &self,
        policy: &Policy,
        state: &Self::State,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Option<(Self::State, u32)> {
        let _ = (policy, state, charged_at, now, units);
        None
    }
}

/// What a [`Strategy`] makes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<S> {
    /// The request passes.
    Allow {
        /// Units left after it.
        remaining: u32,
        /// The key's state with the request recorded.
        state: S,
    },
    /// The request does not fit now.
    Deny {
        /// Units left.
        remaining: u32,
        /// The earliest time at which it fits if nothing else arrives.
        retry_at: u64,
    },
    /// The cost can never fit.
    Never {
        /// Units left.
        remaining: u32,
    },
}

/// A [`Strategy`] with a name, for [`StrategyKind::Custom`](crate::StrategyKind::Custom).
///
/// Clones are the same strategy. Two values made by separate calls are different strategies, so
/// an update from one to the other starts afresh.
#[derive(Clone)]
pub struct CustomStrategy(Arc<Named<dyn Erased>>);

struct Named<S: ?Sized> {
    name: String,
    strategy: S,
}

impl CustomStrategy {
    /// Names a strategy. The name is made of ASCII letters, digits, `-`, `_` and `.`.
    pub fn new(name: &str, strategy: impl Strategy) -> Result<Self, Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(allowed) {
            return Err(Error::InvalidStrategyName(name.to_owned()));
        }
        let name = name.to_owned();
        Ok(Self(Arc::new(Named { name, strategy })))
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn erased(&self) -> &dyn Erased {
        &self.0.strategy
    }
}

impl PartialEq for CustomStrategy {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CustomStrategy {}

impl fmt::Debug for CustomStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomStrategy").field(&self.name()).finish()
    }
}

/// A custom strategy's state, with its type erased.
pub(crate) type AnyState = Arc<dyn Any + Send + Sync>;

/// [`Strategy`] over [`AnyState`], so that it can be a trait object.
pub(crate) trait Erased: Send + Sync {
    fn decide(
        &self,
        policy: &Policy,
        state: Option<&AnyState>,
        now: u64,
        cost: u32,
    ) -> Verdict<AnyState>;

    fn expires_at(&self, policy: &Policy, state: &AnyState) -> u64;

    fn carry_over(
        &self,
        old: &Policy,
        new: &Policy,
        state: &AnyState,
        now: u64,
    ) -> Option<AnyState>;

    fn refund(
        &self,
        policy: &Policy,
        state: &AnyState,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Option<(AnyState, u32)>;
}

impl<S: Strategy> Erased for S {
    fn decide(
        &self,
        policy: &Policy,
        state: Option<&AnyState>,
        now: u64,
        cost: u32,
    ) -> Verdict<AnyState> {
        let state = state.and_then(|state| state.downcast_ref());
        match Strategy::decide(self, policy, state, now, cost) {
            Verdict::Allow { remaining, state } => Verdict::Allow {
                remaining,
                state: Arc::new(state),
            },
            Verdict::Deny {
                remaining,
                retry_at,
            } => Verdict::Deny {
                remaining,
                retry_at,
            },
            Verdict::Never { remaining } => Verdict::Never { remaining },
        }
    }

    fn expires_at(&self, policy: &Policy, state: &AnyState) -> u64 {
        let state = state.downcast_ref();
        state.map_or(0, |state| Strategy::expires_at(self, policy, state))
    }

    fn carry_over(
        &self,
        old: &Policy,
        new: &Policy,
        state: &AnyState,
        now: u64,
    ) -> Option<AnyState> {
        let carried = Strategy::carry_over(self, old, new, state.downcast_ref()?, now)?;
        Some(Arc::new(carried))
    }

    fn refund(
        &self,
        policy: &Policy,
        state: &AnyState,
        charged_at: u64,
        now: u64,
        units: u32,
    ) -> Option<(AnyState, u32)> {
        let state = state.downcast_ref()?;
        let (state, returned) = Strategy::refund(self, policy, state, charged_at, now, units)?;
        Some((Arc::new(state), returned))
    }
}
