//! One try at charging a request to all its limits or to none.
//!
//! Permits are taken first, then the limits in this process are charged, and those on Redis last.
//! So a flood is turned away before it reaches the server.

use std::time::Duration;

use smallvec::SmallVec;

use super::outcome::Outcome;
use crate::backend::{Engine, Limiter};
use crate::http::decision::told::Told;
use crate::http::request::key::RequestKey;
use crate::http::request::plan::PlanLimit;
use crate::http::request::rule::{FEW, Match};
use crate::http::settlement::Reserved;
use crate::limiter::charge_all;
use crate::model::decision::PolicyInfo;
use crate::model::key::label::Secrets;
use crate::model::time::When;
use crate::strategies::{Assessment, Demand};
use crate::{Decision, Key, Permit};

/// A permit, if the request has one, and the queue to wake when the request has ended.
pub(crate) struct HeldPermit {
    permit: Option<Permit>,
    waiters: Option<(Engine, RequestKey<'static>)>,
}

impl Drop for HeldPermit {
    fn drop(&mut self) {
        self.permit = None;
        if let Some((engine, key)) = &self.waiters {
            let queue = engine.queue(key.as_key());
            queue.queues.wake(&queue.key);
        }
    }
}

/// One limit's decision on a request.
#[derive(Clone, Copy)]
pub(crate) struct LimitDecision<'a> {
    pub(crate) matched: &'a Match<'a>,
    /// `None` for the limit on requests in flight.
    pub(crate) limit: Option<&'a PlanLimit>,
    pub(crate) decision: Decision,
}

impl<'a> LimitDecision<'a> {
    #[inline(always)]
    pub(crate) fn name(&self) -> &'a str {
        (self.limit).map_or(&self.matched.rule.permits.1, |limit| {
            limit.reported_as.name()
        })
    }

    /// Adds it to the statistics.
    #[inline(always)]
    pub(crate) fn count(&self) {
        (self
            .limit
            .map_or_else(|| self.matched.main(), |limit| &limit.reported_as))
        .count(&self.decision);
    }

    pub(crate) fn outcome(&self) -> Outcome<'a> {
        let Match {
            rule,
            plan,
            key,
            is_preflight,
            ..
        } = self.matched;
        let secrets = rule.description.secrets();
        Outcome {
            limit: self.name(),
            key: key.as_key(),
            plan: &plan.name,
            decision: self.decision,
            // A preflight's key is a tuple, whose second part is the real one.
            secrets: if *is_preflight {
                Secrets(u8::from(secrets.0 != 0) << 1)
            } else {
                secrets
            },
        }
    }
}

impl Told for LimitDecision<'_> {
    #[inline(always)]
    fn name(&self) -> &str {
        self.name()
    }

    /// A reload may rename a limiter, so the address of its name counts too.
    #[inline(always)]
    fn id(&self) -> u64 {
        let own = self.limit.map_or_else(
            || self.matched.rule.permits.0.id(),
            |limit| limit.reported_as.id(),
        );
        own ^ (self.name().as_ptr().addr() as u64) << 20
    }

    #[inline(always)]
    fn decision(&self) -> &Decision {
        &self.decision
    }
}

#[derive(Default)]
pub(crate) struct Attempt<'a> {
    /// One for each limit that has been asked.
    pub(crate) decisions: SmallVec<[LimitDecision<'a>; FEW]>,
    permits: Vec<(&'a Match<'a>, Permit)>,
    pub(crate) reserved: Vec<(&'a Match<'a>, &'a PlanLimit, Reserved)>,
    /// Set once the request is known not to be held. Until then, a rule with a delay starts no lockout.
    pub(crate) is_last: bool,
}

/// Each limit of a request, with the match that it belongs to.
#[inline(always)]
pub(crate) fn limits<'a>(
    matches: &'a [Match<'a>],
) -> impl Iterator<Item = (&'a Match<'a>, &'a PlanLimit)> {
    (matches.iter()).flat_map(|matched| {
        matched
            .plan
            .limits
            .iter()
            .map(move |limit| (matched, limit))
    })
}

