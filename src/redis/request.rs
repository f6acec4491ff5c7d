//! Decides one request: from the cache of denials, else on the server, and else in this process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::claim::{Intent, RedisClaim, RedisMember};
use super::denials::Decisions;
use super::keys::UserKey;
use super::link::{CallResult, Cause, Failure};
use super::outage::decide_locally;
use super::receipt::ServerCharge;
use super::rules::RedisRules;
use super::script::{Introduction, Item, Items, Part, Reply, ScriptAction};
use super::terms::{ServerTime, Time, UsageReport, local_millis};
use crate::model::decision::{Decision, PolicyInfo};
use crate::strategies::{Assessment, Demand};
use crate::sync::pinned;

/// Decides a request against at least one limit. All are on one connection, and those of one
/// resource stand together in the order of its meters. If any is reserved, either all have rules or
/// there is only one.
pub(super) async fn decide(
    key: &UserKey,
    claims: &[RedisClaim<'_>],
    intent: Intent<'_>,
) -> Decisions {
    let is_exempt =
        |claim: &RedisClaim<'_>| claim.rules.is_none() && claim.limiter.policies.is_exempt(key);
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

async fn decide_limited(
    key: &UserKey,
    claims: &[RedisClaim<'_>],
    mut intent: Intent<'_>,
) -> Decisions {
    let (store, is_peek) = (&claims[0].limiter.store, matches!(intent, Intent::Peek));
    let mut decisions = Decisions::new();
    let mut miss = None;
    if !is_peek && claims.iter().all(|claim| claim.at.is_none()) {
        let signature = (claims.iter())
            .map(|claim| {
                claim.with_rules(key, |rules| {
                    (
                        rules.id << 1 | u64::from(claim.may_lock),
                        claim.cost,
                        rules.info,
                    )
                })
            })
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

    // Loops, because `collect` copies each of these large values several times.
    let (mut members, mut unanswered) = (SmallVec::<[_; 2]>::new(), SmallVec::<[_; 2]>::new());
    for &claim in claims {
        members.push(RedisMember::new(claim, key));
    }
    let pending = store.link.send(items(key, &members, is_peek));
    for claim in claims.iter().filter(|_| !is_peek && pending.is_sent()) {
        unanswered.push(store.unanswered.add(claim.limiter.id, key, claim.cost));
    }
    let mut cause = None;
    match store.link.reply(pending).await {
        Ok(reply) => {
            accept(key, &members, &reply, &mut intent, &mut decisions);
            // A denial is not cached if it may still start a lockout once the key's open reservations
            // are settled.
            let is_final = |(member, report): (&RedisMember<'_>, &UsageReport)| {
                report.passed != 0
                    || report.locked_for != 0
                    || member.rules.policy.lockout().is_none()
            };
            if let Some(miss) = miss.filter(|_| members.iter().zip(&reply.reports).all(is_final)) {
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
fn count(claims: &[RedisClaim<'_>], decisions: &[Decision], cause: Option<Cause>) {
    let is_allowed = decisions.iter().all(Decision::is_allowed);
    for (claim, decision) in claims.iter().zip(decisions) {
        if is_allowed || decision.would_deny() {
            if claim.is_counted {
                pinned(|guard| claim.limiter.counters.count(decision, guard));
            }
            cause.map(|cause| claim.reported_as.degraded[cause as usize].fetch_add(1, Relaxed));
        }
    }
}

/// Whether the server has charged a request that got these reports.
fn is_charged<'r>(rules: impl Iterator<Item = &'r Arc<RedisRules>>, reply: &Reply) -> bool {
    (rules.zip(&reply.reports))
        .all(|(rules, report)| report.passed != 0 || rules.policy.is_shadow())
}

/// Turns one limit's report into an assessment. `is_charged` says whether the whole request was
/// charged.
fn assess(
    rules: &RedisRules,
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
    members: &[RedisMember<'_>],
    reply: &Reply,
    intent: &mut Intent<'_>,
    decisions: &mut Decisions,
) {
    let is_peek = matches!(intent, Intent::Peek);
    let is_charged = !is_peek && is_charged(members.iter().map(|member| &member.rules), reply);
    for (index, (RedisMember { claim, rules }, &report)) in
        members.iter().zip(&reply.reports).enumerate()
    {
        let server_time = claim.at.map_or(reply.now, ServerTime::at);
        let assessment = assess(rules, report, server_time, claim.cost, is_charged);
        let decision = assessment
            .decision(rules.info)
            .with_lockout(report.locked_for != 0);
        decisions.push(decision);
        let (time, mut keep) = (Time::given_or_now(claim.at), None);
        (claim.limiter.fallback.lockouts).set(key, time, report.locked_for);
        if is_peek {
            continue;
        }
        if let Some(receipt) = intent.record(index, claim) {
            let ticket = |at| ServerCharge::new(rules, report.lineage, at);
            receipt.on_server = assessment.charged_at.map(ticket);
            keep = Some(&mut receipt.seen);
        }
        let (fallback, charged) = (
            &claim.limiter.fallback,
            assessment.charged_at.map_or(0, |_| claim.cost),
        );
        fallback.divide_by(claim.limiter.store.link.replicas(), time);
        fallback.observe(key, rules, time, decision, charged, keep);
    }
}

/// Waits for the late reply to a request that has been decided here, and undoes its charges.
#[cold]
fn refund_if_charged(
    key: &UserKey,
    members: &[RedisMember<'_>],
    failure: Failure,
) -> impl Future<Output = ()> + use<> {
    let own = |RedisMember { claim, rules }: &RedisMember<'_>| {
        (
            Arc::clone(&claim.limiter.corrections),
            Arc::clone(rules),
            claim.at,
            (claim.cost, claim.is_reserved),
        )
    };
    let (key, limits): (_, Vec<_>) = (key.clone(), members.iter().map(own).collect());
    async move {
        let CallResult::Ran(reply) = failure.final_result().await else {
            return;
        };
        let is_charged = is_charged(limits.iter().map(|limit| &limit.1), &reply);
        for ((corrections, rules, at, (cost, is_reserved)), &report) in
            limits.into_iter().zip(&reply.reports)
        {
            let time = at.map_or(reply.now, ServerTime::at);
            if let Some(charged_at) = assess(&rules, report, time, cost, is_charged).charged_at {
                let mut refund =
                    ServerCharge::new(&rules, report.lineage, charged_at).refund(&rules, cost);
                refund.closes = cost * u32::from(is_reserved);
                corrections.overcharged(&key, at, rules, refund);
            }
        }
    }
}

/// One item for each resource.
fn items(key: &UserKey, members: &[RedisMember<'_>], is_peek: bool) -> Items {
    let item = |members: &[RedisMember<'_>]| {
        let (RedisMember { claim, rules }, spends) = (
            &members[0],
            members.iter().any(|member| member.claim.cost != 0),
        );
        let action = if spends && !is_peek {
            ScriptAction::Charge
        } else {
            ScriptAction::Peek
        };
        let mut item = Item::new(
            key,
            action,
            claim.at,
            Arc::clone(rules),
            members[0].instruction(),
        );
        item.parts.extend(members[1..].iter().map(|member| Part {
            rules: Arc::clone(&member.rules),
            instruction: member.instruction(),
        }));
        // A user whose usage this process knows of has a value, unless that has just been reset.
        let is_known = |member: &RedisMember<'_>| {
            let seen = &member.claim.limiter.fallback.seen;
            !seen
                .peek(None, key, Time::given_or_now(claim.at))
                .reset_after()
                .is_zero()
        };
        item.introduction = match members.iter().any(is_known) {
            true => Introduction::None,
            false => claim.limiter.store.link.introduction(&item),
        };
        item
    };
    let shares_a_value =
        |a: &RedisMember<'_>, b: &RedisMember<'_>| Arc::ptr_eq(&a.rules.layout, &b.rules.layout);
    let mut items = Items::new();
    for members in members.chunk_by(shares_a_value) {
        items.push(item(members));
    }
    items
}
