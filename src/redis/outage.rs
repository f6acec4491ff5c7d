//! Decides a request without the server. All its limits are still charged, or none.
//!
//! No lockout starts here: a share is only a part of the limit, so the key may have quota left.

use smallvec::{SmallVec, smallvec};

use super::claim::{Intent, RedisClaim, RedisMember};
use super::denials::Decisions;
use super::keys::UserKey;
use super::link::Cause;
use super::shared::WhenDown;
use super::terms::{Terms, Time};
use crate::limiter::{Plan, charge_all};
use crate::model::decision::{Decision, Denial};
use crate::model::key::Key;
use crate::strategies::Demand;

#[cold]
pub(super) fn decide_locally(
    key: &UserKey,
    members: &[RedisMember<'_>],
    mut intent: Intent<'_>,
    cause: Cause,
) -> Decisions {
    let (mut decisions, is_peek) = (Decisions::new(), matches!(intent, Intent::Peek));
    let mut on_shares = SmallVec::<[(usize, Time, Option<Plan>); 2]>::new();
    for (index, member @ RedisMember { claim, rules }) in members.iter().enumerate() {
        let (fallback, time) = (&claim.limiter.fallback, Time::given_or_now(claim.at));
        fallback.divide_by(claim.limiter.store.link.replicas(), time);
        let share = fallback.share(rules);
        decisions.push(
            match without_share(member, share.as_ref(), key, time, cause) {
                Some(decision) => decision,
                None if is_peek => fallback
                    .seen
                    .at(share.as_ref(), time)
                    .decide(key, Demand::peek(claim.cost)),
                None => {
                    on_shares.push((index, time, share));
                    Decision::PLACEHOLDER
                }
            },
        );
    }

    let is_denied = !decisions.iter().all(Decision::is_allowed);
    let charges: SmallVec<[_; 2]> = (on_shares.iter())
        .map(|(index, time, share)| {
            let RedisClaim {
                limiter,
                cost,
                is_reserved,
                ..
            } = members[*index].claim;
            let charge = limiter
                .fallback
                .seen
                .at(share.as_ref(), *time)
                .charge(key.as_key(), if is_denied { 0 } else { cost });
            charge.reserved(is_reserved)
        })
        .collect();
    let mut shared: Decisions = smallvec![Decision::PLACEHOLDER; charges.len()];
    charge_all(&charges, &mut shared, |place, reservation| {
        let index = on_shares[place].0;
        if let Some(record) = intent.record(index, &members[index].claim) {
            record.seen = Some(reservation);
        }
    });
    for (&(index, ..), decision) in on_shares.iter().zip(shared) {
        decisions[index] = decision;
    }

    if !is_peek && decisions.iter().all(Decision::is_allowed) {
        for (index, RedisMember { claim, rules }) in members.iter().enumerate() {
            if !decisions[index].would_deny() {
                let keep = intent
                    .record(index, claim)
                    .map(|record| &mut record.unwritten);
                (claim.limiter.corrections).admitted(key, rules, claim.at, claim.cost, keep);
            }
        }
    }
    decisions.into_iter().map(Decision::degraded).collect()
}

/// The decision when the server gave none, or `None` if this process's share of the limit has to decide.
fn without_share(
    member: &RedisMember<'_>,
    share: Option<&Plan>,
    key: &UserKey,
    time: Time,
    cause: Cause,
) -> Option<Decision> {
    let (RedisClaim { limiter, cost, .. }, Terms { policy, info, .. }) =
        (member.claim, &*member.rules.terms);
    let (when_down, peek) = (limiter.when_down(), || {
        limiter.fallback.seen.peek(share, key, time)
    });
    // Shares apply only in an outage. An overloaded server is still giving out the whole limit,
    // so a share would come on top of it.
    let has_share = when_down == WhenDown::Share && cause.is_outage();
    let is_in_doubt = || {
        let room = u64::from(peek().remaining()).checked_sub(cost.into());
        cost != 0 && room.is_some_and(|room| room < limiter.store.unanswered.units(limiter.id, key))
    };
    let locked_for = limiter.fallback.lockouts.left(key, time);
    Some(match when_down {
        _ if cost > policy.capacity() => info.refusal(Denial::NeverFits),
        WhenDown::Allow => info.decision(None, policy.capacity(), 0, 0),
        _ if cost != 0 && locked_for != 0 && policy.lockout().is_some() => {
            peek().locked_out(locked_for)
        }
        _ if has_share && cost <= limiter.fallback.capacity(policy) && !is_in_doubt() => {
            return None;
        }
        _ if cost == 0 => info.decision(None, 0, 0, 0),
        _ => info.refusal(Denial::Unavailable),
    })
}
