//! The part of an attempt that waits for Redis.
//!
//! Limits on one key of one server are decided in one atomic call. Any others are reserved one call
//! after another, and refunded if a later one refuses. Those by address go first, so that a flood
//! is turned away before it adds keys to the rest.

use std::ptr;
use std::time::Duration;

use smallvec::SmallVec;

use super::attempt::{Attempt, limits};
use crate::backend::{EngineKind, Limiter};
use crate::http::request::plan::PlanLimit;
use crate::http::request::rule::{FEW, Match};
use crate::http::settlement::Reserved;
use crate::redis::{RedisCharge, RedisLimiter};
use crate::{Key, KeyRef};

/// One of a request's limits on Redis.
struct Remote<'a> {
    matched: &'a Match<'a>,
    limit: &'a PlanLimit,
    limiter: &'a RedisLimiter,
    charge: RedisCharge<'a>,
}

impl<'a> Attempt<'a> {
    pub(crate) async fn peek_on_redis(&mut self, matches: &'a [Match<'a>]) {
        for remote in self.remote(matches) {
            self.add(
                remote.matched,
                Some(remote.limit),
                remote.charge.peek().await,
            );
        }
        self.sort();
    }

    /// Charges the limits on Redis, after those in this process. If the request is refused, all its
    /// charges are refunded.
    pub(crate) async fn charge_on_redis(
        &mut self,
        matches: &'a [Match<'a>],
        now: Option<Duration>,
    ) {
        let remote = self.remote(matches);
        let charges = SmallVec::<[_; FEW]>::from_iter(remote.iter().map(|remote| &remote.charge));
        let mut done = 0;
        while done < charges.len() && self.is_allowed() {
            let end = done + RedisCharge::joinable(&charges[done..]);
            let keep = |place: usize, reservation| {
                let Remote {
                    matched,
                    limit,
                    limiter,
                    ..
                } = remote[done + place];
                (self.reserved).push((
                    matched,
                    limit,
                    Reserved::Redis(limiter.clone(), Box::new(reservation)),
                ));
            };
            let decisions =
                RedisCharge::charge(&charges[done..end], end < charges.len(), keep).await;
            for (remote, decision) in remote[done..].iter().zip(decisions) {
                self.add(remote.matched, Some(remote.limit), decision);
            }
            done = end;
        }
        self.sort();
        if !self.is_allowed() {
            for (.., reserved) in std::mem::take(&mut self.reserved) {
                // A charge that cannot be given back stays, which refuses too much and never too little.
                match reserved {
                    Reserved::Redis(limiter, held) => _ = Box::pin(limiter.settle(*held, 0)).await,
                    local => local.settle(0, now),
                }
            }
        }
    }

    fn remote(&self, matches: &'a [Match<'a>]) -> Vec<Remote<'a>> {
        let remote = |(matched, limit): (&'a Match<'a>, &'a PlanLimit)| {
            let Limiter::Redis(limiter, plan) = &limit.limiter else {
                return None;
            };
            let mut charge =
                RedisCharge::new(limiter, plan.as_ref(), matched.key.as_key(), matched.cost);
            (charge.is_reserved, charge.may_lock) =
                (matched.settlement().is_some(), self.may_lock(matched));
            if let EngineKind::Redis(reported_as) = &limit.reported_as.0 {
                charge.reported_as = reported_as;
            }
            Some(Remote {
                matched,
                limit,
                limiter,
                charge,
            })
        };
        let mut all = Vec::from_iter(limits(matches).filter_map(remote));
        all.sort_by_key(
            |Remote {
                 matched, charge, ..
             }| {
                (
                    !matches!(matched.key.as_key(), KeyRef::Ip(_)),
                    ptr::from_ref(*matched),
                    charge.slot(),
                )
            },
        );
        all
    }

    /// Puts the decisions in the order of the gate's limits. Matches and limits each lie in an array
    /// in that order, so their addresses give it.
    fn sort(&mut self) {
        (self.decisions).sort_by_key(|decided| {
            (
                ptr::from_ref(decided.matched),
                decided.limit.map(ptr::from_ref),
            )
        });
    }
}
