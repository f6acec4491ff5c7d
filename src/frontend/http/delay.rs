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
    /// The one in whose queue the request is to wait.
    pub(super) matched: &'a Match<'a>,
    /// Until all the limits that refused have room.
    pub(super) pause: Duration,
    pub(super) timeout: Duration,
}

impl<'a> Attempt<'a> {
    /// Makes peeks into denials for a request that must let those ahead of it go first.
    pub(super) fn wait_behind(&mut self, ahead: &Match<'_>) {
        for answer in &mut self.answers {
            if std::ptr::eq(answer.matched, ahead) && answer.decision.makes_wait() {
                answer.decision = answer.decision.behind_others();
            }
        }
    }

    /// `None` unless some limit has refused, and each that has would have room within its delay.
    pub(super) fn hold(&self, slept: Duration) -> Option<Hold<'a>> {
        let refusals = || {
            self.answers
                .iter()
                .filter(|answer| !answer.decision.is_allowed())
        };
        let timeout = refusals().map(|answer| answer.matched.delay()).min()?;
        let left = timeout.saturating_sub(slept);
        let pause = refusals().try_fold(Duration::ZERO, |longest, answer| match answer.engine {
            Some(_) => Some(longest.max(answer.decision.retry_after()?)),
            // Nobody knows when a permit will be free, but its end wakes the queue.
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
