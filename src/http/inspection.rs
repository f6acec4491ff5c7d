//! What an operator is told about keys.

use std::time::Duration;

use super::request::rule::Reason;

/// Where one key stands, from [`Resource::inspect`](super::Resource::inspect).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// The key as text, masked if it is a secret.
    pub key: String,
    /// The name of a tier, or `"default"`, `"override"` or `"exempt"`.
    pub plan: String,
    /// Why it has that plan.
    pub reason: Reason,
    /// Each window of the resource, whether or not the plan names it. Those of the resource's own
    /// limits come first, in their order.
    pub windows: Vec<Window>,
    /// If it is locked out, the wait until it can pass.
    pub lockout: Option<Duration>,
    /// Its requests that are running in this process.
    pub in_flight: u32,
    /// How many of those the plan allows.
    pub max_in_flight: Option<u32>,
}

impl Inspection {
    /// Whether a request of one unit would be refused now.
    pub fn is_refused(&self) -> bool {
        self.windows.iter().any(|window| window.refuses)
            || self
                .max_in_flight
                .is_some_and(|most| self.in_flight >= most)
    }
}

/// A key's usage of one window.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The name of its limiter, such as `api/1s`.
    pub name: String,
    /// Its length. A month counts as 30 days here.
    pub window: Duration,
    /// The units that count. After a settlement or a change of plan they can be more than the limit.
    pub used: u64,
    /// What the key's plan allows. `None` if the plan does not name this window.
    pub limit: Option<u32>,
    /// The units that it can still spend at once, if there is a limit.
    pub remaining: Option<u32>,
    /// The wait until nothing counts any more.
    pub reset_after: Duration,
    /// Whether this window would refuse a request of one unit now.
    pub refuses: bool,
    /// If so, and if waiting helps, the wait.
    pub retry_after: Option<Duration>,
}

/// The heaviest keys of one window, from [`Resource::top`](super::Resource::top).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Top {
    /// The name of its limiter.
    pub name: String,
    /// Its length.
    pub window: Duration,
    /// Each key as text, masked if it is a secret, with the units that it has used. Heaviest first.
    pub keys: Vec<(String, u64)>,
}
