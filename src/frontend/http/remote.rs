//! The part of an attempt that waits for Redis.
//!
//! Limits on one key of one server are decided in one atomic call. Any others are reserved one
//! after another, and refunded if a later one refuses. Those by address go first, so that a flood
//! is turned away before it adds keys to the rest.

use std::ptr;
use std::time::Duration;

use super::attempt::{Attempt, engines};
use super::engine::{Engine, EngineKind};
use super::rule::Match;
use super::settlement::Reserved;
use crate::redis::RedisRequest;
use crate::{Key, KeyRef};

/// A request's limits on Redis, under the policies that they had when this was made.
pub(super) struct Remote<'a>(Vec<(&'a Match<'a>, &'a Engine, RedisRequest)>);

impl<'a> Remote<'a> {
    pub(super) fn new(matches: &'a [Match<'a>]) -> Self {
        let ask = |(matched, engine): (&'a Match<'a>, &'a Engine)| match &engine.0 {
            EngineKind::Redis(redis) => {
                let ask = RedisRequest::new(
                    &redis.deciding,
                    redis.policy.as_ref(),
                    matched.key.as_key(),
                    matched.cost,
                );
                Some((matched, engine, ask))
            }
            EngineKind::Local(..) => None,
        };
        let mut asks = Vec::from_iter(engines(matches).filter_map(ask));
        asks.sort_by_key(|(matched, ..)| {
            (
                !matches!(matched.key.as_key(), KeyRef::Ip(_)),
                matched.settlement().is_none(),
            )
        });
        Self(asks)
    }

    pub(super) async fn peek(&self, attempt: &mut Attempt<'a>) {
        for &(matched, engine, ref ask) in &self.0 {
            attempt.add(matched, engine, ask.peek().await);
        }
        sort(attempt);
    }

    /// Charges the limits on Redis, after those in this process. If the request is refused, all its
    /// charges are refunded.
    pub(super) async fn charge(&self, attempt: &mut Attempt<'a>, now: Option<Duration>) {
        let mut rest = &self.0[..];
        while let [(matched, engine, ask), later @ ..] = rest
            && attempt.is_allowed()
        {
            if rest
                .iter()
                .all(|(matched, ..)| matched.settlement().is_none())
                && let Some(decisions) =
                    RedisRequest::decide_together(&Vec::from_iter(rest.iter().map(|(.., ask)| ask)))
                        .await
            {
                for (&(matched, engine, _), decision) in rest.iter().zip(decisions) {
                    attempt.add(matched, engine, decision);
                }
                break;
            }
            match ask.reserve().await {
                Ok(held) => {
                    attempt.add(matched, engine, held.decision());
                    attempt
                        .reserved
                        .push((matched, Reserved::Redis(ask.limiter.clone(), held.into())));
                }
                Err(denial) => attempt.add(matched, engine, denial),
            }
            rest = later;
        }
        sort(attempt);
        if !attempt.is_allowed() {
            for (_, reserved) in attempt.reserved.drain(..) {
                // A charge that cannot be given back stays, which refuses too much and never too little.
                match reserved {
                    Reserved::Redis(limiter, held) => _ = limiter.settle(*held, 0).await,
                    local => local.settle(0, now),
                }
            }
        }
    }
}

/// Puts the decisions in the order of the gate's limits. Matches and limiters each lie in an array
/// in that order, so their addresses give it.
fn sort(attempt: &mut Attempt<'_>) {
    (attempt.decisions).sort_by_key(|decided| {
        (
            ptr::from_ref(decided.matched),
            decided.engine.map(ptr::from_ref),
        )
    });
}
