//! Decides a request that has limits on Redis.
//!
//! Limits on one key of one server are decided in one atomic call. Any others are reserved one
//! after another, and refunded if a later one refuses. Those in this process go first and those
//! by address next, so that a flood is turned away before it reaches, or adds keys to, the rest.

use std::borrow::Cow;
use std::time::Duration;

use super::engine::Backend;
use super::gate::{Answers, Pending};
use super::part::{Part, RequestKey};
use crate::redis::{self, RedisLimiter};
use crate::{Decision, Key, KeyRef, OwnedKey, RateLimiter, Reservation};

pub(super) fn ask<'a>(parts: impl IntoIterator<Item = Part<'a>>, now: Option<Duration>) -> Pending {
    let owned = parts.into_iter().map(|part| Part {
        engine: Cow::Owned(part.engine.into_owned()),
        key: RequestKey::owned(part.key.as_key()),
        cost: part.cost,
    });
    Box::pin(answers(owned.collect(), now))
}

async fn answers(parts: Vec<Part<'static>>, now: Option<Duration>) -> Answers {
    let mut order: Vec<_> = parts.iter().enumerate().collect();
    order.sort_by_key(|(_, part)| {
        let is_by_address = matches!(part.key.as_key(), KeyRef::Ip(_));
        (part.engine.local().is_none(), !is_by_address)
    });

    let mut decisions = vec![None; parts.len()];
    let mut held = Vec::new();
    for (position, &(index, part)) in order.iter().enumerate() {
        let rest = &order[position..];
        if let Some(group) = together(rest).await {
            for (&(index, _), &decision) in rest.iter().zip(group.decisions()) {
                decisions[index] = Some(decision);
            }
            break;
        }
        let reserved = Held::reserve(part, now).await;
        decisions[index] = Some(
            reserved
                .as_ref()
                .map_or_else(|denial| *denial, Held::decision),
        );
        match reserved {
            Ok(charge) => held.push(charge),
            Err(_) => break,
        }
    }

    if !decisions.iter().flatten().all(Decision::is_allowed) {
        for charge in held {
            charge.refund(now).await;
        }
    }
    (parts.into_iter().zip(decisions))
        .filter_map(|(part, decision)| Some((part, decision?)))
        .collect()
}

/// Decides the parts in one call, or gives `None` and charges nothing if they cannot share one.
async fn together<'a>(parts: &[(usize, &'a Part<'_>)]) -> Option<crate::GroupDecision<'a>> {
    let key = parts.first()?.1.key.as_key();
    let charge = |&(_, part): &(usize, &'a Part<'_>)| match &part.engine.0 {
        Backend::Redis(limiter) if is_same(part.key.as_key(), key) => Some((limiter, part.cost)),
        _ => None,
    };
    let charges: Vec<_> = parts.iter().map(charge).collect::<Option<_>>()?;
    redis::check_all(key, &charges).await.ok()
}

fn is_same(one: KeyRef<'_>, other: KeyRef<'_>) -> bool {
    match (one, other) {
        (KeyRef::Bytes(one), KeyRef::Bytes(other)) => one == other,
        (KeyRef::Unsigned(one), KeyRef::Unsigned(other)) => one == other,
        (KeyRef::Signed(one), KeyRef::Signed(other)) => one == other,
        (KeyRef::Ip(one), KeyRef::Ip(other)) => one == other,
        (KeyRef::Compound(_), KeyRef::Compound(_)) => OwnedKey::new(one) == OwnedKey::new(other),
        _ => false,
    }
}

/// A charge that stands unless a later limit refuses the request.
enum Held<'a> {
    Local(&'a RateLimiter, Box<Reservation>),
    Redis(&'a RedisLimiter, Box<redis::Reservation>),
}

impl<'a> Held<'a> {
    async fn reserve(part: &'a Part<'_>, now: Option<Duration>) -> Result<Self, Decision> {
        let (key, cost) = (part.key.as_key(), part.cost);
        Ok(match (&part.engine.0, now) {
            (Backend::Local(limiter), Some(now)) => {
                Self::Local(limiter, limiter.at(now).reserve(key, cost)?.into())
            }
            (Backend::Local(limiter), None) => {
                Self::Local(limiter, limiter.reserve(key, cost)?.into())
            }
            (Backend::Redis(limiter), _) => {
                Self::Redis(limiter, limiter.reserve(key, cost).await?.into())
            }
        })
    }

    fn decision(&self) -> Decision {
        match self {
            Self::Local(_, reservation) => reservation.decision(),
            Self::Redis(_, reservation) => reservation.decision(),
        }
    }

    /// A charge that cannot be given back stays, which refuses too much and never too little.
    async fn refund(self, now: Option<Duration>) {
        match self {
            Self::Local(limiter, reservation) => {
                let cost = reservation.cost();
                let _ = match now {
                    Some(now) => limiter.at(now).refund(*reservation, cost),
                    None => limiter.refund(*reservation, cost),
                };
            }
            Self::Redis(limiter, reservation) => {
                let cost = reservation.cost();
                let _ = limiter.refund(*reservation, cost).await;
            }
        }
    }
}
