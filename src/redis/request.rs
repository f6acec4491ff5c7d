//! Decides one request: from the cache of denials, else on the server, and else in this process.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::denials::Decisions;
use super::keys::UserKey;
use super::link::{CallResult, Cause, Failure};
use super::receipt::{ChargeRecord, ServerCharge};
use super::rules::{Rules, ServerTime, Time, UsageReport, local_millis};
use super::script::{Action, Instruction, Item, Reply};
use super::shared::{Shared, WhenDown};
use crate::limiter::{Charge, check_all};
use crate::model::decision::{Decision, Denial, PolicyInfo};
use crate::strategies::{Assessment, Demand};
use crate::sync::pinned;

pub(super) enum Intent<'a> {
    Peek,
    Charge,
    /// As `Charge` for one limit, keeping what a refund needs.
    Reserve(&'a mut ChargeRecord),
}

/// One limit of a request.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) limiter: &'a Shared,
    /// The caller's time, if the server's is not to be used.
    pub(super) at: Option<u64>,
    pub(super) cost: u32,
    /// Whether the request counts in the limiter's statistics.
    pub(super) is_counted: bool,
    /// If set, the request is decided by these rules, whatever the key's rules are by then.
    pub(super) rules: Option<&'a Arc<Rules>>,
}

impl Claim<'_> {
    #[inline]
    fn with_rules<T>(&self, key: &UserKey, read: impl Fn(&Arc<Rules>) -> T) -> T {
        match self.rules {
            Some(rules) => read(rules),
            None => self.limiter.policies.with_rules(key, read),
        }
    }
}

/// A claim with the rules that it is decided by.
struct Member<'a> {
    claim: Claim<'a>,
    rules: Arc<Rules>,
}

