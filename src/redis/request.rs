//! One request's way to a decision: the known denials, the server, and else the fallback.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::denials::Decisions;
use super::fallback::{Fallback, Unshared};
use super::keys::UserKey;
use super::limiter::{Outage, RedisLimiter};
use super::reservation::{Receipt, Ticket};
use super::rules::{Report, Rules, ServerTime, Time, local_millis};
use super::script::{Action, Item, Order, Reply};
use crate::limiter::{Charge, check_all};
use crate::model::decision::{Decision, Denial};
use crate::strategies::Demand;

pub(super) enum Intent<'a> {
    Peek,
    Charge,
    /// As `Charge` for one limit, keeping what a refund needs.
    Reserve(&'a mut Receipt),
}

/// One limit of a request.
struct Part<'a> {
    limiter: &'a RedisLimiter,
    rules: Arc<Rules>,
    cost: u32,
    unshared: Option<Unshared>,
}

/// Decides a request against at least one limit. All are distinct and on one connection.
pub(super) async fn decide(
    key: &UserKey,
    charges: &[(&RedisLimiter, u32)],
    mut intent: Intent<'_>,
) -> Decisions {
    let store = &charges[0].0.shared.store;
    let mut decisions = Decisions::new();
    let mut miss = None;
    if !matches!(intent, Intent::Peek) && charges.iter().all(|(limiter, _)| limiter.at.is_none()) {
        let question = (charges.iter())
            .map(|&(limiter, cost)| {
                let rules = limiter.shared.rules.load();
                (rules.id, cost, rules.info)
            })
            .collect();
        miss = (store.denials).recall(key, question, local_millis(), &mut decisions);
        if miss.is_none() {
            // A loop of answers that never wait must still let other tasks run.
            tokio::task::coop::consume_budget().await;
            return decisions;
        }
    }

    let parts: SmallVec<[_; 2]> = (charges.iter())
        .map(|&(limiter, cost)| Part::new(limiter, key, cost))
        .collect();
    let items = parts.iter().map(|part| part.item(key, &intent)).collect();
    let Some(reply) = store.link.call(key.shard, items).await else {
        return decide_here(key, &parts, intent);
    };
    accept(key, &parts, &reply, &mut intent, &mut decisions);
    if let Some(miss) = miss {
        (store.denials).remember(key, miss, &decisions, local_millis());
    }
    decisions
}

