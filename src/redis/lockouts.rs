//! The lockouts that this process knows of, for when the server is out.
//!
//! They are kept in a token bucket that refills one token a millisecond. A key's debt is then the
//! time left of its lockout, and the key is evicted once that is over.

use std::sync::OnceLock;
use std::time::Duration;

use super::keys::UserKey;
use super::local::LocalLimiter;
use super::terms::Time;
use crate::model::policy::Policy;

pub(super) struct Lockouts {
    /// Allocated at the first lockout.
    debts: OnceLock<LocalLimiter>,
    max_keys: usize,
}

impl Lockouts {
    pub(super) fn new(max_keys: usize) -> Self {
        let debts = OnceLock::new();
        Self { debts, max_keys }
    }

    /// The milliseconds that are left of a key's lockout.
    pub(super) fn left(&self, key: &UserKey, time: Time) -> u64 {
        let debt = |debts: &LocalLimiter| u32::MAX - debts.peek(None, key, time).remaining();
        self.debts.get().map_or(0, debt).into()
    }

    /// Notes that `millis` of a key's lockout are left, up to 49 days. 0 ends a lockout.
    #[inline]
    pub(super) fn set(&self, key: &UserKey, time: Time, millis: u64) {
        let known = self.left(key, time);
        if millis == 0 && known != 0 {
            self.debts().reset(key);
        } else if millis > known {
            let more = (millis.min(u32::MAX.into()) - known) as u32;
            let _ = self.debts().spend(None, key, time, more, None);
        }
    }

    fn debts(&self) -> &LocalLimiter {
        self.debts.get_or_init(|| {
            let policy = Policy::token_bucket(1, Duration::from_millis(1));
            let policy = policy.and_then(|policy| policy.with_burst(u32::MAX));
            LocalLimiter::new(policy.expect("it is in range"), self.max_keys)
                .expect("the cap is not 0")
        })
    }
}