/// Decides a request against at least one limit. All are distinct and on one connection.
pub(super) async fn decide(key: &UserKey, claims: &[Claim<'_>], intent: Intent<'_>) -> Decisions {
    let is_exempt =
        |claim: &Claim<'_>| claim.rules.is_none() && claim.limiter.policies.is_exempt(key);
    if !claims.iter().any(is_exempt) {
        return decide_limited(key, claims, intent).await;
    }
    let (is_peek, exempt) = (
        matches!(intent, Intent::Peek),
        Vec::from_iter(claims.iter().map(is_exempt)),
    );
    let limited = Vec::from_iter(
        (claims.iter().zip(&exempt)).filter_map(|(&claim, &is)| (!is).then_some(claim)),
    );
    let mut decisions = Decisions::new();
    if limited.is_empty() {
        tokio::task::coop::consume_budget().await;
    } else {
        decisions = Box::pin(decide_limited(key, &limited, intent)).await;
    }
    let (passes, decision) = (
        decisions.iter().all(Decision::is_allowed),
        Assessment::EXEMPT.decision(PolicyInfo::EXEMPT),
    );
    for index in (0..claims.len()).filter(|&index| exempt[index]) {
        decisions.insert(index, decision);
        if passes && !is_peek {
            count(&claims[index..=index], &[decision], None);
        }
    }
    decisions
}

async fn decide_limited(key: &UserKey, claims: &[Claim<'_>], mut intent: Intent<'_>) -> Decisions {
    let (store, is_peek) = (&claims[0].limiter.store, matches!(intent, Intent::Peek));
    let mut decisions = Decisions::new();
    let mut miss = None;
    if !is_peek && claims.iter().all(|claim| claim.at.is_none()) {
        let signature = (claims.iter())
            .map(|claim| claim.with_rules(key, |rules| (rules.id, claim.cost, rules.info)))
            .collect();
        miss = (store.denials).lookup(key, signature, local_millis(), &mut decisions);
        if miss.is_none() {
            count(claims, &decisions, None);
            // A cached denial never waits. Yield now and then, so that a loop of them lets other
            // tasks run.
            tokio::task::coop::consume_budget().await;
            return decisions;
        }
    }

    let members: SmallVec<[_; 2]> = claims
        .iter()
        .map(|&claim| Member::new(claim, key))
        .collect();
    let items = members
        .iter()
        .map(|member| member.item(key, &intent))
        .collect();
    let pending = store.link.send(key.shard, items);
    let unanswered: SmallVec<[_; 2]> = (claims.iter().filter(|_| !is_peek && pending.is_sent()))
        .map(|claim| store.unanswered.add(claim.limiter.id, key, claim.cost))
        .collect();
    let mut cause = None;
    match pending.reply(store.link.health()).await {
        Ok(reply) => {
            accept(key, &members, &reply, &mut intent, &mut decisions);
            if let Some(miss) = miss {
                (store.denials).insert(key, miss, &decisions, local_millis());
            }
        }
        Err(failure) => {
            drop(unanswered);
            cause = Some(failure.cause);
            decisions = decide_locally(key, &members, intent, failure.cause);
            if !is_peek && failure.may_have_run() {
                store.link.spawn(refund_if_charged(key, &members, failure));
            }
        }
    }
    if !is_peek {
        count(claims, &decisions, cause);
    }
    decisions
}

/// As in process, a denied group counts only at the limits that it broke.
fn count(claims: &[Claim<'_>], decisions: &[Decision], cause: Option<Cause>) {
    let is_allowed = decisions.iter().all(Decision::is_allowed);
    for (claim, decision) in claims.iter().zip(decisions) {
        if is_allowed || decision.would_deny() {
            if claim.is_counted {
                pinned(|guard| claim.limiter.counters.count(decision, guard));
            }
            cause.map(|cause| claim.limiter.degraded[cause as usize].fetch_add(1, Relaxed));
        }
    }
}

/// Whether the server has charged a request that got these reports.
fn is_charged<'r>(rules: impl Iterator<Item = &'r Arc<Rules>>, reply: &Reply) -> bool {
    (rules.zip(&reply.reports))
        .all(|(rules, report)| report.passed != 0 || rules.policy.is_shadow())
}

/// Turns one limit's report into an assessment. `is_charged` says whether the whole request was
/// charged.
fn assess(
    rules: &Rules,
    report: UsageReport,
    time: ServerTime,
    cost: u32,
    is_charged: bool,
) -> Assessment {
    let spends = is_charged && report.passed != 0;
    rules.assess(
        report,
        time,
        if spends {
            Demand::spend(cost)
        } else {
            Demand::peek(cost)
        },
    )
}

/// Turns the server's reports into decisions, and tells the fallback of them.
fn accept(
    key: &UserKey,
    members: &[Member<'_>],
    reply: &Reply,
    intent: &mut Intent<'_>,
    decisions: &mut Decisions,
) {
    let is_peek = matches!(intent, Intent::Peek);
    let is_charged = !is_peek && is_charged(members.iter().map(|member| &member.rules), reply);
    for (Member { claim, rules }, &report) in members.iter().zip(&reply.reports) {
        let server_time = claim.at.map_or(reply.now, ServerTime::at);
        let assessment = assess(rules, report, server_time, claim.cost, is_charged);
        let decision = assessment.decision(rules.info);
        decisions.push(decision);
        let (time, mut keep) = (Time::given_or_now(claim.at), None);
        (claim.limiter.fallback.lockouts).set(key, time, report.locked_for);
        if is_peek {
            continue;
        }
        if let Intent::Reserve(receipt) = intent {
            let ticket = |at| ServerCharge::new(rules, report.lineage, at);
            receipt.on_server = assessment.charged_at.map(ticket);
            keep = Some(&mut receipt.seen);
        }
        let (fallback, charged) = (
            &claim.limiter.fallback,
            assessment.charged_at.map_or(0, |_| claim.cost),
        );
        fallback.divide_by(claim.limiter.store.link.replicas(), time);
        fallback.observe(key, &rules.policy, time, decision, charged, keep);
    }
}

/// Waits for the late reply to a request that has been decided here, and undoes its charges.
#[cold]
fn refund_if_charged(
    key: &UserKey,
    members: &[Member<'_>],
    failure: Failure,
) -> impl Future<Output = ()> + use<> {
    let own = |Member { claim, rules }: &Member<'_>| {
        (
            Arc::clone(&claim.limiter.corrections),
            Arc::clone(rules),
            claim.at,
            claim.cost,
        )
    };
    let (key, limits): (_, Vec<_>) = (key.clone(), members.iter().map(own).collect());
    async move {
        let CallResult::Ran(reply) = failure.final_result().await else {
            return;
        };
        let is_charged = is_charged(limits.iter().map(|limit| &limit.1), &reply);
        for ((corrections, rules, at, cost), &report) in limits.into_iter().zip(&reply.reports) {
            let time = at.map_or(reply.now, ServerTime::at);
            if let Some(charged_at) = assess(&rules, report, time, cost, is_charged).charged_at {
                let refund =
                    ServerCharge::new(&rules, report.lineage, charged_at).refund(&rules, cost);
                corrections.overcharged(&key, at, rules, refund);
            }
        }
    }
}

/// Decides without the server. All limits are still charged, or none.
#[cold]
fn decide_locally(
    key: &UserKey,
    members: &[Member<'_>],
    mut intent: Intent<'_>,
    cause: Cause,
) -> Decisions {
    let mut decisions = Decisions::new();
    let mut on_shares = SmallVec::<[(usize, Time); 2]>::new();
    for (index, member) in members.iter().enumerate() {
        let Claim {
            limiter, at, cost, ..
        } = member.claim;
        let (seen, time) = (&limiter.fallback.seen, Time::given_or_now(at));
        limiter
            .fallback
            .divide_by(limiter.store.link.replicas(), time);
        decisions.push(
            match (member.decide_without_share(key, time, cause), &mut intent) {
                (Some(decision), _) => decision,
                (None, Intent::Peek) => seen.peek(key, time),
                (None, Intent::Reserve(receipt)) => {
                    seen.spend(key, time, cost, Some(&mut receipt.seen))
                }
                (None, Intent::Charge) => {
                    on_shares.push((index, time));
                    member.rules.info.decision(None, 0, 0, 0)
                }
            },
        );
    }

    let is_denied = !decisions.iter().all(Decision::is_allowed);
    let charges: SmallVec<[Charge<'_>; 2]> = (on_shares.iter())
        .map(|&(index, time)| {
            let Claim { limiter, cost, .. } = members[index].claim;
            (limiter.fallback.seen).charge(key, time, if is_denied { 0 } else { cost })
        })
        .collect();
    for (&(index, _), &decision) in on_shares.iter().zip(check_all(&charges).decisions()) {
        decisions[index] = decision;
    }

    if !matches!(intent, Intent::Peek) {
        for (member, decision) in members.iter().zip(&mut decisions) {
            member.start_lockout(key, decision);
        }
    }
    if decisions.iter().all(Decision::is_allowed) {
        for (Member { claim, .. }, decision) in members.iter().zip(&decisions) {
            let keep = match &mut intent {
                Intent::Charge if !decision.would_deny() => None,
                Intent::Reserve(receipt) if !decision.would_deny() => Some(&mut receipt.unwritten),
                _ => continue,
            };
            (claim.limiter.corrections).admitted(key, claim.at, claim.cost, keep);
        }
    }
    decisions.into_iter().map(Decision::degraded).collect()
}

impl<'a> Member<'a> {
    fn new(claim: Claim<'a>, key: &UserKey) -> Self {
        claim.limiter.corrections.correct_first(key);
        let rules = claim.with_rules(key, Arc::clone);
        Self { claim, rules }
    }

    fn item(&self, key: &UserKey, intent: &Intent<'_>) -> Item {
        let Claim { at, cost, .. } = self.claim;
        let spends = cost != 0 && !matches!(intent, Intent::Peek);
        let instruction = Instruction {
            action: if spends { Action::Charge } else { Action::Peek },
            amount: cost.into(),
            bound: cost.into(),
            lineage: match intent {
                Intent::Reserve(_) => (RandomState::new().hash_one(()) as u32).max(1),
                _ => 0,
            },
            charged_at: None,
        };
        Item::new(key, Arc::clone(&self.rules), at, instruction)
    }

    /// Starts a lockout in this process alone, if its share has just denied the key.
    fn start_lockout(&self, key: &UserKey, decision: &mut Decision) {
        let (lockouts, millis) = (
            &self.claim.limiter.fallback.lockouts,
            self.rules.policy.lockout_millis(),
        );
        let time = Time::given_or_now(self.claim.at);
        if millis != 0
            && decision.denial() == Some(Denial::OverLimit)
            && lockouts.left(key, time) == 0
        {
            lockouts.set(key, time, millis);
            *decision = decision.locked_out(millis);
        }
    }

    /// The decision when the server gave none, or `None` if this process's share of the limit has
    /// to decide.
    fn decide_without_share(&self, key: &UserKey, time: Time, cause: Cause) -> Option<Decision> {
        let (Claim { limiter, cost, .. }, Rules { policy, info, .. }) = (self.claim, &*self.rules);
        // Shares apply only in an outage. An overloaded server is still giving out the whole limit,
        // so a share would come on top of it.
        let has_share = limiter.when_down == WhenDown::Share && cause.is_outage();
        let is_in_doubt = || {
            let left = u64::from(limiter.fallback.seen.peek(key, time).remaining());
            let unanswered = limiter.store.unanswered.units(limiter.id, key);
            cost != 0
                && left
                    .checked_sub(cost.into())
                    .is_some_and(|room| room < unanswered)
        };
        let locked_for = limiter.fallback.lockouts.left(key, time);
        Some(match limiter.when_down {
            _ if cost > policy.capacity() => info.refusal(Denial::NeverFits),
            WhenDown::Allow => info.decision(None, policy.capacity(), 0, 0),
            _ if cost != 0 && locked_for != 0 && policy.lockout().is_some() => {
                limiter.fallback.seen.peek(key, time).locked_out(locked_for)
            }
            _ if has_share && cost <= limiter.fallback.capacity(policy) && !is_in_doubt() => {
                return None;
            }
            _ if cost == 0 => info.decision(None, 0, 0, 0),
            _ => info.refusal(Denial::Unavailable),
        })
    }
}