#[inline(always)]
pub(crate) fn has_remote_limit(matches: &[Match<'_>]) -> bool {
    limits(matches).any(|(_, limit)| !matches!(limit.limiter, Limiter::Local(..)))
}

/// Decides a request that has one limit, in this process, and that holds nothing afterwards. For
/// any other it returns `None` and charges nothing. This is 30 to 70 ns faster than an [`Attempt`].
#[inline(always)]
pub(crate) fn charge_alone<'a>(
    matches: &'a [Match<'a>],
    now: Option<Duration>,
) -> Option<LimitDecision<'a>> {
    let ([matched], [limit]) = (matches, &*matches.first()?.plan.limits) else {
        return None;
    };
    let holds_nothing = matched.in_flight().is_none()
        && matched.delay().is_zero()
        && matched.settlement().is_none();
    let (Limiter::Local(limiter, plan), true) = (&limit.limiter, holds_nothing) else {
        return None;
    };
    let (limiter, demand) = (
        limiter.uncounted(plan.as_ref(), When::given_or_live(now)?),
        Demand::spend(matched.cost),
    );
    // The limiter's fast path is compiled for each type of key, which saves about 5 ns.
    let decision = match &matched.key {
        RequestKey::Address(address) => limiter.decide(address.as_ipv6(), demand),
        RequestKey::Text(text) => limiter.decide(*text, demand),
        key => limiter.decide(key, demand),
    };
    let limit = Some(limit);
    Some(LimitDecision {
        matched,
        limit,
        decision,
    })
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub(crate) fn is_allowed(&self) -> bool {
        self.decisions
            .iter()
            .all(|decided| decided.decision.is_allowed())
    }

    #[inline(always)]
    pub(crate) fn may_lock(&self, matched: &Match<'_>) -> bool {
        self.is_last || matched.delay().is_zero()
    }

    /// Takes the permits and charges the limits in this process. With `may_undo`, all those charges
    /// are reserved.
    pub(crate) fn charge_here(
        &mut self,
        matches: &'a [Match<'a>],
        may_undo: bool,
        now: Option<Duration>,
    ) {
        if matches.iter().any(|matched| matched.in_flight().is_some())
            && !self.take_permits(matches)
        {
            return;
        }
        let (mut charges, first) = (SmallVec::<[_; FEW]>::new(), self.decisions.len());
        for (matched, limit) in limits(matches) {
            #[allow(
                irrefutable_let_patterns,
                reason = "only a build with Redis has another kind"
            )]
            if let Limiter::Local(limiter, plan) = &limit.limiter {
                let charge = match When::given_or_live(now) {
                    Some(when) => limiter
                        .uncounted(plan.as_ref(), when)
                        .charge(matched.key.as_key(), matched.cost),
                    // The time is out of range, and this charge is refused for that.
                    None => limiter
                        .at(now.unwrap_or_default())
                        .charge(&matched.key, matched.cost),
                };
                charges.push(
                    charge
                        .reserved(may_undo || matched.settlement().is_some())
                        .locking(self.may_lock(matched)),
                );
                self.add(matched, Some(limit), Decision::PLACEHOLDER);
            }
        }
        let (decisions, reserved) = (&mut self.decisions[first..], &mut self.reserved);
        let mut results = SmallVec::<[_; FEW]>::from_elem(Decision::PLACEHOLDER, charges.len());
        charge_all(&charges, &mut results, |index, reservation| {
            if let LimitDecision {
                matched,
                limit:
                    Some(
                        limit @ PlanLimit {
                            limiter: Limiter::Local(limiter, _),
                            ..
                        },
                    ),
                ..
            } = decisions[index]
            {
                reserved.push((
                    matched,
                    limit,
                    Reserved::Local(limiter.clone(), reservation),
                ));
            }
        });
        for (decided, decision) in decisions.iter_mut().zip(&results) {
            decided.decision = *decision;
        }
    }

    /// Asks the limits in this process, and charges nothing.
    pub(crate) fn peek_here(&mut self, matches: &'a [Match<'a>], now: Option<Duration>) {
        for (matched, limit) in limits(matches) {
            if let (Limiter::Local(limiter, plan), Some(when)) =
                (&limit.limiter, When::given_or_live(now))
            {
                let decision = limiter
                    .uncounted(plan.as_ref(), when)
                    .decide(&matched.key, Demand::peek(matched.cost));
                self.add(matched, Some(limit), decision);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        matched: &'a Match<'a>,
        limit: Option<&'a PlanLimit>,
        decision: Decision,
    ) {
        self.decisions.push(LimitDecision {
            matched,
            limit,
            decision,
        });
    }

    #[inline(always)]
    pub(crate) fn holds_anything(&self) -> bool {
        !self.permits.is_empty() || !self.reserved.is_empty()
    }

    /// Takes the permits of a request that has passed. Only such a request wakes a queue when it ends,
    /// which it does for a refund too. If a failed attempt did, a delayed request would keep waking itself.
    pub(crate) fn take_held_permits(&mut self) -> Vec<HeldPermit> {
        let permits = self
            .permits
            .drain(..)
            .map(|(matched, permit)| (matched, Some(permit)));
        let settled = self.reserved.iter().map(|(matched, ..)| (*matched, None));
        let may_refund = |(matched, _): &(&Match<'_>, _)| {
            !matched.delay().is_zero() && matched.settlement().is_some()
        };
        let held = |(matched, permit): (&Match<'_>, _)| HeldPermit {
            permit,
            waiters: (!matched.delay().is_zero()).then(|| {
                (
                    matched.main().clone(),
                    RequestKey::owned(matched.key.as_key()),
                )
            }),
        };
        permits
            .chain(settled.filter(may_refund))
            .map(held)
            .collect()
    }

    /// Notes that a request gets no permit, unless its key is exempt on the limiter.
    pub(crate) fn refuse_permit(&mut self, matched: &'a Match<'a>, most: u32) {
        let of_plan = || {
            Some(
                matched
                    .plan
                    .limits
                    .first()
                    .map_or_else(|| matched.main().policy(), |limit| limit.limiter.policy()),
            )
        };
        if let Some(policy) = matched
            .main()
            .override_of(matched.key.as_key())
            .unwrap_or_else(of_plan)
        {
            self.add(
                matched,
                None,
                Decision::of_full_slots(most, policy.is_shadow()),
            );
        }
    }

    /// False if a limit that is enforced has no permit to give.
    #[inline(never)]
    fn take_permits(&mut self, matches: &'a [Match<'a>]) -> bool {
        for (matched, most) in matches
            .iter()
            .filter_map(|matched| Some((matched, matched.in_flight()?)))
        {
            let Some(permit) = matched
                .rule
                .permits
                .0
                .try_acquire_below(matched.key.as_key(), most)
            else {
                self.refuse_permit(matched, most);
                continue;
            };
            self.permits.push((matched, permit));
            if matched.plan.limits.is_empty() {
                // So that the request counts in the statistics. The client is not told of it.
                self.add(
                    matched,
                    None,
                    Assessment::EXEMPT.decision(PolicyInfo::EXEMPT),
                );
            }
        }
        self.is_allowed()
    }
}
