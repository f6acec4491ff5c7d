//! The answer to a request.

use std::fmt;
use std::time::Duration;

use super::policy::{Policy, StrategyKind};

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Denial {
    /// The key has too little quota now. Waiting helps.
    OverLimit = 1,
    /// The cost is more than the policy ever admits at once.
    NeverFits = 2,
    /// The key is new and the limiter holds as many live keys, or bytes, as it may.
    KeyCapReached = 3,
    /// The caller's timestamp lies past 10^13 seconds.
    TimeOutOfRange = 4,
    /// The shared store did not answer, and the limiter is set to fail closed.
    Unavailable = 5,
}

/// The policy as far as a decision reports it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PolicyInfo {
    /// The window in milliseconds, above one byte of flags.
    window_and_flags: u64,
    limit: u32,
}

/// The low bits of the flags hold a [`Denial`], or 0.
const DENIAL: u64 = 0b111;
const SHADOW: u64 = 1 << 3;
const DEGRADED: u64 = 1 << 4;
const EXEMPT: u64 = 1 << 5;
const CUSTOM: u64 = 1 << 6;
const LOCKOUT: u64 = 1 << 7;
const WINDOW_SHIFT: u32 = 8;

impl PolicyInfo {
    pub(crate) const EXEMPT: Self = Self {
        window_and_flags: EXEMPT,
        limit: u32::MAX,
    };

    pub(crate) fn of(policy: &Policy) -> Self {
        let shadow = if policy.is_shadow() { SHADOW } else { 0 };
        let custom = match policy.strategy() {
            StrategyKind::Custom(_) => CUSTOM,
            _ => 0,
        };
        Self {
            window_and_flags: policy.window_millis() << WINDOW_SHIFT | shadow | custom,
            limit: policy.limit(),
        }
    }

    /// A decision under this policy. `wait_millis` runs until a denied request fits or, for
    /// any other, until `remaining` next grows.
    #[inline(always)]
    pub(crate) fn decision(
        self,
        denial: Option<Denial>,
        remaining: u32,
        wait_millis: u64,
        reset_millis: u64,
    ) -> Decision {
        Decision {
            wait_millis,
            reset_millis,
            window_and_flags: self.window_and_flags | denial.map_or(0, |denial| denial as u64),
            limit: self.limit,
            remaining,
        }
    }

    /// A denial that does not come from the key's usage.
    pub(crate) fn refusal(self, denial: Denial) -> Decision {
        self.decision(Some(denial), 0, 0, 0)
    }
}

/// Whether a request may go ahead, and where its key stands.
///
/// Waits count from the time of the request, and are rounded up to whole milliseconds.
///
/// ```
/// use std::time::Duration;
///
/// let limiter = ringlimit::RateLimiter::new(1, 10)?;
/// assert!(limiter.at(Duration::ZERO).check("alice").is_allowed());
///
/// let second = limiter.at(Duration::from_secs(4)).check("alice");
/// assert_eq!(second.denial(), Some(ringlimit::Denial::OverLimit));
/// assert_eq!(second.retry_after(), Some(Duration::from_secs(6)));
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use = "a denied request goes ahead unless the caller stops it"]
pub struct Decision {
    wait_millis: u64,
    reset_millis: u64,
    window_and_flags: u64,
    limit: u32,
    remaining: u32,
}

impl Decision {
    /// For a request that must let earlier ones go first. Its wait is not known, so it gets the
    /// shortest possible: 1 ms.
    pub(crate) fn behind_others(self) -> Self {
        if self.would_deny() {
            return self;
        }
        Self {
            window_and_flags: self.window_and_flags | Denial::OverLimit as u64,
            wait_millis: 1,
            ..self
        }
    }

    /// Whether a request must wait behind its key's queue. False under a shadow policy or an exemption,
    /// where any queue is about to empty.
    pub(crate) fn makes_wait(&self) -> bool {
        !self.is_shadow() && !self.is_exempt()
    }

    /// The denial from a limit on requests in flight. Such a limit has no window and no known wait, so
    /// the wait is given as one second.
    #[cfg(feature = "http")]
    pub(crate) fn of_full_slots(limit: u32, is_shadow: bool) -> Self {
        let window_and_flags = if is_shadow { SHADOW } else { 0 };
        PolicyInfo {
            window_and_flags,
            limit,
        }
        .decision(Some(Denial::OverLimit), 0, 1_000, 1_000)
    }