/// Turns the server's reports into decisions, and tells the fallback of them.
fn accept(
    key: &UserKey,
    parts: &[Part<'_>],
    reply: &Reply,
    intent: &mut Intent<'_>,
    decisions: &mut Decisions,
) {
    let reported = || parts.iter().zip(&reply.reports);
    let is_peek = matches!(intent, Intent::Peek);
    let passed = !is_peek && reported().all(|(p, r)| r.fits || p.rules.policy.is_shadow());
    for (part, &report) in reported() {
        let time = Time::given_or_now(part.limiter.at);
        let (decision, charged_at) = part.decision(report, reply.now, passed);
        decisions.push(decision);

        let mut local = None;
        if let Intent::Reserve(receipt) = intent {
            let ticket = |at| Ticket::new(&part.rules, report.lineage, at, time);
            receipt.shared = charged_at.map(ticket);
            local = Some(&mut receipt.local);
        }
        if let Some(fallback) = part.limiter.fallback().filter(|_| !is_peek) {
            let (policy, charged) = (&part.rules.policy, charged_at.map_or(0, |_| part.cost));
            fallback.observe(&key.bytes, policy, time, decision, charged, local);
        }
    }
}

/// Decides without the server. All limits are still charged, or none.
#[cold]
fn decide_here(key: &UserKey, parts: &[Part<'_>], mut intent: Intent<'_>) -> Decisions {
    let key = &key.bytes[..];
    let mut is_doomed = false;
    let mut joint = SmallVec::<[(usize, &Fallback, Time); 2]>::new();
    let mut decisions = Decisions::new();
    for (index, part) in parts.iter().enumerate() {
        let time = Time::given_or_now(part.limiter.at);
        let decision = match (part.decide_offhand(), &mut intent) {
            (Ok(decision), _) => decision,
            (Err(fallback), Intent::Peek) => fallback.peek(key, time),
            (Err(fallback), Intent::Reserve(receipt)) => {
                fallback.reserve(key, time, part.cost, &mut receipt.local)
            }
            (Err(fallback), Intent::Charge) => {
                joint.push((index, fallback, time));
                part.rules.info.decision(None, 0, 0, 0)
            }
        };
        is_doomed |= !decision.is_allowed();
        decisions.push(decision);
    }

    let cost = |index: usize| if is_doomed { 0 } else { parts[index].cost };
    let charges: SmallVec<[Charge<'_>; 2]> = (joint.iter())
        .map(|&(index, fallback, time)| fallback.charge(key, time, cost(index)))
        .collect();
    let group = check_all(&charges);
    for (&(index, fallback, time), &decision) in joint.iter().zip(group.decisions()) {
        if group.is_allowed() && !decision.would_deny() {
            fallback.record(key, time, cost(index));
        }
        decisions[index] = decision;
    }
    decisions.into_iter().map(Decision::degraded).collect()
}

impl<'a> Part<'a> {
    fn new(limiter: &'a RedisLimiter, key: &UserKey, cost: u32) -> Self {
        let rules = limiter.shared.rules.load_full();
        let unshared = (limiter.fallback())
            .and_then(|fallback| fallback.unshared(&key.bytes, &rules.policy, limiter.at));
        Self {
            limiter,
            rules,
            cost,
            unshared,
        }
    }

    /// The units that must be free on the server.
    fn need(&self) -> u32 {
        match self.unshared {
            Some(unshared) if self.cost != 0 => self.cost.saturating_add(unshared.units),
            _ => self.cost,
        }
    }

    fn item(&self, key: &UserKey, intent: &Intent<'_>) -> Item {
        let spends = self.cost != 0 && !matches!(intent, Intent::Peek);
        let order = Order {
            action: if spends { Action::Charge } else { Action::Peek },
            amount: self.cost.into(),
            bound: self.need().into(),
            lineage: match intent {
                Intent::Reserve(_) => (RandomState::new().hash_one(()) as u32).max(1),
                _ => 0,
            },
            charged_at: None,
        };
        self.limiter.item(key, Arc::clone(&self.rules), order)
    }

    /// The decision, and the time of its charge if there was one.
    fn decision(
        &self,
        report: Report,
        server_time: ServerTime,
        passed: bool,
    ) -> (Decision, Option<u64>) {
        let now = self.limiter.at.map_or(server_time, ServerTime::at);
        let demand = match (report.fits, passed) {
            (true, true) => Demand::spend(self.cost),
            (true, false) => Demand::peek(self.cost),
            (false, _) => Demand::peek(self.need()),
        };
        let mut assessment = self.rules.assess(report, now, demand);
        if let Some(unshared) = self.unshared {
            let millis = |wait: Duration| wait.as_millis() as u64;
            let lacks = self.need().saturating_sub(assessment.remaining);
            assessment.remaining = assessment.remaining.saturating_sub(unshared.units);
            assessment.reset_millis = assessment.reset_millis.max(millis(unshared.reset_after));
            if assessment.denial.is_some() && self.cost <= self.rules.policy.capacity() {
                // Quota comes back in two places, and each knows only its own wait.
                let here = match lacks {
                    1 => millis(unshared.refill_after),
                    _ => assessment.reset_millis,
                };
                assessment.wait_millis = match assessment.denial.replace(Denial::OverLimit) {
                    Some(Denial::OverLimit) => assessment.wait_millis.min(here),
                    _ => here,
                };
            } else if assessment.wait_millis == 0 {
                assessment.wait_millis = millis(unshared.refill_after);
            }
        }
        (assessment.decision(self.rules.info), assessment.charged_at)
    }

    /// The decision of an outage if it does not depend on usage, or else the fallback to ask.
    fn decide_offhand(&self) -> Result<Decision, &'a Fallback> {
        let Rules { policy, info, .. } = &*self.rules;
        match &self.limiter.shared.outage {
            _ if self.cost > policy.capacity() => Ok(info.refusal(Denial::NeverFits)),
            Outage::Share(fallback) if self.cost <= fallback.capacity(policy) => Err(fallback),
            Outage::Allow => Ok(info.decision(None, policy.capacity(), 0, 0)),
            _ if self.cost == 0 => Ok(info.decision(None, 0, 0, 0)),
            _ => Ok(info.refusal(Denial::Unavailable)),
        }
    }
}
