//! Decides each user's requests in turn, on a real limiter.
//!
//! Keys never affect one another, so each user's requests can be decided in one go, which keeps
//! the limiter's state in cache however many users there are. Time must not run backwards in a
//! limiter, so the users take turns at one key: each history is moved by whole windows to where
//! the one before has expired. That changes no decision. Months differ in length, so under
//! those the key is reset instead.

use std::time::Duration;

use ringlimit::{Policy, RateLimiter};

use super::limits::Window;
use crate::input::text::time::MAX_MILLIS;
use crate::traffic::History;

const KEY: u8 = 0;

pub struct Judge<'a> {
    policy: &'a Policy,
    limiter: RateLimiter,
    /// After this long without a request, a key's usage has expired.
    rest_millis: u64,
    /// The start of the first window that the next user may have.
    free_from: u64,
    is_in_months: bool,
}

impl<'a> Judge<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let windows_to_refill = policy.burst().div_ceil(policy.limit().max(1));
        Self {
            policy,
            limiter: RateLimiter::with_policy(policy.clone()),
            rest_millis: u64::from(windows_to_refill) * policy.window_millis(),
            free_from: 0,
            is_in_months: Window::of(policy).months.is_some(),
        }
    }

    /// Reports each request's position, its time and whether it is allowed.
    #[inline]
    pub fn decide(&mut self, history: History<'_>, mut report: impl FnMut(usize, u64, bool)) {
        let window = self.policy.window_millis();
        let mut origin = history.get(0).millis / window * window;
        if self.is_in_months {
            self.limiter.reset(KEY);
            (origin, self.free_from) = (0, 0);
        }
        let length = history.get(history.positions().len() - 1).millis - origin;
        if self.free_from + length > MAX_MILLIS {
            *self = Self::new(self.policy);
        }

        for (request, &position) in history.iter().zip(history.positions()) {
            let time = Duration::from_millis(self.free_from + (request.millis - origin));
            let decision = self.limiter.at(time).check_n(KEY, request.cost);
            report(position as usize, request.millis, decision.is_allowed());
        }
        self.free_from += (length + self.rest_millis).next_multiple_of(window);
    }
}