    /// This decision once its charge has been changed from `reserved` units to `cost`.
    #[cfg(feature = "http")]
    pub(crate) fn settled(self, reserved: u32, cost: u32) -> Self {
        let remaining = self.remaining.saturating_add(reserved).saturating_sub(cost);
        Self { remaining, ..self }
    }

    /// A filler for a variable that is overwritten before it is read.
    pub(crate) const PLACEHOLDER: Self = Self {
        wait_millis: 0,
        reset_millis: 0,
        window_and_flags: 0,
        limit: 0,
        remaining: 0,
    };

    /// Whether the request may go ahead. Always true in shadow mode.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        !self.would_deny() || self.is_shadow()
    }

    /// Whether the policy's verdict is to deny, enforced or not.
    #[inline]
    pub fn would_deny(&self) -> bool {
        self.window_and_flags & DENIAL != 0
    }

    /// Why the request was denied or, in shadow mode, would have been.
    #[inline]
    pub fn denial(&self) -> Option<Denial> {
        match self.window_and_flags & DENIAL {
            0 => None,
            1 => Some(Denial::OverLimit),
            2 => Some(Denial::NeverFits),
            3 => Some(Denial::KeyCapReached),
            4 => Some(Denial::TimeOutOfRange),
            _ => Some(Denial::Unavailable),
        }
    }

    /// Units that the key can still spend at once, after this request.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// The shortest wait after which the same request passes if nothing else arrives.
    /// `Some` only when the request was denied and waiting helps.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        let enforced_denial = self.window_and_flags & (DENIAL | SHADOW);
        (enforced_denial == Denial::OverLimit as u64).then(|| self.refill_after())
    }

    /// The wait until more quota appears: enough for the request if it was over the limit, else
    /// one more unit. Zero when the quota is whole.
    #[inline]
    pub fn refill_after(&self) -> Duration {
        Duration::from_millis(self.wait_millis)
    }

    /// The wait until the quota is whole again if nothing else arrives.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_millis(self.reset_millis)
    }

    /// The limit of the policy that decided, which is the key's override if it has one.
    #[inline]
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// The window of the policy that decided.
    #[inline]
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.window_and_flags >> WINDOW_SHIFT)
    }

    /// Whether the policy that decided is in shadow mode.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.window_and_flags & SHADOW != 0
    }

    /// Whether the key is exempt. Limit and remaining are then `u32::MAX` and the window is zero.
    #[inline]
    pub fn is_exempt(&self) -> bool {
        self.window_and_flags & EXEMPT != 0
    }

    /// Whether the decision was made without the key's true state: the key passed untracked at
    /// the key cap, or a shared store did not answer.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.window_and_flags & DEGRADED != 0
    }

    /// Whether the key is [locked out](Policy::with_lockout), by this request or an earlier one.
    #[inline]
    pub fn is_lockout(&self) -> bool {
        self.window_and_flags & LOCKOUT != 0
    }

    #[inline(always)]
    pub(crate) fn with_lockout(mut self, is_locked_out: bool) -> Self {
        self.window_and_flags |= u64::from(is_locked_out) * LOCKOUT;
        self
    }

    /// This decision for a key whose lockout has `millis` milliseconds left.
    #[cfg(feature = "redis")]
    pub(crate) fn locked_out(self, millis: u64) -> Self {
        let waits_for_usage = self.denial() == Some(Denial::OverLimit) || self.remaining == 0;
        Self {
            wait_millis: millis.max(self.wait_millis * u64::from(waits_for_usage)),
            reset_millis: millis.max(self.reset_millis),
            window_and_flags: self.window_and_flags & !DENIAL | Denial::OverLimit as u64 | LOCKOUT,
            remaining: 0,
            ..self
        }
    }

    pub(crate) fn degraded(mut self) -> Self {
        self.window_and_flags |= DEGRADED;
        self
    }

    #[inline]
    pub(crate) fn is_custom(&self) -> bool {
        self.window_and_flags & CUSTOM != 0
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("denial", &self.denial())
            .field("remaining", &self.remaining)
            .field("refill_after", &self.refill_after())
            .field("reset_after", &self.reset_after())
            .field("limit", &self.limit)
            .field("window", &self.window())
            .field("lockout", &self.is_lockout())
            .field("shadow", &self.is_shadow())
            .field("degraded", &self.is_degraded())
            .finish()
    }
}
