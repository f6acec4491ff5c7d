//! Whether a request that cannot pass now is to be held, where, and for how long.

use std::time::Duration;

use super::attempt::{Attempt, LimitDecision};
use crate::http::request::rule::Match;
use crate::{Denial, Key};

/// The first rule that holds earlier requests of this key. `has_had_its_turn` says, for a
/// limiter's id, whether the request has already been first in that queue.
#[inline(always)]
pub(crate) fn queue_ahead<'a>(
    matches: &'a [Match<'a>],
    has_had_its_turn: impl Fn(u64) -> bool,
) -> Option<&'a Match<'a>> {
    (matches.iter()).find(|matched| {
        !matched.delay().is_zero() && !has_had_its_turn(matched.main().id()) && has_waiter(matched)
    })
}

#[inline(never)]
fn has_waiter(matched: &Match<'_>) -> bool {
    let queue = matched.main().queue(matched.key.as_key());
    queue.queues.has_waiter(|| queue.key)
}

pub(crate) struct Delay<'a> {
    /// The rule that keeps the request waiting longest. It waits in that one's queue, where it holds
    /// up nobody whom the other rules would let through.
    pub(crate) matched: &'a Match<'a>,
    /// The time until all the limits that refused have room.
    pub(crate) pause: Duration,
    pub(crate) timeout: Duration,
}

impl<'a> Attempt<'a> {
    /// Turns peeks into denials, for a request that must let those ahead of it go first.
    pub(crate) fn wait_behind(&mut self, ahead: &'a Match<'a>) {
        for decided in &mut self.decisions {
            if std::ptr::eq(decided.matched, ahead) && decided.decision.makes_wait() {
                decided.decision = decided.decision.behind_others();
            }
        }
        if let Some(most) = ahead.in_flight().filter(|_| ahead.plan.limits.is_empty()) {
            self.refuse_permit(ahead, most);
        }
    }

    /// How to delay the request. `None` if it has passed, or if a limit that refused it will have
    /// no room within that limit's delay.
    pub(crate) fn hold(&self, slept: Duration) -> Option<Delay<'a>> {
        let timeout = self
            .refusals()
            .map(|decided| decided.matched.delay())
            .min()?;
        let left = timeout.saturating_sub(slept);
        let mut longest = None::<(Duration, _)>;
        for decided in self.refusals() {
            // There is no telling when a permit will be free, so wait for all the time that is left.
            // Freeing a permit wakes the queue.
            let pause = decided
                .limit
                .map_or(Some(left), |_| decided.decision.retry_after())?;
            longest = longest
                .filter(|(other, _)| *other >= pause)
                .or(Some((pause, decided.matched)));
        }
        let (pause, matched) = longest?;
        (!left.is_zero() && pause <= left).then_some(Delay {
            matched,
            pause,
            timeout,
        })
    }

    /// Whether it was kept from starting a lockout only because the request might have been held.
    pub(crate) fn has_spared_a_lockout(&self) -> bool {
        self.refusals().any(
            |LimitDecision {
                 matched,
                 limit,
                 decision,
             }| {
                let policy = |limit: &crate::http::request::plan::PlanLimit| {
                    (limit
                        .limiter
                        .engine()
                        .override_of(matched.key.as_key())
                        .flatten())
                    .unwrap_or_else(|| limit.limiter.policy())
                };
                !self.may_lock(matched)
                    && decision.denial() == Some(Denial::OverLimit)
                    && !decision.is_lockout()
                    && limit.is_some_and(|limit| policy(limit).lockout().is_some())
            },
        )
    }

    fn refusals(&self) -> impl Iterator<Item = &LimitDecision<'a>> {
        self.decisions
            .iter()
            .filter(|decided| !decided.decision.is_allowed())
    }
}
