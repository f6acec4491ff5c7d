//! Several limits on one request.

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::shared::Shared;
use crate::model::decision::{Decision, Denial};
use crate::model::key::KeyRef;
use crate::model::time::When;
use crate::store::joint::{Claim, FEW, decide_jointly};

/// A cost for one key of one limiter, from [`RateLimiter::charge`](crate::RateLimiter::charge).
/// Nothing happens until it is given to [`check_all`].
#[derive(Clone, Copy)]
#[must_use = "a charge does nothing until it is given to `check_all`"]
pub struct Charge<'a> {
    shared: &'a Shared,
    key: KeyRef<'a>,
    cost: u32,
    /// `None` if the caller's time is out of range.
    when: Option<When>,
}

impl<'a> Charge<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Shared, key: KeyRef<'a>, cost: u32, when: Option<When>) -> Self {
        Self {
            shared,
            key,
            cost,
            when,
        }
    }
}

impl fmt::Debug for Charge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge")
            .field("limit", &self.shared.name)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}

/// Decides one request against several limits: all are charged, or none.
///
/// No limit is ever exceeded. A request that loses a race for a later limit has its earlier
/// charges rolled back, and in that instant a racing caller may be denied because of them.
/// A custom strategy with no refund cannot be rolled back, so give a group at most one.
///
/// A shadow limit never denies the group. Charges for the same key of the same limiter add up.
///
/// ```
/// use ringlimit::{Policy, RateLimiter, check_all};
///
/// let limit = |name, rate| RateLimiter::builder(Policy::parse("sliding-window-log", rate)?).name(name).build();
/// let (user, tenant) = (limit("user", "10/1m")?, limit("tenant", "1/1m")?);
/// let request = [user.charge("alice", 1), tenant.charge("acme", 1)];
///
/// assert!(check_all(&request).is_allowed());
/// let second = check_all(&request);
/// assert_eq!(second.violations().map(|v| v.name).collect::<Vec<_>>(), ["tenant"]);
/// assert_eq!(user.peek("alice").remaining(), 9);
/// # Ok::<(), ringlimit::Error>(())
/// ```
pub fn check_all<'a>(charges: &[Charge<'a>]) -> GroupDecision<'a> {
    let now = When::Live.sampled();
    let mut decisions = SmallVec::<[_; FEW]>::with_capacity(charges.len());
    let mut order = SmallVec::<[_; FEW]>::with_capacity(charges.len());
    let mut is_doomed = false;
    for (index, charge) in charges.iter().enumerate() {
        let Charge { shared, key, .. } = *charge;
        let placeholder = match charge.when {
            Some(when) => {
                let when = if when == When::Live { now } else { when };
                order.push((shared.id, shared.probe(key), index, when));
                Decision::of_class(0)
            }
            None => shared.time_out_of_range(),
        };
        is_doomed |= !placeholder.is_allowed();
        decisions.push(placeholder);
    }
    order.sort_unstable_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    let same_keys = || order.chunk_by(|a, b| a.0 == b.0 && a.1 == b.1);

    let mut claims = SmallVec::<[_; FEW]>::with_capacity(order.len());
    for same in same_keys() {
        let (_, probe, index, when) = same[0];
        let cost = (same.iter()).try_fold(0_u32, |sum, part| sum.checked_add(charges[part.2].cost));
        let store = &charges[index].shared.store;
        if cost.is_none() {
            decisions[index] = store.rules().terms.refusal(Denial::NeverFits);
            is_doomed |= !decisions[index].is_allowed();
        }
        let cost = cost.unwrap_or(0);
        claims.push(Claim {
            store,
            probe,
            cost,
            when,
        });
    }
    if is_doomed {
        claims.iter_mut().for_each(|claim| claim.cost = 0);
    }

    for (same, decision) in same_keys().zip(decide_jointly(&claims)) {
        let refusal = Some(decisions[same[0].2]).filter(Decision::would_deny);
        for part in same {
            decisions[part.2] = refusal.unwrap_or(decision);
        }
    }
    let is_allowed = decisions.iter().all(Decision::is_allowed);
    for (charge, decision) in charges.iter().zip(&decisions) {
        if is_allowed || decision.would_deny() {
            charge.shared.counters.count(decision);
        }
    }
    GroupDecision {
        names: charges.iter().map(|charge| &*charge.shared.name).collect(),
        decisions,
    }
}

/// The answer of [`check_all`].
#[derive(Clone, Debug)]
#[must_use = "a denied request goes ahead unless the caller stops it"]
pub struct GroupDecision<'a> {
    names: SmallVec<[&'a str; FEW]>,
    decisions: SmallVec<[Decision; FEW]>,
}

/// A limit that a request broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation<'a> {
    /// The position of the charge.
    pub index: usize,
    /// The name of its limiter.
    pub name: &'a str,
    /// That limiter's decision.
    pub decision: Decision,
}

impl<'a> GroupDecision<'a> {
    #[cfg(feature = "redis")]
    pub(crate) fn of(parts: impl Iterator<Item = (&'a str, Decision)>) -> Self {
        let (names, decisions) = parts.unzip();
        Self { names, decisions }
    }

    /// Whether the request may go ahead, having been charged to every limit.
    pub fn is_allowed(&self) -> bool {
        self.decisions.iter().all(Decision::is_allowed)
    }

    /// The longest wait among the broken limits. `None` if there are none, or if waiting does
    /// not help with one of them.
    pub fn retry_after(&self) -> Option<Duration> {
        let mut waits = self
            .violations()
            .map(|broken| broken.decision.retry_after());
        waits.try_fold(None, |longest, wait| Some(longest.max(Some(wait?))))?
    }

    /// The enforced limits that denied the request.
    pub fn violations(&self) -> impl Iterator<Item = Violation<'a>> {
        (self.names.iter().zip(&self.decisions).enumerate())
            .filter(|(_, (_, decision))| !decision.is_allowed())
            .map(|(index, (&name, &decision))| Violation {
                index,
                name,
                decision,
            })
    }

    /// Each charge's own decision, in the order given. If the group was denied, a limit that
    /// had room reports what it has left, with nothing charged.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }
}
