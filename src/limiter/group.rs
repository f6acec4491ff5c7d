//! Several limits on one request.

use std::fmt;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::shared::LimiterCore;
use crate::model::decision::{Decision, Denial};
use crate::model::key::KeyRef;
use crate::model::time::When;
use crate::store::calls::group::{Claim, FEW, Tickets, decide_group};
use crate::sync::{Guard, pinned};

/// A cost for one key of one limiter, from [`RateLimiter::charge`](crate::RateLimiter::charge).
/// Nothing happens until it is given to [`check_all`].
#[derive(Clone, Copy)]
#[must_use = "a charge does nothing until it is given to `check_all`"]
pub struct Charge<'a> {
    pub(super) shared: &'a LimiterCore,
    pub(super) claim: Claim<'a>,
    /// False if the caller's time is out of range.
    has_valid_time: bool,
}

impl<'a> Charge<'a> {
    #[inline(always)]
    pub(super) fn new(
        shared: &'a LimiterCore,
        key: KeyRef<'a>,
        cost: u32,
        when: Option<When>,
    ) -> Self {
        let claim = Claim {
            store: &shared.store,
            key,
            cost,
            when: when.unwrap_or(When::At(0)),
            plan: None,
            may_lock: true,
            is_reserved: false,
        };
        Self {
            shared,
            claim,
            has_valid_time: when.is_some(),
        }
    }

    #[cfg(feature = "http")]
    #[inline(always)]
    pub(crate) fn locking(mut self, may_lock: bool) -> Self {
        self.claim.may_lock = may_lock;
        self
    }

    /// Asks [`charge_all`](super::charge_all) for a reservation.
    #[cfg(any(feature = "http", feature = "redis"))]
    #[inline(always)]
    pub(crate) fn reserved(mut self, is_reserved: bool) -> Self {
        self.claim.is_reserved = is_reserved;
        self
    }
}

impl fmt::Debug for Charge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge")
            .field("limit", &&*self.shared.name)
            .field("cost", &self.claim.cost)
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
    let mut group = GroupDecision {
        names: SmallVec::new(),
        decisions: smallvec![Decision::PLACEHOLDER; charges.len()],
    };
    pinned(|guard| {
        decide_all(charges, &mut group.decisions, guard);
        let is_allowed = group.is_allowed();
        for (charge, decision) in charges.iter().zip(&group.decisions) {
            group.names.push(&charge.shared.name);
            if is_allowed || decision.would_deny() {
                charge.shared.counters.count(decision, guard);
            }
        }
    });
    group
}

/// Decides all the charges, and leaves the statistics to the caller.
#[inline(always)]
pub(super) fn decide_all(
    charges: &[Charge<'_>],
    decisions: &mut [Decision],
    guard: &Guard,
) -> Tickets {
    let is_plain = |(index, charge): (usize, &Charge<'_>)| {
        let is_duplicate = |other: &Charge<'_>| other.claim.cmp_target(&charge.claim).is_eq();
        charge.has_valid_time && !charges[..index].iter().any(is_duplicate)
    };
    if charges.len() <= FEW && charges.iter().enumerate().all(is_plain) {
        decide_group(charges.iter().map(|charge| &charge.claim), decisions, guard)
    } else {
        decide_merged(charges, decisions, guard)
    }
}

/// Adds up the charges on each key, and refuses those that cannot be decided.
fn decide_merged(charges: &[Charge<'_>], decisions: &mut [Decision], guard: &Guard) -> Tickets {
    let mut sorted: Vec<&Charge<'_>> = charges.iter().collect();
    sorted.sort_by(|a, b| a.claim.cmp_target(&b.claim));
    let (mut claims, mut refusals) = (Vec::new(), Vec::new());
    for duplicates in sorted.chunk_by(|a, b| a.claim.cmp_target(&b.claim).is_eq()) {
        let cost = (duplicates.iter()).try_fold(0_u32, |sum, duplicate| {
            sum.checked_add(duplicate.claim.cost)
        });
        let denial = match cost {
            _ if duplicates.iter().any(|duplicate| !duplicate.has_valid_time) => {
                Some(Denial::TimeOutOfRange)
            }
            None => Some(Denial::NeverFits),
            Some(_) => None,
        };
        let claim = duplicates[0].claim;
        let cost = cost.filter(|_| denial.is_none()).unwrap_or(0);
        let is_reserved = duplicates
            .iter()
            .any(|duplicate| duplicate.claim.is_reserved);
        claims.push(Claim {
            cost,
            is_reserved,
            ..claim
        });
        refusals.push(denial.map(|denial| claim.store.rules().info.refusal(denial)));
    }
    if !refusals.iter().flatten().all(Decision::is_allowed) {
        claims.iter_mut().for_each(|claim| claim.cost = 0);
    }

    let mut merged = vec![Decision::PLACEHOLDER; claims.len()];
    let merged_tickets = decide_group(claims.iter(), &mut merged, guard);
    let mut tickets = Tickets::new();
    for (position, (charge, decision)) in charges.iter().zip(decisions).enumerate() {
        let index = claims.partition_point(|claim| claim.cmp_target(&charge.claim).is_lt());
        *decision = refusals[index].unwrap_or(merged[index]);
        if charge.claim.is_reserved
            && let Ok(found) = merged_tickets.binary_search_by_key(&index, |(index, _)| *index)
        {
            tickets.push((position, merged_tickets[found].1.part(charge.claim.cost)));
        }
    }
    tickets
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
    #[inline]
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
