//! Whether a request that cannot pass now is to be held, and for how long.

use std::time::Duration;

use super::attempt::Attempt;
use super::rule::Match;
use crate::Key;

/// The first limit for which earlier requests of this key are being held.
#[inline(always)]
pub(super) fn queue_ahead<'a>(matches: &'a [Match<'a>]) -> Option<&'a Match<'a>> {
    matches
        .iter()
        .find(|matched| !matched.delay().is_zero() && has_waiter(matched))
}

#[inline(never)]
fn has_waiter(matched: &Match<'_>) -> bool {
    let queue = matched.engines()[0].queue(matched.key.as_key());
    queue.queues.has_waiter(|| queue.key)
}

pub(super) struct Hold<'a> {
    /// The limit in whose queue the request is to wait.
    pub(super) matched: &'a Match<'a>,
    /// The time until all the limits that refused have room.
    pub(super) pause: Duration,
    pub(super) timeout: Duration,
}

impl<'a> Attempt<'a> {
    /// Turns peeks into denials, for a request that must let those ahead of it go first.
    pub(super) fn wait_behind(&mut self, ahead: &Match<'_>) {
        for decided in &mut self.decisions {
            if std::ptr::eq(decided.matched, ahead) && decided.decision.makes_wait() {
                decided.decision = decided.decision.behind_others();
            }
        }
    }

    /// How to delay the request. `None` if it has passed, or if a limit that refused it will have
    /// no room within that limit's delay.
    pub(super) fn hold(&self, slept: Duration) -> Option<Hold<'a>> {
        let refusals = || {
            self.decisions
                .iter()
                .filter(|decided| !decided.decision.is_allowed())
        };
        let timeout = refusals().map(|decided| decided.matched.delay()).min()?;
        let left = timeout.saturating_sub(slept);
        let pause =
            refusals().try_fold(Duration::ZERO, |longest, decided| match decided.engine {
                Some(_) => Some(longest.max(decided.decision.retry_after()?)),
                // There is no telling when a permit will be free, so wait for all the time that is
                // left. Freeing a permit wakes the queue.
                None => Some(longest.max(left)),
            })?;
        let matched = refusals().next()?.matched;
        (!left.is_zero() && pause <= left).then_some(Hold {
            matched,
            pause,
            timeout,
        })
    }
}
